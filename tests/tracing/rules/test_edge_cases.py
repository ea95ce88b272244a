"""At the edges of its rules, a traced call does what NumPy does, or raises where NumPy raises."""

import math
import re

import numpy as np
import pytest
import scipy.special
from tracing.agreement import agrees, assert_same
from tracing.rules.test_functions import cases

import samebits as sb

# In a case, statements are joined by ";" without a space, and the last part is the result.
EXACT = """
a == None; None != k; u == "text"; (a[m] == None).any(); np.equal(v, None); [0] * np.array([2])[0]
[1, 2] == s; yes**2; g @ g.T; g @ u.T; np.vecdot(g, g); np.dot(g, g.T); np.tensordot(g, g); np.clip(g, 0, 1)
np.piecewise(k, [m], [lambda p: p - p.min(), lambda p: p.size]); np.piecewise(a, [m, a > 1], [abs, s, abs])
np.piecewise(a, [m], [lambda p: p.__iadd__(1)]); np.piecewise(v, v > 0, [lambda p, c: p * c, 7], 3)
np.piecewise(s, [s > 0], [np.negative]); np.piecewise(a, np.stack([m, a > 1]), [1, 2.5])
np.piecewise(a, [m[:, 0]], [lambda p: p[:, ::-1]]); np.piecewise(a, [m], [lambda p: np.ones(p.shape)])
np.piecewise(a, [m], [lambda p: np.full(len(p), s)]); len(a[m]); np.vectorize(np.dot, excluded=[1])(s, 2)
np.piecewise(w, [m], [np.nan_to_num]); np.piecewise(a, [m], [lambda p: np.polyval(v, p)])
np.piecewise(a, [m], [lambda p: np.digitize(p, bins) + np.isin(p, v) + np.isclose(p, 1)])
np.piecewise(k, [abs(k - 0.5) < 1], [lambda p: np.choose(p, [5, 6])])
np.piecewise(a, [m], [lambda p: np.select([p > 1], [p], 2) + np.interp(p, bins, v) + p.imag])
np.digitize(w, bins[::-1], True); np.digitize(a, [1, 1, 0]); np.digitize(a, e)
np.nanargmax(k + 2**60); np.nanargmin(w[:2], 1, keepdims=True); np.argmax(a[:, m[0]]); np.nanvar(w, 0, ddof=2)
np.nansum(w[np.eye(3, 4) > 0]); x = a[m];np.add(x, 1, out=x, where=x > 1).max(); np.float64(2)[None]
np.nansum(k / m, where=k > 0); np.max(a, 0, None, False, 0.5); np.sum(a[m], where=False); np.median(e)
np.average(u[m], weights=u[m]); np.average(k, returned=True); np.average(k, (1, 0), u.T)
np.average(np.full(3000, 200, np.float16) * yes); np.linalg.norm(g[0], np.inf)
np.quantile(m, 0.5, method="lower"); np.quantile(f[0], f[0, 0] * 0 + 0.5); np.sum(f[:2], 0, out=v)
np.clip(u, int(-two), int(big)); np.clip(u, k.astype(np.int8), np.float16(9)); np.round(a * 1e-24, 25)
np.allclose(a, a) + np.allclose(v, v); np.array_equal(a, k); np.isin(s, v); np.imag(s); np.real(s > 0)
np.convolve(v, w[0]); np.correlate(v[:3], w[1], "same"); np.kron(s, s); np.c_[a[None], a[None]]
np.r_[0.1:0.9:8j]; np.ogrid[0.1:1:0.2, 0:1:3j]; np.mgrid[3:0:-1, :2]; np.arange(0.1, 9, 0.7, dtype=np.float32)
np.concatenate([f, s], None); np.ravel(np.broadcast_to(v, (2, 4)), "K"); np.ediff1d(v, 1, [2, 3])
np.take(v, k.astype(np.uint64), mode="wrap"); np.take(v, []); np.compress([1, 0], a, 1); np.delete(v, [])
np.unravel_index(n, (2, 3), "F"); np.ravel_multi_index((n, k), (2, 3), ("clip", "wrap"), "F"); a.item((0, 1))
np.sum(two, 0); np.repeat(s, 2, 0); np.bincount([], minlength=2); list(a.T.flat); k[:0] ** -1
np.squeeze(two); np.transpose(s); two.view(np.float64); a.flat == a[0, 0]; np.trim_zeros([0, 1, 0])
np.cross(a, a[::-1], axis=0); np.gradient(k, s, v, edge_order=2)
np.unwrap(k * 3, period=5); np.resize(e, 2); np.rot90(a, -1); np.array_split(v, [3, 1]); np.append(f, s)
np.put(a, n, []); np.putmask(a, m, []); np.fill_diagonal(a, []); np.put(a, [20], s, "wrap")
a.flat[::2] = v;0; np.copyto(a, f[None]); k[0, 0] = s * 9;0; u[n] = big;0; u[0] = [1, s, two, 3];0
x = v[np.arange(4) > 0];y = x[1:];y[0] = 9;x *= 2;x[0] = 1;v[np.arange(4) > 0] = x;x + 0, y + 0
np.vectorize(lambda x: x * 2, [float])(u); np.vectorize(lambda x: x * s + 0.1)(f); np.vectorize(divmod)(k, 2)
np.vectorize(lambda x, c=1: x * c)(a, c=v); np.piecewise(a, [m], [np.vectorize(lambda x: x * 2)])
"""

