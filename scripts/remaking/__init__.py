"""The modules of `scripts/remake.py`."""
