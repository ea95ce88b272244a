"""An expression on small arrays has the same type, shape and bits in a kernel and under `sb.jit`."""

import numpy as np
import pytest
from frontend.snippets import define
from fuzz.harness import values

import samebits as sb

THREADS = 3
SHAPES = {"u": (3,), "v": (3,), "w": (37,), "a": (3, 3), "b": (4, 4), "t": (4, 2), "s": ()}

EVERY_TYPE = """
u + v * 2; u * s - 1; u / v; -a.T; a * u[:, None]; u == v; u ** 2; abs(u)
u * n; u * count; u * (count + n); u * h
a @ a; a @ u; u @ v; t.T @ b; np.dot(u, v); np.outer(u, v); np.trace(b); np.einsum("ij,ij->i", a, a)
w.sum(); w[:1].sum(); a.sum(axis=0); a.mean(); np.where(u == v, u, 0); np.cross(u, v); np.roll(w, 5)
np.array([s, s]); np.array([s, 1.5]); np.stack([u, v], 1); np.diag(u); a + np.eye(3); np.kron(u, v)
np.exp(u); np.sqrt(u); u ** 1.5; np.linalg.norm(w); np.linalg.norm(a, axis=1); u.std()
"""
REAL = """
u // v; u % 3; w.min(); a.max(0); w.argmax(); a.argmin(1); np.clip(u, 0, 1); np.clip(s, -1, 1); np.sign(s)
np.sort(w[:9]); np.argsort(a, 0); np.cumsum(w[:11]); np.cumprod(a, 1); b.prod(1)
np.maximum(u, v); (u < v).any(); u.astype(np.int16)
"""
SOLVES = """
np.linalg.det(a); np.linalg.det(a * 1e-30 * 1e-30 * 1e-30); np.linalg.inv(b); np.linalg.solve(a, u)
np.linalg.solve(np.linalg.cholesky(np.outer(w[:5], w[:5]) + np.eye(5)), w[5:10])
"""
PROGRAM = """
@sb.func
def results({names}, count, n, h):
    return {expressions},

def plain({names}, count, n, h):
    return {expressions},

@sb.kernel
def kernel(arrays, n, h, outputs):
    i = sb.global_id()
    for result, output in zip(results(*(array[i] for array in arrays), n, h), outputs, strict=True):
        assert result.dtype == output.dtype
        if output.ndim > 1:
            assert result.shape == output[i].shape
        output[i] = result
"""


def operands(dtype, is_tame):
    """With zeros of both signs, NaN and infinities, unless they must be tame."""
    rng, arrays = np.random.default_rng(1), []
    for seed, shape in enumerate(SHAPES.values()):
        count, part = (
            THREADS * int(np.prod(shape)) * (2 if dtype.kind == "c" else 1),
            np.zeros(1, dtype).real.dtype,
        )
        numbers = rng.normal(0, 3, count).astype(part) if is_tame else values(seed, part, count).copy()
        arrays.append(numbers.view(dtype).reshape(THREADS, *shape))
    return (*arrays, rng.integers(1 << 30, 1 << 40, THREADS))


def compare(table, dtype, is_tame=False):
    expressions = [each.strip() for each in table.replace("\n", ";").split(";") if each]
    names = define(PROGRAM.format(names=", ".join(SHAPES), expressions=", ".join(expressions)))
    arrays, jitted = operands(np.dtype(dtype), is_tame), sb.jit(names["plain"])
    with sb.device("reference"):
        rows = [jitted(*(array[i] for array in arrays), 3, 0.1) for i in range(THREADS)]
    expected = [np.stack([np.asarray(each) for each in column]) for column in zip(*rows, strict=True)]
    got = tuple(map(np.zeros_like, expected))
    names["kernel"].launch(arrays, 3, 0.1, got, threads=THREADS, device="reference")
    for at, (mine, theirs) in enumerate(zip(got, expected, strict=True)):
        assert mine.tobytes() == theirs.tobytes(), f"result {at}: {mine} but {theirs}"
    return arrays, names["plain"], got


@pytest.mark.parametrize("dtype", [np.float16, np.uint8, np.complex64])
def test_arithmetic_and_reductions(dtype):
    compare(EVERY_TYPE + ("" if dtype is np.complex64 else REAL), dtype)


@pytest.mark.parametrize(
    ("table", "dtype"),
    [
        ("np.linalg.inv(a); *np.linalg.eigh(a); *np.linalg.svd(t); *np.linalg.qr(b)", np.float32),
        ("np.linalg.det(a); np.linalg.eigvalsh(b[:2, :2], 'U'); *np.linalg.svd(a[:2], False)", np.complex128),
    ],
    ids=["real", "complex"],
)
def test_linear_algebra(table, dtype):
    compare(table, dtype, is_tame=True)


def test_numpy_gives_nearly_the_same():
    table = EVERY_TYPE + REAL + SOLVES + "np.linalg.svdvals(a)"
    arrays, plain, got = compare(table, np.float64, is_tame=True)
    for i in range(THREADS):
        with np.errstate(invalid="ignore"):
            expected = plain(*(array[i] for array in arrays), 3, 0.1)
        for mine, theirs in zip(got, expected, strict=True):
            np.testing.assert_allclose(mine[i], theirs, rtol=1e-12, atol=1e-13, strict=True)


def reductions(u, v):
    return np.dot(u, v), u @ v, u.mean(), u.max(), u.argmax()


def test_slices_of_run_time_length(device):
    @sb.kernel
    def kernel(a, lengths, out):
        i = sb.global_id()
        out[i] = helper(a[: lengths[i]], a[::-1][: lengths[i]])

    helper, lengths = sb.func(reductions), np.array([7, 64, 700])
    a, out = np.random.default_rng(0).standard_normal(700, np.float32), np.zeros((3, 5), np.float32)
    kernel.launch(a, lengths, out, threads=3, device=device)
    with sb.device("reference"):
        expected = sb.jit(lambda a: np.array([reductions(a[:n], a[::-1][:n]) for n in lengths.tolist()]))(a)
    assert out.tolist() == expected.tolist()