CLOSE = """
np.piecewise(a, [m], [lambda p: p - p.mean(), np.sinc]); np.linalg.norm(g); scipy.special.logsumexp(u, 0)
np.logspace(0, s, 4, base=abs(v)); np.geomspace(abs(v), 9, 3, axis=1); np.geomspace(-s, 1, 3)
np.cov(v, a[:1], rowvar=False); np.einsum("ij,j", a, v, dtype=np.float32, casting="same_kind")
"""

# Whether each is a view decides whether a store into it, or into its `ravel()`, reaches the array.
VIEWS = """
a[np.array(1)]; a[two]; a.astype(float, "F", copy=False); np.asarray(a.T, order="A"); np.rot90(a, 4)
np.atleast_3d(a); np.flip(a, 0); np.rollaxis(a, 1); np.hsplit(a, 2)[0]; np.diff(a, 0); np.unstack(a)[1]
np.meshgrid(v, v, copy=False, sparse=True)[0]; np.nan_to_num(a, False); np.nan_to_num(a.T); np.sort(a.T)
np.cumsum(a.T, 0); np.add(a, 1, order="F"); np.pad(a.T, 1); np.insert(a.T, 0, 1, 0); a.T[None].sum(0)
np.einsum("ij,kj", a, a, order="F"); np.copy(np.broadcast_to(v, (2, 4))); np.einsum("ij->ji", a); a.flat[::2]
np.lib.stride_tricks.sliding_window_view(v, 4, writeable=True); a.view(np.int64)
"""

