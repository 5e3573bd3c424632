"""The networks' inputs: precision matrices, ESM-2 features and structure geometry."""
