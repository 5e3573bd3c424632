"""The prediction methods (`--method`), which convert a chain's features to domains."""
