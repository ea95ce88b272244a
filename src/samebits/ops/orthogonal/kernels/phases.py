"""The last touches to eigenvectors and singular vectors: their length, and their sign or phase.

Most of a vector's rounding error is in its length, so that is corrected. Then its pivot, the first of its
largest elements, is made real and positive.
"""

import math

import samebits as sb
from samebits.ops.linalg.kernels.elements import over_real
from samebits.ops.orthogonal.kernels.scalars import square

# A square counts as the largest from this share on, so that rounding does not choose among equal elements.
NEARLY = 1 - 2e-6


@sb.func
def phase_for(pivot):
    """The factor that makes it positive."""
    return over_real(pivot.conjugate(), math.sqrt(square(pivot)))


@sb.func
def shortened(x, excess):
    """An element of a vector whose squares add up to `1 + excess`, as if they added up to 1."""
    return sb.fma(x.dtype(-excess / 2), x, x)


@sb.func
def _measure(matrix, j):
    """For a column: the largest square, and the excess, by Kahan's sum."""
    largest, excess, lost = sb.f64(0), sb.f64(-1), sb.f64(0)
    for i in range(len(matrix)):
        size = square(matrix[i, j])
        largest, term, before = max(largest, size), size - lost, excess
        excess += term
        lost = (excess - before) - term
    return largest, excess - lost


@sb.kernel(bounds="unchecked")
def finish_vectors(vectors, partners):
    """A thread for each column. Those of V have U's as `partners`, and are conjugated for Vh."""
    matrix, j = sb.global_id()
    (largest, excess), place = _measure(vectors[matrix], j), 0
    for i in reversed(range(vectors.shape[1])):
        place = i if square(vectors[matrix, i, j]) >= NEARLY * largest else place
    phase = phase_for(vectors[matrix, place, j])
    for i in range(vectors.shape[1]):
        x = shortened(vectors[matrix, i, j] * phase, excess)
        x = vectors.dtype(x.real) if i == place else x
        vectors[matrix, i, j] = x if partners is None else x.conjugate()
    if partners is not None:
        _, excess = _measure(partners[matrix], j)
        for i in range(partners.shape[1]):
            partners[matrix, i, j] = shortened(partners[matrix, i, j] * phase, excess)
