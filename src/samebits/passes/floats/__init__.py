"""Exact floats on hardware that promises less than IEEE 754. `lowering.py` is the pass."""
