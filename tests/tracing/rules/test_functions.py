"""Each supported function, method and kind of index, against NumPy."""

import math

import numpy as np
import pytest
import scipy.special
from tracing.agreement import agrees, assert_same

import samebits as sb
from samebits.tracing.rules.formulas import FORMULAS

EXACT = """
a + v; a - 2; 3 / a; a // 0.3; a % -0.3; a ** 2; a ** 2.0; abs(a) ** 0.5; a ** -1; k ** 3; k ** abs(k[0]); -k
~k; +a; f * s; f * np.float64(s); f * 2.5; k * s; k / 2; u + 1; u * k[0, 0]; f + k; m + m; m * 2; u // 0
h * h + h; h + f; s * 2; s / 3 + 1; s > 0; (s > 0) + (s > 0); s ** 2; s // 0.1; np.sqrt(s); f * np.sqrt(s)
f * math.sqrt(s); -s; u < 300; u > -1; u == k; k.astype(np.uint64) < k; divmod(a, 0.3); np.modf(a)
np.add(a, 1, dtype=np.float32); int(a[0, 0] * 9); float(k[0, 0]); bool(a[0, 0]); a[0, 1].item(); round(s * 9)
np.float32(s); np.int32(k); v.tolist(); max(s, 0.1); min(a[0, 0], a[0, 1], a[1, 1]); max(v); sum(v)
math.floor(s); abs(-s); np.float32([s, 1]); isinstance(a, np.ndarray); isinstance(s, float); np.isscalar(s)
np.isscalar(a); type(s) is float; len(a); a.dtype == float; np.where(m, a, 0); np.where(m, f, s)
np.where(m, 1, 2.5); np.clip(a, -0.2, s); k.clip(0); np.clip(u, -5, 300); np.round(a, 2); a.round()
np.round(k * 7, -1); np.nan_to_num(a / (k * 0)); np.isclose(a, f); bool(np.allclose(a, f + 1))
np.select([m, a > 0], [a, v], 7); np.choose(abs(k) % 2, [a, v]); np.isin(k, [1, 2]); np.polyval(v, a)
np.fix(a * 3); a[1]; a[-1, -2]; a[::-1, 1::2]; a[None, ..., 1]; a[1, 1, ...]; a[5:]; t[0, :, -1]; a[()]
a[i[0] % 3]; a[:, i[1]]; v[i]; a[[0, 2], [1, -1]]; a[:, i]; t[:, [0, 1], [1, 2]]; t[[0, 1], :, [1, 2]]
t[0, :, i]; t[..., i]; t[[0], ..., 1]; a[np.ix_([0, 2], i)]; a[[[0], [1]], i]; v[[]]
a[np.array([True, False, True])]; v[np.arange(4) > 1]; a.flat[5]; v[i[0] % 2 : i[0] % 2 + 2]; np.take(a, i)
a.take(i * 3, 1, mode="wrap"); np.take(v, i * 3, mode="clip"); np.take_along_axis(a, np.argsort(a, 1), 1)
a[np.triu_indices(3)]; np.delete(a, 1, 0); a[m].max(); a[m].size + 0; k[m].sum()
np.int64(np.count_nonzero(a[m] > 0))
k[np.where(m)].min(); a[m].argmax(); k[m][k[m] > 0].sum(); a.T; t.transpose(1, 0, 2); t.mT; t.swapaxes(0, 2)
np.moveaxis(t, 0, -1); np.rollaxis(t, 2); a.reshape(2, -1); a.T.ravel(); a.reshape(4, 3, order="F")
a.T.ravel("K"); a.flatten(); a[None].squeeze(); np.expand_dims(a, (0, 2)); a.view(np.int64)
np.broadcast_to(v, (2, 4)); np.broadcast_arrays(a, v); np.atleast_1d(s); np.atleast_2d(v); np.atleast_3d(a)
a.real; np.concatenate([a, k], 1); np.concatenate((a, v), None); np.stack([v, v], -1); np.vstack([a, v])
np.hstack([v, s]); np.dstack([a, a]); np.column_stack([v, v]); np.append(v, 3); np.insert(v, 1, s)
np.r_[0, v, 1:3]; np.c_[v, v]; np.split(v, 2); np.array_split(a, 3, 1); np.split(a, [1]); np.hsplit(a, 2)
np.vsplit(a, 3); np.dsplit(t, 2); np.unstack(a); np.roll(a, 5); np.roll(a, (1, -1), (0, 1)); np.roll(v, i[0])
np.flip(a); np.fliplr(a); np.flipud(a); np.rot90(a); np.pad(a, 1)
np.pad(a, ((1, 2), (0, 1)), constant_values=(s, 2)); np.pad(a, 5, "edge"); np.pad(a, 5, "wrap")
np.pad(a, 5, "reflect"); np.pad(a, (4, 1), "symmetric"); np.repeat(a, 2, 1); v.repeat([1, 0, 2, 1])
np.tile(v, (2, 2)); np.resize(v, (2, 3)); np.diff(a); np.diff(a, 2, 0); np.diff(v, prepend=0); np.diff(m)
np.tril(a, 1); np.triu(t); np.diag(v, -1); np.diag(a); np.diagonal(t, 1, 2, 1)
np.lib.stride_tricks.sliding_window_view(a, (2, 2)); np.kron(a, v); np.outer(v, i); np.gradient(a)
np.gradient(k, v[1:], v); np.gradient(a, v, axis=1); np.gradient(f, s, v * 0 + np.arange(4) * 3, edge_order=2)
np.gradient(v, s, edge_order=2); np.gradient(a, np.arange(4.0) ** 2, axis=1); np.cross(a[:, :3], a[0, 1:])
np.zeros(3); np.ones((2, 2), int); np.full(2, s); np.full((2, 4), v); np.zeros_like(f); np.full_like(k, 2.7)
np.ones_like(s); np.arange(5); np.arange(9, 2, -3); np.arange(0, 1, 0.3); np.arange(3, dtype=np.float32)
np.linspace(0, 1, 7); np.eye(2, 3, 1); np.linspace(s, 2, 4, False); np.linspace(v, 2, 3); np.identity(2)
np.tri(3); np.indices((2, 3)); np.meshgrid(v, i, indexing="ij"); np.mgrid[:2, 0:1:3j]; np.ogrid[:2, :3]
np.fromfunction(lambda x, y: x * y + s, (2, 3)); np.array([[s, 1], [v[0], 2]]); np.array([f[0], f[1]])
np.asarray(s); np.array(a, np.float32, ndmin=3); np.ascontiguousarray(a.T); a.astype(bool); np.copy(k)
k.sum(); u.sum(0); m.sum(); k.prod(1, keepdims=True); t.max((0, 2)); a.min(initial=-9); a.argmin()
t.argmax(1); m.any(0); a.all(); np.ptp(a, 0); k.mean(); k.sum(where=m); np.trace(k); np.maximum.reduce(a)
np.logical_and.reduce(m, 1); k.cumsum(); k.cumprod(1); np.maximum.accumulate(a, 1)
np.nanmax(np.where(m, a, np.nan)); np.median(a); np.median(t, 1); bool(np.array_equal(a, a)); k @ k.T; i @ i
np.einsum("ij,kj", k, k); np.einsum("ii->i", k[:, :3]); np.einsum("...j,j->...", k, k[0])
np.einsum("ij->", k); np.sort(a, 0); np.sort(a, None); np.argsort(k, kind="stable")
np.searchsorted(np.sort(v), a); np.searchsorted([0, 1, 1], k, "right"); np.digitize(a, [-1, 0, 1])
np.interp(a, np.sort(v), v); np.interp(s, [0, 1], [2, 5]); np.interp(a, [0, 0.5], [1, 2], -1, 9)
np.interp(a, [0.1, 0.6], [1, 2], period=1); np.bincount(abs(i), minlength=5); np.histogram(a, 3, (-1, 1))
np.unravel_index(a.argmax(), a.shape); np.vectorize(max)(a, v); np.apply_along_axis(np.diff, 1, t)
np.apply_along_axis(max, 0, a); np.errstate()(lambda x: np.ones(4) * x)(a)
np.piecewise(a, [a < 0, a > 1], [abs, s, lambda x: x * x]); np.quantile(f, 0.3); np.percentile(a, [25, 80], 1)
np.iinfo(np.int32).max; np.prod(a.shape); a[: int(np.sqrt(4))]; a.reshape(np.prod(a.shape))
v * np.finfo(float).eps; np.result_type(f, s); np.size(a, 1)
f.dtype.type(s) * f; np.zeros(2, f.dtype).dtype.type is np.float32; round(s, 1); np.nanargmax(a / m, 1)
np.block([[a, k], [v, v]]); list(np.ndenumerate(v)); np.linalg.multi_dot([k, k.T, k])
np.broadcast_to(s, (2, 2)); m**2; np.round(m); np.flatnonzero(m)[0]; a[m][-1]; a[m[:, 0]][1]; a.T.strides
np.bincount(abs(k)[m], minlength=4); np.interp(a[m], [0, 1], [1, 2]).max(); m[a > 0].all(); k[:, m[0]].sum(1)
np.cumulative_sum(k, axis=1, include_initial=True); np.cumulative_prod(i, include_initial=True); np.ediff1d(a)
np.nancumsum(np.where(m, k, np.nan), 1); np.add.reduceat(k, [0, 1, 1], 1); np.maximum.reduceat(v, [1, 2])
np.fmax.reduce(np.where(m, a, np.nan)); np.nanargmin(a, 1, keepdims=True); np.linalg.matrix_power(k[:, :3], 0)
a[np.tril_indices_from(a)]; a[np.diag_indices_from(a[:, :3])]; np.diagflat(v); np.vander(v, 3); np.polyder(v)
np.partition(v, 1)[1]; np.argpartition(v, 2)[2]; np.lexsort((v, k[0] // 3)); np.unwrap(a * 5); np.bartlett(4)
np.percentile(k, 40, method="nearest"); np.quantile(a, [0.3, 1], 0, method="midpoint"); np.fft.fftfreq(4, s)
np.fft.fftshift(a); np.lib.stride_tricks.as_strided(a, (3, 2), a.strides[1:] * 2); np.linalg.outer(v, v)
np.ravel_multi_index((k, i), (3, 4), mode="wrap"); np.unique([3, 1, 1], return_counts=True); np.matvec(k, i)
np.argwhere(np.eye(2)); np.fromiter(v, float, count=3); np.polynomial.chebyshev.chebval(a, v)
"""

