"""SciPy's filters, convolutions, distances and the like, against SciPy."""

import math

import mpmath
import numpy as np
import pytest
from scipy import integrate, ndimage, signal, special
from scipy.spatial.distance import cdist
from tracing.agreement import agrees, assert_same

import samebits as sb

RANDOM = np.random.default_rng(0)
ARRAYS = {
    "a": RANDOM.normal(size=(6, 7)),
    "k": RANDOM.normal(size=(3, 4)),
    "v": RANDOM.normal(size=9),
    "n": RANDOM.integers(0, 255, (5, 6), np.uint8),
    "z": RANDOM.normal(size=(4, 10)).view(complex),
}
MODULES = {"np": np, "nd": ndimage, "sg": signal, "integrate": integrate, "special": special, "cdist": cdist}

EXPRESSIONS = """\
nd.correlate(a, k, origin=(1, -2)); nd.convolve(a, k, origin=(-1, 1)); nd.convolve(n, [[1, 2]])
nd.correlate(z, z[:2, :3]); nd.convolve(a.astype("f4"), z[:2, :2]); nd.convolve(a, v[:4], axes=0)
nd.correlate(np.where(a > 1, np.nan, a), [[0, 1, 0], [1, 0, 1]]); nd.convolve(a, k, output=a)
nd.convolve(a[:0], k); nd.convolve1d(a, v[:4], 0, origin=1); nd.correlate1d(n, [1, -1], output=np.int16)
nd.correlate1d(z, z[0]); nd.laplace(a); nd.laplace(n); nd.laplace(a, mode=["wrap", "constant"], cval=2)
nd.laplace(a.astype("f4"), axes=1); nd.uniform_filter(a, (4, 1), origin=(1, 0)); nd.uniform_filter(n)
nd.uniform_filter1d(z, 2); nd.uniform_filter(a, 1); nd.gaussian_filter(a, 1.2)
nd.gaussian_filter(a, (0, 0.7), order=(0, 3)); nd.gaussian_filter(n, 1, output=float)
nd.gaussian_filter(a, 2, (1, 2), mode=("wrap", "mirror"), radius=(2, 3))
nd.gaussian_filter1d(v, 1, truncate=2); sg.convolve(n, n[:2]); sg.convolve(a, k, method="fft")
sg.correlate(z, z[:2, :2]); sg.convolve(np.tile(v, 30), np.tile(v, 31)); sg.convolve(v[:2], v, "same")
sg.correlate(v[:3], v, "valid"); sg.convolve2d(a, k, boundary="symm")
sg.convolve2d(a, k, "same", "wrap"); sg.convolve2d(n, k, fillvalue=1.5)
sg.convolve2d(k[:2, :2], a, "same", "symm"); sg.convolve2d(k[:2, :2], a, "same", "wrap")
sg.fftconvolve(z, k); sg.fftconvolve(a, a[:, :3], "same", axes=1); sg.fftconvolve(a[:1], k, "same")
sg.fftconvolve(n, n); sg.fftconvolve(a.astype("f4"), k[:1].astype("f4"), "valid"); cdist(a, a[:2])
cdist(n, n, "hamming"); cdist(a, a, "minkowski", p=3, w=abs(v[:7])); cdist(a, a, "minkowski", p=np.inf)
cdist(k, k * k, "cosine"); cdist(k, k * k, "correlation"); cdist(k, -k, "cityblock")
cdist(k, k, "sqeuclidean"); integrate.cumulative_trapezoid(a, v[:6], axis=0)
integrate.cumulative_trapezoid(n, dx=0.5, initial=0); integrate.cumulative_trapezoid(a, a * a)
integrate.cumulative_trapezoid(v[:1], initial=0); integrate.trapezoid(a)
special.log_softmax(a * 1000, 1); special.log_softmax(n.astype(int)); special.gammaln(a * 9)
special.gammaln(n); nd.sobel(a, 0, mode=("wrap", "constant"), cval=2); nd.sobel(n); nd.prewitt(z)
nd.laplace(a, output=a); nd.gaussian_filter(a[0, 0], 1); sg.convolve(v, np.where(k[0] > 0, np.inf, k[0]))
cdist(np.where(a > 1, np.nan, a), a, "chebyshev")"""


def check(*expressions):
    function = eval(f"lambda {', '.join(ARRAYS)}: ({', '.join(expressions)},)", MODULES)
    agrees(function, *ARRAYS.values(), exact=False)


@pytest.mark.parametrize("expression", EXPRESSIONS.replace("\n", "; ").split("; "))
def test_an_expression_agrees(expression):
    check(expression)


