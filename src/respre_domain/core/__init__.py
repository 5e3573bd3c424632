"""Value types, options and errors that every layer uses. Nothing here imports torch."""