REFUSED_BY_NUMPY = """
np.digitize(a, v); np.digitize(a, [0, 2, 1]); np.nanargmax(w, 1); np.nanargmin(w[2]); k ** k; np.repeat(v, -1)
np.bincount(k[0] - 9, minlength=4); np.choose(-n, [1, 2, 3]); np.choose(v, [1, 2], mode="wrap")
np.ravel_multi_index((n, n), (2, 3)); np.ravel_multi_index((n, n), (0, 3), "wrap"); np.unravel_index(v, (9,))
np.average(v, weights=n * 0); np.average(a[m], weights=a[m] * 0); np.quantile(a, nan); np.percentile(a, -s)
np.histogram(w); np.histogram(a, v); np.geomspace(s * 0, 1); np.interp(a, bins, v, period=s * 0)
np.partition(v, 4); np.compress([0, 0, 0, 0, 1], v); np.searchsorted(v, a, sorter=n[:2])
k[0, 0] = nan;0; k[m] = np.inf;0; k[0] = w[0, 0];0; u[0] = [1, 2, 3, 300];0; u[n] = int(big);0; u + int(big)
u.view(np.int8)[0] = big;0; k.fill(nan); np.put(u, 0, 300); np.fill_diagonal(k, nan); np.array([nan], int)
np.uint8(int(-two)); np.insert(k, 0, nan); np.max(k, initial=np.inf); np.clip(u, None, -1)
np.arange(-3, 3, dtype=np.uint32); np.vectorize(lambda x: x * 2)(u); np.vectorize(abs)(e)
np.broadcast_to(v, (2, 4))[0] = 1;0; np.diag(a)[0] = 1;0; a.imag[0] = 1;0; a.fill(v); a[m] = a[m][None];0
np.stack([a, a], dtype=int); np.concatenate([v], out=a); np.putmask(k, m, a); np.matmul(a, a.T, dtype=int)
np.einsum("ij->j", a, out=f[0]); np.einsum("...j->j", a); np.dot(a.T, a[:, 0], out=f[0]); v @= v;0
np.sum(a, 0, out=f); np.argmax(a, 0, out=v); np.argmax(a, (0, 1)); np.sum(a, where=k); np.sum(a, initial=v)
np.add(a, 1, out=f, where=k); np.add(a, 1, order="X"); np.asarray(a, np.float32, copy=False)
np.bitwise_or.reduce(a); np.cumulative_sum(a); np.nanmean(a, dtype=int); np.var(a, ddof=1, correction=1)
np.select([k], [a]); np.piecewise(a, m, [1, 2]); np.piecewise(a, [m], [v]); np.clip(a, 0); np.round(m, 1)
np.pad(a, 1, "edge", constant_values=1); np.block([a, [a]]); np.fromiter(v, float, 9); np.sort(a, kind="x")
np.linalg.matrix_power(a, 1); np.linalg.multi_dot([v, v, v]); np.add.at([1, 2], 0, s); np.eye(2, k=0.5)
np.apply_along_axis(np.sum, 1, a[:0]); np.vectorize(lambda x: 1 / x)(k)
"""

ON_DEVICE_ARRAYS = """
a == None; "text" != k; u + range(4); g @ g.T; np.hstack([1.5] * 40 + [v]); np.histogram(a, 3, (0.0, 1.0))
x = np.lib.stride_tricks.sliding_window_view(v, 2);v[:] = 1;x; np.piecewise(k, [m], [lambda p: p - p.min()])
"""


def pool():
    a = np.array([[3, 8, -2, -13], [9, 4, -5, 6], [-4, 3, 1, 15]]) / 7
    k = np.array([[0, -1, 3, 1], [-3, 2, 0, 1], [2, -2, 3, 0]])
    return {
        "a": a,
        "f": a[::-1].astype(np.float32),
        "g": k.astype(sb.bf16),
        "k": k,
        "u": k.astype(np.uint8),
        "m": a > 0.2,
        "w": np.array([[np.nan, 2, np.inf, 1.5], [3, -np.inf, -2.5, 0.5], [np.nan] * 4]),
        "v": np.array([0.3, -1.25, 2, 0.75]),
        "n": np.array([2, 0, 1, 2]),
        "bins": np.array([-1, 0, 0.5, 2]),
        "e": np.zeros(0),
        "s": 0.7,
        "nan": math.nan,
        "two": np.int64(2),
        "big": np.int64(300),
        "yes": np.True_,
    }


def function_of(case):
    """A function of the values that the case names, with its body on line 2, and those values."""
    values = {name: value for name, value in pool().items() if re.search(rf"(?<![.\w]){name}\b", case)}
    *statements, result = case.split(";")
    names = {"np": np, "scipy": scipy}
    exec(f"def function({', '.join(values)}):\n    {';'.join([*statements, f'return {result}'])}", names)
    return names["function"], list(values.values())


@pytest.mark.parametrize("case", cases(EXACT))
def test_exact(case):
    function, values = function_of(case)
    agrees(function, *values)


@pytest.mark.parametrize("case", cases(CLOSE))
def test_close(case):
    function, values = function_of(case)
    agrees(function, *values, exact=False)


@pytest.mark.parametrize("case", cases(VIEWS))
def test_views_and_copies(case):
    function, values = function_of(f"x = {case};x[...] += 1;x.ravel()[0] = 9;x.copy()")
    agrees(function, *values, exact=False)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("case", cases(REFUSED_BY_NUMPY))
