"""Eigenvalues and singular values of the smallest matrices, by Jacobi's rotations in one thread's registers.

A matrix is a tuple of its columns. A sweep takes the pairs of columns (0, 1), (0, 2), ..., (1, 2), ... in
turn.
"""

import math

import samebits as sb
from samebits.ops.linalg.kernels.elements import over_real
from samebits.ops.orthogonal.kernels.phases import NEARLY, phase_for, shortened
from samebits.ops.orthogonal.kernels.scalars import (
    EPSILON,
    add_square,
    element,
    larger_part,
    scaling,
    square,
    times,
)

LARGEST = 4
_MOST_SWEEPS = 40
_NEGLIGIBLE = 2.0**-600  # for a square, in a matrix whose largest element is about 1


@sb.func
def _with(items, k: sb.Const, item):
    return (*items[:k], item, *items[k + 1 :])


@sb.func
def transposed(matrix):
    return tuple(tuple(column[i] for column in matrix) for i in range(len(matrix[0])))


@sb.func
def _identity(n: sb.Const, dtype: sb.Const):
    return tuple(tuple(dtype(1 if i == j else 0) for i in range(n)) for j in range(n))


@sb.func
def _normalized(a):
    """With its largest element about 1; and the factor that undoes that, or NaN if it is not finite."""
    largest = max(tuple(max(tuple(larger_part(x) for x in column)) for column in a))
    scale, unit = scaling(largest)
    scaled = tuple(tuple(times(x, scale) for x in column) for column in a)
    return scaled, unit if math.isfinite(largest) else math.nan


@sb.func
def _rotation(first, second, beside, is_needed):
    """The cosine and sine that clear `beside` in a Hermitian 2 x 2 matrix, and how far the diagonal moves."""
    half = (second - first) / 2
    tangent = over_real(beside, half + math.copysign(math.sqrt(add_square(beside, half * half)), half))
    tangent = tangent if is_needed else beside.dtype(0)
    cosine = 1 / math.sqrt(add_square(tangent, sb.f64(1)))
    return cosine, times(tangent, cosine), (tangent.conjugate() * beside).real


@sb.func
def _rotated(matrix, p: sb.Const, q: sb.Const, cosine, sine):
    pairs = tuple(zip(matrix[p], matrix[q], strict=True))
    one = tuple(sb.fma(-sine.conjugate(), y, times(x, cosine)) for x, y in pairs)
    other = tuple(sb.fma(sine, x, times(y, cosine)) for x, y in pairs)
    return _with(_with(matrix, p, one), q, other)


@sb.func
def _sorted(records):
    """By their first items, ascending. Equal ones keep their order."""
    for stop in sb.unroll(range(len(records) - 1, 0, -1)):
        for k in sb.unroll(range(stop)):
            pair = records[k : k + 2]
            pair = pair[::-1] if pair[1][0] < pair[0][0] else pair
            records = records[:k] + pair + records[k + 2 :]
    return records


@sb.func
def _with_phase(vector):
    place, pivot, largest = 0, vector[0], max(tuple(square(x) for x in vector))
    for i in sb.unroll(reversed(range(len(vector)))):
        place, pivot = (i, vector[i]) if square(vector[i]) >= NEARLY * largest else (place, pivot)
    phase = phase_for(pivot)
    return tuple(x.dtype((x * phase).real) if i == place else x * phase for i, x in enumerate(vector)), phase


@sb.func
def _inner(x, y):
    total = x[0].dtype(0)
    for left, right in zip(x, y, strict=True):
        total = sb.fma(left.conjugate(), right, total)
    return total


@sb.func
def _squares(x, total=0.0):
    for each in x:
        total = add_square(each, total)
    return total


@sb.func
def _shortened(x, drifted):
    """By as much as rounding has made `drifted` longer than 1."""
    excess = _squares(drifted, -1.0)
    return tuple(shortened(each, excess) for each in x)


@sb.func
def hermitian_eigenpairs(a):
    """The values, ascending, and the vectors."""
    n, dtype = len(a), a[0][0].dtype
    a, unit = _normalized(a)
    vectors, sweeps, has_moved = _identity(n, dtype), 0, True
    while has_moved and sweeps < _MOST_SWEEPS:
        sweeps, has_moved = sweeps + 1, False
        for p in sb.unroll(range(n)):
            for q in sb.unroll(range(p + 1, n)):
                first, second, beside = a[p][p].real, a[q][q].real, a[q][p]
                is_needed = square(beside) > max(abs(first * second) * (EPSILON**2 / 16), _NEGLIGIBLE)
                cosine, sine, shift = _rotation(first, second, beside, is_needed)
                vectors, a = _rotated(vectors, p, q, cosine, sine), _rotated(a, p, q, cosine, sine)
                a = _with(a, p, _with(_with(a[p], p, dtype(first - shift)), q, dtype(0)))
                a = _with(a, q, _with(_with(a[q], q, dtype(second + shift)), p, dtype(0)))
                a = tuple(
                    tuple(
                        a[i][j].conjugate() if i in (p, q) and j not in (p, q) else a[j][i] for i in range(n)
                    )
                    for j in range(n)
                )
                has_moved |= is_needed
    unit = math.nan if has_moved else unit
    pairs = _sorted(tuple((a[j][j].real, _shortened(vectors[j], vectors[j])) for j in range(n)))
    return tuple(pair[0] * unit for pair in pairs), tuple(_with_phase(pair[1])[0] for pair in pairs)


