"""Points near a point: a hashed grid of cells, and the search in it."""
