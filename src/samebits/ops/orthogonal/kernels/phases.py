"""The rule for signs: the first of a vector's largest elements is real and positive."""

import math

import samebits as sb
from samebits.ops.orthogonal.kernels.scalars import over, square


@sb.func
def phase_for(pivot):
    """The factor that makes it positive, and its magnitude."""
    size = math.sqrt(square(pivot))
    return over(pivot.conjugate(), size), size


@sb.kernel(bounds="unchecked")
def fix_phases(vectors, partners):
    """A thread for each column. Right singular vectors have the left ones as `partners`, and become conjugates."""
    matrix, j = sb.global_id()
    place, pivot = 0, vectors.dtype(0)
    for i in range(vectors.shape[1]):
        x = vectors[matrix, i, j]
        place, pivot = (i, x) if square(x) > square(pivot) else (place, pivot)
    phase, size = phase_for(pivot)
    for i in range(vectors.shape[1]):
        x = vectors[matrix, i, j] * phase
        x = vectors.dtype(size) if i == place else x
        vectors[matrix, i, j] = x if partners is None else x.conjugate()
    if partners is not None:
        for i in range(partners.shape[1]):
            partners[matrix, i, j] *= phase
