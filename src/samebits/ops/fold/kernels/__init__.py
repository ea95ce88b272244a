"""The kernels of reductions and scans, written as users write them."""
