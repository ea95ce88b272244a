"""NumPy's and SciPy's transforms under `sb.jit`: their options, types and errors."""

import numpy as np
import pytest
import scipy.fft
import scipy.fftpack
from tracing.agreement import agrees, assert_same

import samebits as sb

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((2, 3, 4))
Z = X + 1j * RANDOM.standard_normal(X.shape)


def expression(text, fft=np.fft):
    return eval(f"lambda x, z: ({text})", {"np": np, "fft": fft})


@pytest.mark.parametrize("fft", [np.fft, scipy.fft], ids=["numpy", "scipy"])
@pytest.mark.parametrize(
    "text",
    [
        "fft.fft(z, 3), fft.ifft(x, 4, 0, 'ortho'), fft.fft(z, 1, norm='forward'), fft.fft([1, 2, 3])",
        "fft.rfft(x, axis=1), fft.irfft(z, 3), fft.irfft(x, 4, 0), fft.rfft(x, 1), fft.irfft(z, 2)",
        "fft.hfft(z, 4), fft.ihfft(x, norm='forward')",
        "fft.fft2(z), fft.ifftn(z, (4, -1), (0, 1)), fft.fftn(z, axes=()), fft.ifft2(z.T, norm='ortho')",
        "fft.rfft2(x, axes=(2, 0)), fft.irfft2(z, (3, 4)), fft.irfftn(fft.rfftn(x))",
        "fft.fft(x > 0), fft.rfft(x.astype('f4')), fft.ifft(z.astype('c8')), fft.rfft((9 * x).astype('i1'))",
        "fft.fft(z[:0]), fft.rfft2(x[:0]), fft.fft(x[..., :0], 4)",
        "fft.fftshift(x), fft.ifftshift(x, 1), fft.fftfreq(5, 0.1), fft.rfftfreq(6)",
    ],
)
def test_both_libraries_are_followed(fft, text):
    agrees(expression(text, fft), X, Z, exact=False)


@pytest.mark.parametrize(
    ("fft", "text"),
    [
        (np.fft, "fft.fftn(z, (3, 4), (1, 1)), fft.fft(x, out=z)"),
        (
            scipy.fft,
            "fft.fftn(z, 3, workers=-1), fft.fft(x.copy(), overwrite_x=True), fft.ihfft2(x), fft.hfftn(z)",
        ),
        (scipy.fft, "fft.rfft(x[0, 0], fft.next_fast_len(7, real=True)), fft.prev_fast_len(13)"),
        (scipy.fft, "fft.dctn(z, axes=(0, 2)), fft.idstn(x, 1, (3, 2)), fft.dct(x.astype('f4'), n=1)"),
        (scipy.fft, "fft.dct(x > 0, norm='ortho', orthogonalize=False), fft.idst(x, orthogonalize=True)"),
        (
            scipy.fftpack,
            "fft.ifft(z, fft.next_fast_len(4)), fft.fft2(x, shape=(3, 3))",
        ),
        (scipy.fftpack, "fft.idct(x), fft.dctn(x, norm='ortho')"),
    ],
)
def test_what_only_one_has_is_followed(fft, text):
    agrees(expression(text, fft), X, Z, exact=False)


@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
@pytest.mark.parametrize("type_", [1, 2, 3, 4])
def test_cosine_and_sine_transforms(name, type_):
    function = getattr(scipy.fft, name)
    agrees(lambda x: (function(x, type_), function(x, type_, axis=0, norm="ortho")), X[0], exact=False)


def test_halves_become_singles():
    spectrum, line = sb.jit(lambda x: (np.fft.rfft(x), np.fft.irfft(x)))(X.astype("f2"), device="reference")
    assert (spectrum.dtype, line.dtype) == (np.fft.rfft(X.astype("f2")).dtype, np.float16)


@pytest.mark.parametrize(
    ("fft", "text", "error"),
    [
        (np.fft, "fft.fft(x, 0)", ValueError),
        (np.fft, "fft.fft(x[..., :0])", ValueError),
        (np.fft, "fft.irfft(z[..., :1])", ValueError),
        (np.fft, "fft.ifft(x, norm='unit')", ValueError),
        (np.fft, "fft.fft(x, 2.0)", TypeError),
        (np.fft, "fft.rfft(z)", TypeError),
        (np.fft, "fft.fft(x, out=x)", TypeError),
        (np.fft, "fft.fft2(x[0, 0])", IndexError),
        (np.fft, "fft.fftn(x, (2, 2), (0,))", ValueError),
        (scipy.fft, "fft.fftn(x, axes=(0, -3))", ValueError),
        (scipy.fft, "fft.fft2(x[0, 0])", ValueError),
        (scipy.fft, "fft.fft(x, workers=0)", ValueError),
        (scipy.fft, "fft.dct(x, 5)", ValueError),
    ],
)
def test_bad_input_raises_what_the_library_raises(fft, text, error):
    function = expression(text, fft)
    with pytest.raises(error):
        function(X, Z)
    with pytest.raises(error) as caught:
        sb.jit(function)(X, Z, device="reference")
    assert isinstance(caught.value, sb.Error)


def smoothed(u):
    return np.fft.irfft(np.fft.rfft(u) / (1 + np.arange(3)))


def test_in_a_kept_loop_and_under_vmap(device):
    def repeated(x, turns):
        for _ in range(turns):
            x = smoothed(x)
        return x

    agrees(repeated, X, np.int64(3), device=device, exact=False)
    assert_same(sb.jit(sb.vmap(sb.vmap(smoothed)))(X, device=device), sb.jit(smoothed)(X, device=device))


def test_the_batch_may_have_a_run_time_length_but_a_line_may_not():
    agrees(lambda x: smoothed(x[x[:, 0] > 0]), X.reshape(6, 4), exact=False)
    agrees(lambda x: np.fft.fft(x[x > 0], 4), X, exact=False)
    with pytest.raises(sb.CompileError, match="length"):
        sb.jit(lambda x: np.fft.fft(x[x > 0]))(X, device="reference")


def test_on_arrays_outside_jit_and_in_plans(device):
    wanted, x = sb.jit(smoothed)(X, device=device), sb.asarray(X, device=device)
    assert_same(smoothed(x).numpy(), wanted)
    with sb.record(device) as plan:
        x[...] = sb.jit(smoothed)(x)
    plan.run()
    assert_same(x.numpy(), wanted)


def test_it_is_verified():
    assert sb.verify(sb.jit(smoothed), X).ok


def test_cosine_and_sine_transforms_keep_their_bits():
    def each_type(x):
        return [f(x, type_, norm="ortho") for f in (scipy.fft.dct, scipy.fft.dst) for type_ in (1, 2, 3, 4)]

    digest = sb.fingerprint(sb.jit(each_type)(1 / np.arange(1, 4), device="reference"))
    assert digest == "6a11a1a6e6308fa7633e23d9e1820bc4971fbf76637e702b5615a4686b46b49b"