CLOSE = """
np.hanning(5); np.hamming(4)
a.sum(); f.mean(0); h.mean(); t.var((0, 1), ddof=1); a.std(keepdims=True); a.cumsum(1); a[m].sum(); a[m].std()
a.mean(where=m); np.average(a, 1, v); np.nanmean(np.where(m, a, np.nan)); np.linalg.norm(a)
np.linalg.norm(a, 1); np.linalg.norm(a, 3, 1); np.linalg.norm(v, np.inf); np.cov(a); np.corrcoef(a)
np.trapezoid(a, v); np.sinc(a); np.logspace(0, s, 3); a ** 3; 2 ** a; s ** s; a @ v; v @ a.T; v @ v; t @ a.T
f @ a.T; np.dot(a, s); a.dot(t.mT); np.inner(a, a); np.vdot(a, a); np.vecdot(a, v); np.tensordot(t, a)
np.einsum("bij,bkj->bik", t, t); np.einsum("ij,ij->i", a, a); np.einsum("ij,j,i", a, v, a[:, 0])
np.einsum("i,j->ji", v, v); np.convolve(a.ravel(), v, "same"); np.convolve(v[:3], v)
np.correlate(v[:2], v, "full"); np.linalg.matrix_power(a[:, :3], 3); math.exp(s); math.log(s, 2); math.erf(s)
math.atan2(s, 2); scipy.special.erf(a); scipy.special.expit(f); np.exp(u); np.exp(1.0) * f
np.polynomial.polynomial.polyval(a, v); t[:, m].sum(); t[:, m].mean(1); a[a[:, 0] > 0].sum(0)
np.dot(a[m], a[m]); np.average(a[m], weights=f[m]); np.var(a, correction=1); np.geomspace(-s, -9, 4)
np.histogram(a, 4, (-1, 1), density=True); np.linalg.vector_norm(t, axis=(0, 2), ord=1); np.vecmat(v, t.mT)
scipy.special.logsumexp(a, 1); scipy.special.softmax(f, 0); scipy.special.ndtr(a); np.blackman(5)
scipy.special.xlogy(k, abs(k * a)); scipy.special.logit(abs(v) / 9); np.linalg.matrix_norm(t)
"""

