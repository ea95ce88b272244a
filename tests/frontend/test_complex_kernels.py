"""Complex numbers in kernels, against the same lines on NumPy's scalars."""

import cmath
from typing import NamedTuple

import numpy as np
import pytest

import samebits as sb

TYPES = [sb.c64, sb.c128]


def numbers(dtype, *shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 2)).view(complex)[..., 0].astype(dtype)


@sb.kernel
def apply(f: sb.Const, z, w, out):
    i = sb.global_id()
    out[i] = f(z[i], w[i])


def arithmetic(z, w):
    t = (z + w) * (z - 2j) / w - z.conjugate() * w.real + 3
    t *= 0.5
    return -(t**2) + (1 - 1j) / t + z**3 + np.conj(w) * np.imag(z)


def total_from_a_real_zero(z, w):
    total, product = 0, 1.0
    for k in range(4):
        total += z * product
        product = product * w if k % 2 else product
    return total


def complex_on_one_path(z, w):
    t, pair = z.real, (1, 2.0)
    if w.real > 0:
        t, pair = t * w, (z, 3.0)
    return (t if z.imag > 0 else 0) + pair[0] * pair[1]


def real_at_the_end_of_a_turn(z, w):
    t = z
    for _ in range(3):
        t = (t * w).imag
    return t


def escapes(z, w):
    t, turns = 0j, 0
    while t.real * t.real + t.imag * t.imag < 4 and turns < 20:
        t = t * t + z
        turns += 1
    return t + turns


def choices(z, w):
    table = (z, 1, w, 2.5)
    picked = table[int(abs(z.real) * 10) % 4] + int(np.where(z - z, 1, 2))
    return picked + (z == z) + (z != w) + (z == 1) + (1 if z - z else 2) + (not w) + sum((z, w))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    "f",
    [arithmetic, total_from_a_real_zero, complex_on_one_path, real_at_the_end_of_a_turn, escapes, choices],
)
def test_a_helper_has_the_numbers_of_numpy(f, dtype, device):
    z, w, out = numbers(dtype, 50), numbers(dtype, 50, seed=1), np.zeros(50, dtype)
    apply.launch(sb.func(f), z, w, out, threads=50, device=device)
    assert np.array_equal(out, np.array(list(map(f, z, w)), dtype))


def test_promotion_is_numpys():
    @sb.kernel
    def promote(single, double, weak, typed):
        x, y = single[0], double[0]
        assert (x * 2.0).dtype == (x * weak).dtype == (x.real * 1j).dtype == (x + sb.f16(1)).dtype == sb.c64
        assert (
            (x * y.real).dtype == (x.real * y).dtype == (x * typed).dtype == (weak * y.real).dtype == sb.c128
        )
        assert abs(x).dtype == np.angle(x).dtype == single.real.dtype == sb.f32
        assert x.dtype(1, 2).dtype == sb.c64(y).dtype == (complex(1, y.real) * x).dtype == single.dtype
        assert single.shape == (3,) and single.size == len(single) == 3 and single.ndim == 1

    promote.launch(np.ones(3, sb.c64), np.ones(3, sb.c128), 1j, sb.c128(1), threads=1, device="reference")


class Wave(NamedTuple):
    amplitude: complex
    count: int


@pytest.mark.parametrize("kind", [complex, sb.c64, sb.c128])
def test_scalar_arguments_are_read_at_every_launch(kind, device):
    @sb.kernel
    def fill(wave, factor: complex, out):
        out[0] = wave.amplitude * factor + wave.count

    out = sb.zeros(1, sb.c128, device=device)
    for turn in range(80):  # past the launch's last shortcut
        fill.launch(Wave(kind(turn + 2j), turn), kind(3 - turn * 1j), out, threads=1)
        assert out.item() == (turn + 2j) * (3 - turn * 1j) + turn