@sb.func
def _orthonormal_basis(columns):
    """The Q of a QR by Givens' rotations, with no negative number on the diagonal of R."""
    n, dtype = len(columns), columns[0][0].dtype
    rows = transposed(columns + _identity(n, dtype))
    for k in sb.unroll(range(n)):
        for i in sb.unroll(range(k + 1, n)):
            squares = add_square(rows[i][k], square(rows[k][k]))
            x, y = (rows[k][k], rows[i][k]) if squares > _NEGLIGIBLE else (dtype(1), dtype(0))
            size = math.sqrt(squares) if squares > _NEGLIGIBLE else 1
            x, y = over_real(x, size), over_real(y, size)
            upper = tuple(_inner((x, y), pair) for pair in zip(rows[k], rows[i], strict=True))
            lower = tuple(sb.fma(-y, above, x * below) for above, below in zip(rows[k], rows[i], strict=True))
            rows = _with(_with(rows, k, upper), i, lower)
    corner = rows[-1][n - 1]
    phase = phase_for(corner if square(corner) > _NEGLIGIBLE else dtype(1))
    rows = _with(rows, n - 1, tuple(x * phase for x in rows[-1]))
    return tuple(tuple(x.conjugate() for x in _shortened(row[n:], row[n:])) for row in rows)


@sb.func
def singular_triples(a):
    """U, the values, descending, and V. The rotations make the columns of `a` orthogonal."""
    n = len(a)
    a, unit = _normalized(a)
    right, sweeps, has_moved = _identity(n, a[0][0].dtype), 0, True
    while has_moved and sweeps < _MOST_SWEEPS:
        sweeps, has_moved = sweeps + 1, False
        for p in sb.unroll(range(n)):
            for q in sb.unroll(range(p + 1, n)):
                first, second, beside = _squares(a[p]), _squares(a[q]), _inner(a[p], a[q])
                least = max(first * second * (EPSILON**2 / 16), _NEGLIGIBLE)
                cosine, sine, _ = _rotation(first, second, beside, square(beside) > least)
                right, a = _rotated(right, p, q, cosine, sine), _rotated(a, p, q, cosine, sine)
                has_moved |= square(beside) > 256 * least  # less than that may be the rounding of `beside`
    unit = math.nan if has_moved else unit
    a, right = (
        tuple(_shortened(x, v) for x, v in zip(a, right, strict=True)),
        tuple(_shortened(v, v) for v in right),
    )
    triples = _sorted(tuple((-_squares(a[j]), a[j], right[j]) for j in range(n)))
    left = _orthonormal_basis(tuple(triple[1] for triple in triples))
    right = tuple(_with_phase(triple[2]) for triple in triples)
    left = tuple(tuple(x * phased[1] for x in column) for column, phased in zip(left, right, strict=True))
    values = tuple(math.sqrt(-triple[0]) * unit for triple in triples)
    return left, values, tuple(phased[0] for phased in right)


@sb.func
def load(matrix, n: sb.Const, form: sb.Const, dtype: sb.Const):
    return tuple(tuple(element(matrix, i, j, form, dtype) for i in range(n)) for j in range(n))


@sb.func
def _store(matrix, rows):
    for i, row in enumerate(rows):
        for j, x in enumerate(row):
            matrix[i, j] = x


@sb.kernel(bounds="unchecked")
def small_eigh(a, values, vectors, n: sb.Const, form: sb.Const, dtype: sb.Const):
    matrix = sb.global_id()
    found, columns = hermitian_eigenpairs(load(a[matrix], n, form, dtype))
    for j, value in enumerate(found):
        values[matrix, j] = value
    if vectors is not None:
        _store(vectors[matrix], transposed(columns))


@sb.kernel(bounds="unchecked")
def small_svd(a, values, u, vh, n: sb.Const, form: sb.Const, dtype: sb.Const):
    matrix = sb.global_id()
    left, found, right = singular_triples(load(a[matrix], n, form, dtype))
    for j, value in enumerate(found):
        values[matrix, j] = value
    if u is not None:
        _store(u[matrix], transposed(left))
        _store(vh[matrix], tuple(tuple(x.conjugate() for x in column) for column in right))
