"""File formats: `readers`, `writers`, and the parsers and tables that both use."""