STORES = """
b = a[:, i];b.reshape(-1)[0] = 9;a[:] = b; b = np.vstack([t.T, t.T[[1]]]);b.ravel()[0] = 9;t[0] = b[0, 0, 0]
a[1:] += a[:-1]; a[...] = a[::-1]; a.T[1] = 7; a[0][1:][::2] *= 2; k[0] = a[0] * 9; k[0, 0] = 2.7
a.reshape(-1)[3:7] = v; a.T.reshape(-1)[0] = 9; a[:, ::2].reshape(-1)[1] = 9; a[:, :3].reshape(-1)[1] = 9
a[0] = v[None]; a[1] = [s, 1, 2, 3]; a[m] = 0; a[a > 0] -= 0.1; a[m] = f[m] * a[m]; a[m[:, 0]] = v
t[:, m] = s; t[0, m] = 1; a[:, m[0]] *= 2; a[m] = a[m[::-1]]; a[np.where(m)] = 3; v[i] = a[0]; v[i] += 1
a[[0, 0], [1, 1]] = v[:2]; t[[0, 1], :, [1, 2]] = a[:2, :3]; a[i[0] % 3] = v; np.add.at(k[0], i, 2)
np.subtract.at(k, (i % 3, i), i); np.maximum.at(v, i, a[0]); np.add.at(k[0], abs(k[m]) % 4, 1)
np.add(a, 1, out=a); np.multiply(a, v, f); np.negative(a, out=a, where=m); np.sum(k, 0, out=v)
np.copyto(a, v, where=m); np.fill_diagonal(a, s); np.put(a, [1, 5], v[:2]); np.putmask(a, m, f); a.fill(s)
a.sort(); a.flat[::5] = 0; f += a; np.put_along_axis(a, a.argmax(1)[:, None], 0, 1)
a.view(np.int64)[0] &= 255; np.asarray(a)[0] = 1; np.array(a)[0] = 1; np.split(a, 3)[1][:] = 0
np.flip(a)[0] = v; a[[0, 1]][0] = 5; np.einsum("ii->i", a[:, :3])[:] = 0; np.clip(a, 0, 1, out=a)
a[0, 0], a[1, 1] = a[1, 1], a[0, 0]; a[0], a[1] = a[1], a[0]; k[:, :3] @= k[:, 1:]
np.dot(k, k[0], out=k[:, 0].copy()); k[k >= 0] = 2 ** k[k >= 0]; np.power(3, k, out=k, where=k >= 0)
a.T.flat = v[:3]; a.flat = s; np.float64(a)[0] = 1; b = a[m];np.asarray(b)[:] += 1;v[0] = b.max()
"""


