"""Products, factorisations, distances and Fourier transforms."""