@pytest.mark.parametrize(
    "mode", "reflect constant nearest mirror wrap grid-mirror grid-constant grid-wrap".split()
)
def test_the_modes_of_a_filter_even_past_a_whole_period(mode):
    options = f"mode={mode!r}, cval=0.5"
    check(f"nd.convolve(a, k, {options})", f"nd.correlate1d(a[:2], v, 0, {options})")


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("name", ["convolve", "correlate", "convolve2d", "fftconvolve"])
def test_the_modes_of_a_convolution_either_way_round(name, mode):
    check(f"sg.{name}(a, k, {mode!r})", f"sg.{name}(k, a, {mode!r})")


def test_a_variance_without_degrees_of_freedom_is_not_negative():
    assert sb.jit(lambda v: v.var(ddof=9.5), device="reference")(ARRAYS["v"]) == np.inf


def test_a_filter_has_the_same_bits_on_every_device(device):
    blur = sb.jit(
        lambda a, k: ndimage.laplace(ndimage.convolve(ndimage.gaussian_filter(a, 0.6), k, mode="wrap"))
    )
    assert_same(
        blur(ARRAYS["a"], ARRAYS["k"], device=device),
        blur.unfused(ARRAYS["a"], ARRAYS["k"], device="reference"),
    )


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("nd.convolve(a, v)", "the weights have 1 axes"),
        ("nd.convolve(a, k, origin=2)", "origin lies outside"),
        ("nd.laplace(a, mode='periodic')", "is none of"),
        ("nd.gaussian_filter(a, (1, 2, 3))", "has 3 items"),
        ("sg.convolve(a, v[None], 'valid')", "at least as large"),
        ("cdist(a, a, w=-abs(a[0]))", "is negative"),
        ("cdist(a, a, p=3)", "only the metric 'minkowski'"),
        ("sg.convolve2d(a[:0], k)", "not empty"),
        ("sg.fftconvolve(v[v > 0], v)", "needs a fixed length"),
        ("np.sort(z[0][z[0].real > 0])", "no order"),
        ("cdist(a, k)", "as many columns"),
        ("cdist(a, a, 'canberra')", "choose from"),
    ],
)
def test_bad_calls(expression, message):
    with pytest.raises(sb.Error, match=message):
        sb.jit(eval(f"lambda {', '.join(ARRAYS)}: {expression}", MODULES))(*ARRAYS.values())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lgamma_is_within_its_limits(dtype):
    @sb.kernel
    def apply(x):
        x[sb.global_id()] = math.lgamma(x[sb.global_id()])

    info, random = np.finfo(dtype), np.random.default_rng(1)
    near = np.array([[1], [2], [-3]]) + random.normal(size=100) * 10 ** random.uniform(-5, -1, 100)
    x = np.r_[random.uniform(-12, 12, 2000), near.ravel(), 10 ** random.uniform(-30, 30, 200)].astype(dtype)
    special = np.array([0, -0.0, -1, -1e20, np.inf, -np.inf, info.max, 1, 2, np.nan], dtype)
    apply.launch(got := np.r_[x, special], threads=len(got), device="reference")
    np.testing.assert_array_equal(got[len(x) :], [np.inf] * 7 + [0, 0, np.nan])
    with mpmath.workprec(100):
        for given, result in zip(x.tolist(), got.tolist(), strict=False):
            exact = mpmath.loggamma(given).real
            scale = abs(exact) if given > 0 else max(abs(exact), math.lgamma(1 - given), 1)
            assert abs(result - exact) < 4 * float(info.eps) * scale, given


def test_math_lgamma_raises_at_a_pole():
    function = sb.jit(lambda x: math.lgamma(x) + math.lgamma(2), device="reference")
    assert function(3.0) == math.log(2)
    with pytest.raises(ValueError, match=r"math.lgamma\(-1"):
        function(-1.0)


@pytest.mark.parametrize("mode", ["reflect", "wrap", "constant"])
@pytest.mark.slow
def test_the_width_of_a_gaussian_may_be_an_argument(mode, device):
    def blur(a, sigma):
        return ndimage.gaussian_filter(a, (sigma, 0.5), order=(0, 1), mode=mode)

    jitted, a = sb.jit(blur, device=device), ARRAYS["a"]
    for sigma in (0.0, 0.8, 4.0):
        assert_same(np.asarray(jitted(a, sigma)), blur(a, sigma), exact=False)
    assert_same(np.asarray(jitted(a, 0.8)), sb.jit(lambda a: blur(a, 0.8), device="reference")(a))