def test_what_numpy_refuses(case):
    function, values = function_of(case)
    with pytest.raises((ValueError, TypeError, IndexError, ArithmeticError)):
        function(*values)
    function, values = function_of(case)
    with pytest.raises(sb.Error) as caught:
        sb.jit(function)(*values, device="reference")
    assert caught.value.where.file in ("<string>", __file__) and caught.value.fix


@pytest.mark.parametrize("case", cases(ON_DEVICE_ARRAYS))
def test_on_device_arrays(case):
    function, values = function_of(case)
    got = function(*(sb.asarray(value.copy(), device="reference") for value in values))
    assert_same(tuple(map(np.asarray, got)) if type(got) is tuple else got.numpy(), function(*values))


def test_what_differs_between_versions_of_numpy():
    def function(x, w):
        return np.cross(x[:2], x), np.digitize(x, np.sort(w)), np.quantile(w[:2], 1)

    cross, bins, top = sb.jit(function, device="reference")(
        np.array([1.0, 2, 3]), np.array([np.inf, 2, np.nan])
    )
    assert (cross.tolist(), bins.tolist(), top) == ([6, -3, 0], [0, 1, 1], np.inf)


def test_nan_to_num_takes_bf16_for_a_float():
    most = (2 - 2**-7) * 2.0**127
    cleaned = sb.jit(lambda x: np.nan_to_num(x))(
        np.array([np.nan, np.inf, -np.inf], sb.bf16), device="reference"
    )
    assert cleaned.astype(float).tolist() == [0, most, -most]


def test_faults_follow_the_data_of_each_call(device):
    def function(x, bins, counts):
        counts[0] = x[0]
        return np.digitize(x, bins), np.nanargmax(x[1:])

    jitted, counts = sb.jit(function, device=device), np.zeros(1, np.int8)
    x, bins = np.array([-128.9, np.nan, 1]), np.array([0.0, 1, 2])
    assert_same(jitted(x, bins, counts), function(x, bins, counts.copy()))
    assert counts[0] == -128
    for given, words, line in [
        ((np.array([128.0, 0, 0]), bins), "128.0 does not fit int8", "counts[0] = x[0]"),
        ((x, np.array([0.0, 2, 1])), "turn back to 1.0", "np.digitize"),
        ((np.array([0, np.nan, np.nan]), bins), "only NaN", "np.nanargmax"),
    ]:
        with pytest.raises(sb.LaunchError, match=words) as caught:
            jitted(*given, counts)
        assert line in caught.value.where.full_line()


@pytest.mark.parametrize(
    "view",
    [
        lambda x: np.broadcast_to(x, x.shape),
        lambda x: np.broadcast_to(x, (1, 2, 2))[0].T,
        np.diagonal,
        lambda x: np.lib.stride_tricks.sliding_window_view(x, (1, 2)),
    ],
)
def test_a_read_only_view_stays_so_outside(view, device):
    x = np.ones((2, 2))
    returned = sb.jit(view)(x, device=device)
    assert np.shares_memory(returned, x) and not returned.flags.writeable
    with pytest.raises(sb.LaunchError, match="read-only"):
        view(sb.asarray(x, device=device))[0] = 5


def test_an_object_with_an_equality_of_its_own_is_not_taken_for_unequal():
    class Anything:
        def __eq__(self, other):
            return True

    anything = Anything()
    with pytest.raises(sb.CompileError, match="not supported"):
        sb.jit(lambda x: x == anything)(np.ones(2))


def test_elements_that_a_mask_leaves_out_do_not_fault():
    def function(t):
        pieces = [lambda p: sb.interp(p, [0, 8], [0, 4], "raise"), sb.calendar.year]
        return np.piecewise(t, [abs(t - 4) <= 4, t > 8], pieces)

    assert sb.jit(function)(np.array([2, np.nan, 1e9]), device="reference").tolist() == [1, 0, 2001]


def test_a_loop_counter_that_must_fit_costs_no_kernel():
    def function(k):
        return sb.loop(100, lambda i, k: k * 3 + i, k)

    assert sb.jit(function).explain(np.zeros(1000, np.int32)).kernels == 1
    with pytest.raises(sb.LaunchError, match="128 does not fit int8"):
        sb.jit(lambda k: sb.loop(200, lambda i, k: k + i, k))(np.zeros(2, np.int8), device="reference")
