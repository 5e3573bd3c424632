"""Writers of the output files. Each returns or yields the text of one format."""
