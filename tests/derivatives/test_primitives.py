"""The derivatives of every primitive, judged by the differences of NumPy and SciPy where they have it."""

import importlib
import pkgutil
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.sparse
from derivatives.judging import assert_derivatives, gradient_of, like

import samebits as sb
import samebits.tape.primitives
from samebits.tape.ir.primitive import Primitive

RNG = np.random.default_rng(7)
WITHOUT_A_RULE = {
    *("ArgSort", "Nonzero", "Search", "PackBits", "UnpackBits", "CountBits"),  # which give no floats
    *("MatrixProduct", "GramMatrix", "Interleaved", "ResumedProduct"),  # made after derivatives are taken
    *("BandFactor", "RawQR", "PrepareRings", "OverlapArea"),  # the manual lists these
}


def real(*shape):
    return like(RNG, np.zeros(shape))


def complex_(*shape):
    return like(RNG, np.zeros(shape, complex))


def test_a_primitive_has_a_rule_or_is_listed():
    for module in pkgutil.walk_packages(samebits.tape.primitives.__path__, "samebits.tape.primitives."):
        importlib.import_module(module.name)
    for name in ("samebits.science.overlap", "samebits.tape.transforms.complex_lowering"):
        importlib.import_module(name)
    kinds = Primitive.__subclasses__()
    for kind in kinds:
        kinds += kind.__subclasses__()
    own = (kind for kind in kinds if kind.__module__.startswith("samebits.") and not kind.__subclasses__())
    assert {kind.__name__ for kind in own if kind.jvp is Primitive.jvp} == WITHOUT_A_RULE


OFFSETS, MASK, INDEX = np.array([1, 3, 3, 6]), np.arange(7) != 4, np.array([2, 0, 2, 1, 0, 3, 3])
MATRIX = scipy.sparse.random_array((4, 7), density=0.4, format="csr", rng=1)
WITH_ZEROS = real(3, 7) * (np.arange(21).reshape(3, 7) % 9 % 5 != 2)


def scans(x):
    ways = ("sum", True, False), ("sum", False, True), ("prod", True, True), ("max", True, False)
    options = (sb.ops.scan(x, op, 1, exclusive, reverse)[:, 1:] for op, exclusive, reverse in ways)
    return np.cumsum(x, 0), np.cumprod(x, 1), sb.ops.prod(x, 1, order="serial"), np.prod(x, 1), *options


def segments(x):
    found = [sb.ops.segment_reduce(x, OFFSETS, op, MASK, axis=1) for op in ("sum", "prod", "min")]
    return tuple(each[:, ::2] for each in found)


def sorts(x):
    return np.sort(x, 0), np.median(x), sb.ops.top_k(x, 2)[0], np.minimum.accumulate(x, 1)


def bins(x, w):
    sums = sb.ops.scatter_add(INDEX, x.T, 4), sb.ops.scatter_add(INDEX, w[0], 4), np.bincount(INDEX, w)
    return *sums, *np.histogram(x[0], 3, weights=w), *np.histogram(x[1], np.sort(w)[1:], weights=x[2])


def products(data, x):
    matrix = SimpleNamespace(data=data, indices=MATRIX.indices, indptr=MATRIX.indptr, shape=MATRIX.shape)
    sums = sb.ops.dot(x, x[::-1], axis=0, order="serial"), sb.ops.fsum(x), np.prod(x), np.cumprod(x)
    return sb.ops.spmv(matrix, x), MATRIX.T @ (MATRIX @ x[:, 0]), *sums


def transforms(x, z):
    halves = np.fft.rfft2(x), np.fft.irfft(z, 5, norm="ortho"), np.fft.irfft2(z), np.fft.hfft(z[0])
    return *halves, np.fft.ifft2(z), np.fft.fft(x, 5), scipy.fft.dct(x), scipy.fft.dst(x, 3)


def solves(a, b):
    return np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a), *np.linalg.slogdet(a)


def factors(a, b):
    lu = scipy.linalg.lu_factor(a)
    oblong = (scipy.linalg.lu_factor(each)[0] for each in (b, b.T))
    return lu[0], *oblong, scipy.linalg.lu_solve(lu, b), scipy.linalg.lu_solve(lu, b, trans=2)


def triangles(a, b):
    positive = a + 9 * np.eye(len(a))
    unit = scipy.linalg.solve_triangular(a, b, lower=True, unit_diagonal=True)
    upper = scipy.linalg.cholesky(positive)
    return np.linalg.cholesky(positive), scipy.linalg.cho_solve((upper, False), b), unit


def bands(ab, b):
    return (scipy.linalg.solve_banded((2, 1), ab, b),)


def qr(a):
    return *np.linalg.qr(a), np.linalg.qr(a.T, "r"), np.linalg.qr(a, "complete")[1]


