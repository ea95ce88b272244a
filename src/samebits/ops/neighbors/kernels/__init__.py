"""The kernels that build a grid of cells, and the helper that searches it."""
