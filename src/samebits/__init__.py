"""Parallel Python kernels that give the same bits on every CPU and GPU."""
