"""Metrics of predictions against reference domains, structures and tracks."""
