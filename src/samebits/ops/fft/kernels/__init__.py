"""The kernels of Fourier transforms."""
