"""The kernels of the factorisations and solves."""
