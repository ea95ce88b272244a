"""Kernels that compute in f64 or c128, and serve CPUs and GPUs alike."""
