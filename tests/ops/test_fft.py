"""The bits of transforms, whatever the batch, the layout and the kernels, and their accuracy."""

import numpy as np
import pytest
import scipy.fft
from device_names import COMPILED, compiled_devices
from ops import fft_definition as definition
from systems import needs_long_double

import samebits as sb
from samebits.backends.capabilities import SIMT_GROUPS
from samebits.ops.calls import Call, kernels_for
from samebits.ops.fft import transform
from samebits.ops.fft.roots import roots


def noise(shape, dtype):
    real, imag = np.random.default_rng(0).standard_normal((2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def unscaled(name, n, axis=-1):
    """A new function each time, so that it is compiled for the kind of kernel that a test has chosen."""
    function, norm = getattr(np.fft, name), "forward" if name.startswith("i") else None
    return sb.jit(lambda x: function(x, n, axis, norm))


def defined(name, n, line):
    values = list(zip(line.real, line.imag, strict=True)) if line.dtype.kind == "c" else list(line)
    return np.array(getattr(definition, name)(values, *[n] * (name == "irfft"))).tobytes()


@pytest.mark.parametrize("order", [1, 2, 3, 12, 97, 1000, 4096])
def test_roots_are_the_nearest_doubles(order):
    turns = range(-3, order + 3, 1 + order // 300)
    wanted = np.array([definition.root(each, order, float) for each in turns])
    assert roots(np.array(turns), order).tobytes() == wanted.tobytes()


def assert_defined_bits(name, n, dtype, axis=1, count=11):
    lines = noise((count, n // 2 + 1 if name == "irfft" else n), dtype)
    got = unscaled(name, n, axis)(np.moveaxis(lines, 1, axis).copy())
    for line in {0, count - 1}:
        assert got.take(line, 1 - axis).tobytes() == defined(name, n, lines[line])


@pytest.mark.parametrize(
    "case", [("ifft", 32, "c8"), ("rfft", 34, "f8", 0), ("irfft", 24, "c8"), ("irfft", 7, "c16", 0)], ids=str
)
def test_a_line_has_the_defined_bits(anywhere, case):
    assert_defined_bits(*case)


# The checker would take too long over the loops of the kernel for CPUs.
@pytest.mark.parametrize("anywhere", ["checked-simt", *COMPILED], indirect=True)
@pytest.mark.parametrize("case", [("fft", 17 * 19, "c8", 1, 1), ("rfft", 211, "f4", 0, 1)], ids=str)
def test_so_has_one_with_large_factors(anywhere, case):
    assert_defined_bits(*case)


@pytest.mark.parametrize("anywhere", ["checked-simt", *COMPILED], indirect=True)
@pytest.mark.parametrize("case", [("ifft", 360, "c8", 0, 2), ("irfft", 422, "c16", 1, 1)], ids=str)
def test_so_has_one_that_takes_several_launches(anywhere, monkeypatch, case):
    monkeypatch.setattr(transform._Lines, "fits_tile", lambda self: False)
    monkeypatch.setattr(transform, "_LONGEST_PIECE", 32 if case[1] > 400 else 12)
    assert_defined_bits(*case)


@compiled_devices
def test_zeros_keep_their_signs_and_nan_is_canonical(device):
    lines = np.zeros((4, 32), "c8")
    lines[1], lines[2, 3], lines[3, 5] = -lines[1], -1, -np.nan
    got = unscaled("fft", 32)(lines, device=device)
    assert [line.tobytes() for line in got[:3]] == [defined("fft", 32, line) for line in lines[:3]]
    assert set(got[3].real.view(np.uint32)) == {0x7FC00000}


@compiled_devices
def test_bits_do_not_depend_on_the_batch_or_the_strides(device):
    x = noise((3, 2048, 10), "c16")
    with sb.device(device):
        whole = unscaled("fft", None, 1)(x)
        rows = unscaled("fft", None)(x[::-2, :, ::2].transpose(0, 2, 1))
        alone = unscaled("fft", None)(x[1, :, 4].copy())
    assert rows.transpose(0, 2, 1).tobytes() == whole[::-2, :, ::2].tobytes()
    assert alone.tobytes() == whole[1, :, 4].tobytes()


def test_several_axes_are_one_after_another(execution):
    def both_ways(x):
        half = np.fft.rfftn(x)
        by_axes = np.fft.fft(np.fft.fft(np.fft.rfft(x), axis=1), axis=0)
        back = np.fft.irfft(np.fft.ifft(np.fft.ifft(half, axis=0), axis=1))
        return half, by_axes, np.fft.irfftn(half), back

    half, by_axes, real, back = sb.jit(both_ways)(noise((4, 4, 6), "f4"), device="reference")
    assert half.tobytes() == by_axes.tobytes() and real.tobytes() == back.tobytes()


@needs_long_double
@pytest.mark.parametrize(
    ("name", "n", "dtype"),
    [("fft", 1000, "c16"), ("ifft", 4099, "c8"), ("rfft", 8 * 251, "f8")],
)
def test_the_error_is_at_most_twice_that_of_numpy(name, n, dtype):
    x = noise((1, n), dtype)
    exact = getattr(scipy.fft, name)(x.astype(np.result_type(x, np.longdouble)))
    ours, theirs = sb.jit(getattr(np.fft, name))(x, device="cpu"), getattr(np.fft, name)(x)
    assert np.linalg.norm(ours - exact) <= 2 * np.linalg.norm(theirs - exact)


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [("rfft2", (4096, 64), "f4"), ("irfftn", (8, 8, 5), "c16"), ("fft", (9, 211), "c8")],
)
def test_kernels_for_gpus_compile_to_ptx(monkeypatch, name, shape, dtype):
    sources = []

    def emit(call, kernel, *args, **sizes):
        sources.append(kernel.source(*args, form="ptx", **sizes))

    monkeypatch.setattr(Call, "launch", emit)
    with kernels_for(SIMT_GROUPS):
        sb.jit(getattr(np.fft, name)).unfused(np.zeros(shape, dtype), device="reference")
    assert sources and all("ld.global" in source and "rn.f" in source for source in sources)


def test_long_convolutions_take_some_lines_at_a_time(monkeypatch):
    x = noise((2, 211, 11), "c8")
    with kernels_for(SIMT_GROUPS):
        whole = unscaled("fft", None, 1)(x, device="reference")
        monkeypatch.setattr(transform._Lines, "fits_tile", lambda self: False)
        monkeypatch.setattr(transform, "_FREE_BYTES", 100_000)
        assert unscaled("fft", None, 1)(x, device="reference").tobytes() == whole.tobytes()
