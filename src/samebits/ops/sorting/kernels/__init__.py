"""The kernels of sorting, written as users write them."""
