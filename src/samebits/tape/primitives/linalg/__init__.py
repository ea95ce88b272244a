"""Factorisations and solves, batched over leading axes. None faults: the rules check what they give."""
