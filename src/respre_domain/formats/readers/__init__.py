"""Readers that convert input files to targets. `inputs.py` is the entry point."""
