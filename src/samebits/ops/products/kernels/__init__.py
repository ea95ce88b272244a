"""The kernels of matrix products, written as users write them."""
