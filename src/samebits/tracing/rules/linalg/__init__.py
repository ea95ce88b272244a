"""`np.linalg` and `scipy.linalg`: factorisations, and what is computed from them."""
