"""Turn a schedule into kernels and launches."""
