"""Elementwise work in a transform's first and last passes. It must have the bits of separate kernels."""

import numpy as np
import pytest
import scipy.fft
from device_names import COMPILED, compiled_devices
from numpy.fft import fft, fft2, ifft, ifft2, irfft, rfft
from ops.test_fft import noise

import samebits as sb
from samebits.backends.capabilities import SIMT_GROUPS
from samebits.ops.calls import kernels_for
from samebits.ops.fft import transform


def assert_fuses(function, *arguments, kernels=None):
    """On copies, since the function may store into its arguments."""
    ours, found = sb.jit(function), []
    for each in ours, ours.unfused, function:
        given = [x.copy(order="K") if isinstance(x, np.ndarray) else x for x in arguments]
        found.append([each(*given), given[0]])
    for fused, unfused, plain in zip(*found, strict=True):
        assert fused.tobytes() == unfused.tobytes()
        np.testing.assert_allclose(fused, plain, atol=1e-5 * np.nanmax(abs(plain)))
    explanation = ours.explain(*arguments)
    assert kernels in (None, explanation.kernels)
    return explanation


def filtered(u, window, kernel, dt):
    return ifft2(fft2(u * window) * kernel).real * dt + u


@compiled_devices
def test_a_filter_takes_only_the_kernels_of_its_transforms(device):
    u, kernel = noise((18, 22), "f8"), noise((18, 22), "c16")
    with sb.device(device):
        explanation = assert_fuses(filtered, u, u[0] + 1, kernel, 0.1, kernels=4)
    assert "1-2: fourier for" in explanation.text and "interleaved" not in explanation.text


def in_place(x, k):
    x += ifft(x * x).real * k
    return x


ONE_LAUNCH = {
    "complex": (lambda z, k: z + ifft(z * z.real) * k, (5, 18), "c8"),
    "in place": (in_place, (5, 18), "f8"),
    "pairs in": (lambda x, k: abs(rfft(x * k + np.arange(18, dtype="f4"))), (3, 18), "f4"),
    "pairs out": (lambda z, k: np.maximum(irfft(z * k), k), (3, 10), "c16"),
    "odd, across": (lambda x, k: rfft(x[::-1] - k, axis=0).imag * k, (21, 3), "f8"),
}


@pytest.mark.parametrize("case", ONE_LAUNCH)
@pytest.mark.slow
def test_each_kind_of_line_is_read_and_written(anywhere, case):
    function, shape, dtype = ONE_LAUNCH[case]
    assert_fuses(function, noise(shape, dtype), 0.75, kernels=1)


@pytest.mark.parametrize("anywhere", ["checked-simt", *COMPILED], indirect=True)
@pytest.mark.parametrize(("function", "n"), [(ifft, 48), (irfft, 45), (rfft, 422)])
@pytest.mark.slow
def test_so_is_one_that_takes_several_launches(anywhere, monkeypatch, function, n):
    monkeypatch.setattr(transform._Lines, "fits_tile", lambda self: False)
    monkeypatch.setattr(transform, "_LONGEST_PIECE", 32)
    monkeypatch.setattr(transform, "_FREE_BYTES", 0)
    x = noise((2, n // 2 + 1 if function is irfft else n), "f4" if function is rfft else "c8")
    alone = sb.jit(lambda x: function(x, n)).explain(x).kernels
    assert_fuses(lambda x, k: function(x * k, n) - k, x, 0.75, kernels=alone)


def shifted_onto_itself(z):
    z[1:] = fft(z[:-1] * 2) * 3
    return z


def used_twice(z):
    spectrum = fft(z * 2)
    return (spectrum * 3)[::-1] + spectrum.real.sum(axis=0) + spectrum


def stepped(u):
    for _ in range(12):
        u = u + irfft(rfft(u * u) * 0.25) / 64
    return u


@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [(shifted_onto_itself, (35, 32), "c8"), (used_twice, (3, 16), "c8"), (stepped, (3, 16), "f4")],
)
def test_a_writer_overwrites_nothing_that_is_still_needed(function, shape, dtype):
    with kernels_for(SIMT_GROUPS), sb.device("reference"), sb.checking():
        assert_fuses(function, noise(shape, dtype))


def test_a_cpu_takes_no_more_arrays_across_memory_than_it_must():
    z = np.zeros((64, 1024), "c8")

    def kernels(axis):
        return sb.jit(lambda y, z: fft(y + z, axis=axis) + y).explain(z, z.copy(), device="cpu").kernels

    assert (kernels(0), kernels(1)) == (3, 1)
    assert sb.jit(lambda z: fft2(z * 2) * 2).explain(z, device="cpu").kernels == 3
    assert sb.jit(lambda z: fft(np.roll(z, 1, 1)) * np.roll(z, 2, 1)).explain(z, device="cpu").kernels == 3


def test_what_is_stored_anyway_is_not_computed_again():
    def both(x):
        y = np.exp(x)
        return y, fft(y)

    *_, last = sb.jit(both).explain(noise((8, 32), "f8"), device="reference").text.splitlines()
    assert "fourier" in last and "with" not in last


@compiled_devices
def test_a_writer_sees_the_canonical_nan(device):
    def signs(x):
        return np.copysign(1, fft(-x).real)

    x = np.zeros((9, 16), "f4")
    x[1, 3], x[2, 5], x[3, :2] = np.nan, -np.nan, np.inf
    assert (sb.jit(signs)(x, device=device) == sb.jit(signs).unfused(x, device=device)).all()


@pytest.mark.parametrize("shape", [(3, 8), (3, 32)])
def test_vmap_adds_no_kernel(shape):
    with sb.device("reference"):
        z = noise(shape, "c8")
        mapped = sb.jit(lambda z: sb.vmap(fft)(z))
        assert mapped.explain(z).kernels == 1 and mapped(z).tobytes() == sb.jit(fft)(z).tobytes()


@pytest.mark.parametrize("type_", [1, 2, 3, 4])
def test_cosine_transforms(type_):
    with sb.device("reference"):
        assert_fuses(lambda x: scipy.fft.dct(x, type_), noise((5, 64), "f8"))


def test_fused_kernels_for_gpus_compile_to_ptx(ptx_sources):
    with kernels_for(SIMT_GROUPS):
        sb.jit(lambda z: np.sqrt(fft(z / 3).real)).explain(noise((4, 16), "f4"), device="reference")
    assert len(ptx_sources) == 1 and "div.rn" in ptx_sources[0] and "sqrt.rn" in ptx_sources[0]
