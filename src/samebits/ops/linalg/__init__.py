"""Factorisations and solves. Each works on views whose first axis is the batch."""
