"""Design of expression constructs from a chain's predicted domains."""