def arguments():
    rng = np.random.default_rng(1)
    a = rng.standard_normal((3, 4))
    k = rng.integers(-3, 4, (3, 4))
    return {
        "a": a,
        "f": a[::-1].astype(np.float32),
        "h": a.astype(np.float16),
        "k": k,
        "u": k.astype(np.uint8),
        "m": a > -0.2,
        "t": rng.standard_normal((2, 3, 4)),
        "v": rng.standard_normal(4),
        "i": np.array([3, -1, 0, 3]),
        "s": 0.7,
    }


def function_of(statement):
    """It has no source file, which tracing does not need."""
    names = {"np": np, "math": math, "scipy": scipy}
    exec(f"def function({', '.join(arguments())}):\n    {statement}", names)
    return names["function"]


def cases(table):
    """Without those that call a function which is newer than this NumPy."""
    every = [case for line in table.strip().splitlines() for case in line.split("; ")]
    absent = [f"np.{name}(" for name in ("matvec", "vecmat") if not hasattr(np, name)]
    return [case for case in every if not case.startswith(tuple(absent))]


@pytest.mark.parametrize("expression", cases(EXACT))
def test_exact(expression):
    agrees(function_of(f"return {expression}"), *arguments().values())


@pytest.mark.parametrize("expression", cases(CLOSE))
def test_close(expression):
    agrees(function_of(f"return {expression}"), *arguments().values(), exact=False)


@pytest.mark.parametrize("statement", cases(STORES))
def test_store(statement):
    agrees(function_of(statement), *arguments().values())


@pytest.mark.parametrize("name", [name for name in FORMULAS if hasattr(np, name)])
def test_ufunc(name):
    ufunc = getattr(np, name)
    floats = np.array([-2.5, -1, 0, 0.5, 1, 3, np.inf, np.nan])
    integers = np.array([-128, -3, -1, 0, 1, 2, 7, 127], np.int8)
    operands = []
    for x in (floats, floats.astype(np.float32), integers, integers.astype(np.uint32), integers > 0):
        y = abs(x[1:, None]) if name == "power" else x[:, None]
        try:
            with np.errstate(all="ignore"):
                ufunc(*(x, y)[: ufunc.nin])
        except TypeError:
            continue
        if name != "reciprocal" or x.dtype.kind == "f":  # NumPy's 1 / 0 of integers depends on the host
            operands.append((x, y)[: ufunc.nin])
    assert operands
    agrees(lambda operands: [ufunc(*each) for each in operands], operands, exact=False)


def test_sums_and_functions_have_the_bits_of_the_primitives_and_kernels(device):
    x = np.random.default_rng(0).standard_normal((5, 300), np.float32)

    @sb.kernel
    def waves(x, out):
        out[sb.global_id()] = np.exp(x[sb.global_id()]) * np.sin(np.float32(0.3))

    def function(x):
        return (
            x.sum(1),
            x.cumsum(1),
            x @ x.T,
            x[0].dot(x[1]),
            x[x > 0].sum(),
            np.exp(x[0]) * np.sin(np.float32(0.3)),
        )

    with sb.device("reference"):
        waves.launch(x[0], out := np.empty_like(x[0]), threads=300)
        ops = sb.ops
        wanted = (
            ops.sum(x, 1),
            ops.cumsum(x, 1),
            ops.matmul(x, x.T),
            ops.dot(x[0], x[1]),
            ops.sum(x[x > 0]),
            out,
        )
    assert_same(sb.jit(function)(x, device=device), wanted)