def test_rows_parts_and_arrays_of_no_axes(device):
    @sb.kernel
    def shuffle(z, factor, out):
        i = sb.global_id()
        a, b = z[i]
        out[i] = b * factor, 7
        out.imag[i, -1] = z.real[i, 0] + a.imag

    z, out = numbers(sb.c128, 2, 9).T[::-1], np.zeros((9, 2), sb.c128, order="F")
    shuffle.launch(z, np.array(2j), out, threads=9, device=device)
    assert np.array_equal(out, np.stack([z[:, 1] * 2j, 7 + 1j * (z[:, 0].real + z[:, 0].imag)], 1))


@pytest.mark.parametrize("dtype", TYPES)
def test_shared_and_local_arrays_and_collectives(dtype, device):
    @sb.kernel
    def exchange(z, out):
        i, t = sb.global_id(), sb.local_id()
        tile, own = sb.shared(64, z.dtype), sb.local((2, 3), z.dtype)
        tile[t] = z[i]
        sb.barrier()
        own[1, t % 3] += tile[63 - t]
        out[0, i] = own[1, 0] + own[1, 1] + own[1, 2] + own[0, 0]
        out[1, i] = sb.group_reduce(z[i])
        out[2, i] = sb.subgroup_scan(z[i])
        out[3, i] = sb.subgroup_shuffle(z[i], 31 - sb.lane_id())
        out[4, i] = sb.grid_reduce(z[i])

    z, out = np.round(numbers(dtype, 128) * 100), np.zeros((5, 128), dtype)
    exchange.launch(z, out, threads=128, group_size=64, device=device)
    groups, subgroups = z.reshape(2, 64), z.reshape(4, 32)
    expected = (
        groups[:, ::-1],
        groups.sum(1).repeat(64),
        subgroups.cumsum(1),
        subgroups[:, ::-1],
        [z.sum()] * 128,
    )
    assert np.array_equal(out, [np.ravel(each) for each in expected])


def test_atomic_sums_of_each_part_are_exact(device):
    @sb.kernel
    def deposit(z, out):
        i = sb.global_id()
        sb.atomic_add(out, i % 2, z[i])
        sb.atomic_add(out, 2, 1)

    z, out = np.array([1e300 + 1j, 1j, 1 + 1e300j, 2, -1e300 - 1e300j, 3j]), np.array([0, 1j, 1j])
    deposit.launch(z, out, threads=6, device=device)
    assert out.tolist() == [1 + 1j, 2 + 5j, 6 + 1j]


def test_the_functions_of_cmath():
    def functions(z, w):
        size, turn = cmath.polar(z)
        tests = cmath.isnan(z) + cmath.isinf(w) + cmath.isfinite(z)
        roots = cmath.sqrt(-4) + z**0.5 + z**w + 2**z + z**-2
        return cmath.rect(size, turn + cmath.phase(w)) + cmath.log(z, 3) * cmath.exp(w) + roots + tests

    z, w, out = numbers(complex, 50), numbers(complex, 50, seed=1), np.zeros(50, complex)
    apply.launch(sb.func(functions), z, w, out, threads=50, device="reference")
    np.testing.assert_allclose(out, list(map(functions, z, w)), rtol=1e-13)


def test_print(capsys):
    @sb.kernel
    def show(z):
        print(z, f"{z * 2:.2f}")

    show.launch(1.5 - 2j, threads=1, device="reference")
    assert capsys.readouterr().out == "1.5-2.0j 3.00-4.00j\n"


def test_an_index_out_of_range_names_the_element(device):
    z = np.zeros(3, complex)
    with pytest.raises(sb.BoundsError, match=r"wrote out\[3\], but `out` has shape \(3,\)"):
        apply.launch(sb.func(choices), z.repeat(2), z.repeat(2), z, threads=4, device=device)


def test_a_race_is_reported_once_and_names_the_element():
    @sb.kernel
    def collide(out):
        out[1, 2] = sb.global_id() * (1 + 1j)

    report = sb.check(collide, np.zeros((3, 3), complex), threads=2)
    assert len(report.findings) == 1
    assert "out[1, 2]" in str(report)
