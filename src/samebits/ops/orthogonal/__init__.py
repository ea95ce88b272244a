"""Factorisations by orthogonal transformations: QR, and the Hermitian and singular value decompositions."""