def eigh(a):
    return *np.linalg.eigh(a), np.linalg.eigvalsh(a, "U")


def svd(a):
    rest = np.linalg.svd(a)[0][:, 3:]
    reduced = *np.linalg.svd(a, False), *np.linalg.svd(a.T, False)
    return *reduced, rest @ rest.conj().T, np.linalg.svdvals(a)


def least_squares(a, b):
    x, residuals, _, values = np.linalg.lstsq(a, b)
    return x, residuals, values, np.linalg.lstsq(a.T, b[:3])[0], np.linalg.pinv(a), np.linalg.pinv(a.T)


def elementary(z, w):
    names = "exp exp2 expm1 log log1p sqrt sin cos tan sinh cosh tanh square reciprocal sign abs angle"
    return *(getattr(np, name)(z) for name in names.split()), z**w, z**3, w / z


SINGULAR = np.eye(5)[[0, 1, 2, 3, 3]] @ RNG.integers(1, 5, (5, 5))
ON_THE_AXES = np.array([0.7, 0.6j, -0.8j, 0.5 + 0.5j, 1, 0.3 - 0.9j])
# Each has a function, whether NumPy can run it, and its arguments.
QUICK = {
    "scans": (scans, False, np.vstack([WITH_ZEROS, real(7)])),
    "sorts": (sorts, True, real(3, 7)),
    "bins": (bins, False, real(3, 7), real(7)),
    "products": (products, False, complex_(MATRIX.nnz), real(7, 2)),
    "tiny solves": (solves, True, real(3, 3), real(3, 2)),
    "tiny triangles": (triangles, True, complex_(2, 2), complex_(2, 1)),
    "elementary": (elementary, True, ON_THE_AXES, np.array([2, 0, 1j, -1, 0.5, 3])),
}
SLOW = {
    "segments": (segments, False, WITH_ZEROS),
    "transforms": (transforms, True, real(3, 4), complex_(2, 3)),
    "solves": (solves, True, complex_(2, 5, 5), real(5, 2)),
    "singular": (lambda a: (np.linalg.det(a), np.linalg.det(a[2:, 2:]), np.linalg.det(a.T)), True, SINGULAR),
    "factors": (factors, True, complex_(5, 5), complex_(5, 2)),
    "triangles": (triangles, True, complex_(5, 5), complex_(5, 2)),
    "bands": (bands, True, complex_(4, 6), complex_(6, 2)),
    "qr": (qr, True, complex_(6, 5)),
    "eigh": (eigh, False, complex_(3, 3)),
    "svd": (svd, False, complex_(4, 3)),
    "least squares": (least_squares, True, complex_(5, 3), complex_(5, 2)),
    "equal singular values": (lambda a, b: least_squares(a, b)[:2], True, np.eye(5, 3), real(5)),
}
CASES = QUICK | SLOW


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)])
def test_both_modes_agree_with_differences(name):
    f, is_plain, *args = CASES[name]
    assert_derivatives(f, *args, plain=f if is_plain else None)


@pytest.mark.parametrize("dtype", [sb.f16, sb.bf16])
def test_a_product_in_blocks(dtype):
    a, b, g = (RNG.integers(-3, 4, shape).astype(dtype) for shape in [(2, 3), (3, 4), (2, 4)])
    product = partial(sb.ops.matmul, order="blocks")
    with sb.device("reference"):
        found = *sb.vjp(product, a, b)[1](g.astype(np.float32)), sb.jvp(product, (a, b), (a, b))[1]
    a, b, g = (each.astype(float) for each in (a, b, g))
    assert [each.tolist() for each in found] == [each.tolist() for each in (g @ b.T, a.T @ g, 2 * a @ b)]


def test_ties():
    def extremes(x):
        return np.maximum.accumulate(x)[-1] + 10 * sb.ops.segment_reduce(x, np.array([0, 2]), "max")[0]

    def rotation(a):
        u, _, vh = np.linalg.svd(a)
        return (u @ vh)[0, 1]

    with sb.device("reference"):
        assert sb.grad(extremes)(np.array([2.0, 2, 1, 2, 2])).tolist() == [5.25, 5.25, 0, 0.25, 0.25]
        assert sb.grad(rotation)(np.eye(2)).tolist() == [[0, 0.5], [-0.5, 0]]


def test_raw_factors_are_refused():
    with pytest.raises(sb.CompileError, match=r"(?s)has no derivative.*raw.*sb\.custom_vjp"):
        sb.grad(lambda a: np.linalg.qr(a, "raw")[1].sum())(real(3, 2))


if __name__ == "__main__":
    import sys

    for name in sys.argv[1:] or [name for name in CASES if name != "singular"]:
        f, _, *args = CASES[name]
        assert_derivatives(gradient_of(f), *args, tolerance=1e-5)
        print(name, "has right second derivatives")
