"""Homology search: MSA construction, template libraries and family annotation."""
