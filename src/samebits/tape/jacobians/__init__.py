"""Sparse Jacobians: which entries can be nonzero, and the least work that computes those."""
