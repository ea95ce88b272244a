"""Decide which operations share a kernel, and write what each of its threads computes."""
