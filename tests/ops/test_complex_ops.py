"""The primitives on complex numbers, against their orders of operations in plain Python."""

from fractions import Fraction

import numpy as np
import pytest
from device_names import present
from ops.fold_definitions import exact_sum, quick_tree, resident, sample, serial, tree_scan

import samebits as sb
from samebits.device_kinds import GPU_KINDS

each_type = pytest.mark.parametrize("dtype", [sb.c64, sb.c128])


@pytest.fixture(params=["reference", *GPU_KINDS])
def off_the_cpu(request):
    """Each device but the CPU, for kernels that take it long to compile."""
    with sb.device(present(request.param)):
        yield


def joined(real, imag):
    return np.stack([real, imag], -1).view(f"c{2 * real.itemsize}")[..., 0]


def numbers(shape, dtype=sb.c128, seed=0):
    return joined(*(sample(shape, dtype(0).real.dtype, 2 * seed + part) for part in (0, 1)))


def times(z, w):
    """NumPy's loops may fuse these."""
    return joined(z.real * w.real - z.imag * w.imag, z.real * w.imag + z.imag * w.real)


def assert_same(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.slow
def test_folds_follow_the_tree(anywhere):
    z = numbers(2100 if anywhere == "checked" else 140_001, sb.c64 if anywhere == "cpu" else sb.c128)
    turns = z / abs(z)
    assert_same(sb.ops.sum(z), quick_tree(z))
    assert_same(sb.ops.cumsum(z), tree_scan(z))
    assert_same(sb.ops.prod(turns), quick_tree(turns, times))


def test_folds_along_axes(execution, off_the_cpu):
    z, w = numbers((70, 33)), numbers((70, 33), seed=1)
    assert_same(sb.ops.dot(resident(z), resident(w), axis=0), quick_tree(times(z, w)))
    assert_same(sb.ops.sum(z, 1, order="serial"), [serial(row) for row in z])
    assert_same(sb.ops.scan(z, "prod", axis=0), tree_scan(z, times))
    assert_same(sb.ops.sum(z[:0], 0), np.zeros(33, complex))


def test_a_product_passes_over_ones_whatever_the_tiles(execution, off_the_cpu):
    z = np.ones(100, complex)
    z[37] = complex(np.inf, -0.0)
    assert_same(sb.ops.prod(z), z[37])


def test_segments_with_a_mask(anywhere):
    z, mask, offsets = numbers(3000), sample(3000, bool), [0, 0, 3, 40, 200, 3000]
    terms = np.where(mask, z, -np.complex128(0))
    expected = [quick_tree(part) if len(part) else 0 for part in np.split(terms, offsets[1:-1])]
    assert_same(sb.ops.segment_reduce(z, offsets, mask=mask), expected)


@each_type
def test_exact_sums_round_each_part_once(dtype, off_the_cpu):
    z, index = numbers(300, dtype), np.arange(300) % 3
    expected = np.array([complex(exact_sum(z[k::3].real), exact_sum(z[k::3].imag)) for k in range(3)], dtype)
    assert_same(sb.ops.fsum(z.reshape(-1, 3), 0), expected)
    assert_same(sb.ops.scatter_add(index, z, 3), expected)
    if dtype is sb.c128:
        assert_same(sb.ops.bincount(index, z), expected)
        assert_same(sb.ops.histogram(index, 3, weights=z)[0], expected)


def test_selections_and_tests_for_zero(on_device):
    z = np.array([0, 1j, complex(-0.0, 0), 2, complex(0, np.nan), 0])
    assert_same(sb.ops.compress(z, z), z[[1, 3, 4]])
    assert_same(sb.ops.compress([1, 0], z.reshape(3, 2), axis=1), z.reshape(3, 2)[:, :1])
    assert sb.ops.nonzero(z)[0].tolist() == [1, 3, 4]
    assert (sb.ops.count_nonzero(z), sb.ops.any(z), sb.ops.all(z)) == (3, True, False)


def chain(row, column):
    def fma(a, b, c):
        return float(Fraction(a) * Fraction(b) + Fraction(c))

    re = im = 0.0
    for a, b in zip(row.tolist(), column.tolist(), strict=True):
        re = fma(-a.imag, b.imag, fma(a.real, b.real, re))
        im = fma(a.imag, b.real, fma(a.real, b.imag, im))
    return complex(re, im)


@pytest.mark.parametrize(("m", "k", "n"), [(3, 4, 2), (9, 17, 18), (1, 20, 5), (7, 19, 1)])
def test_a_matrix_product_is_a_chain_for_each_part(m, k, n, on_device, monkeypatch):
    monkeypatch.setattr("samebits.ops.products.matrix_product._MOST_DOUBLED_BYTES", 1000)
    a, b = numbers((m, k)), numbers((k, n), seed=1)
    expected = np.array([[chain(row, column) for column in b.T] for row in a])
    assert_same(sb.ops.matmul(a, b), expected)
    out = resident(np.ones((2, n, m), complex)).transpose(0, 2, 1)
    sb.ops.matmul(resident(a.T.copy()).T, resident(np.stack([b, b])), out=out, accumulate=True)
    assert_same(out, [expected + 1] * 2)


def test_a_real_operand_of_a_matrix_product_is_promoted(off_the_cpu):
    a, b = sample((20, 20)), numbers((20, 20), sb.c64)
    assert_same(sb.ops.matmul(a, b), sb.ops.matmul(a.astype(sb.c64), b))
    assert_same(sb.ops.matmul(b, a.astype(float)), sb.ops.matmul(b.astype(complex), a.astype(complex)))


@pytest.mark.parametrize("name", "min max argmin argmax sort argsort unique histogram".split())
def test_what_needs_an_order_is_refused(name):
    with pytest.raises(sb.LaunchError, match=f"sb.ops.{name}: complex numbers have no order"):
        getattr(sb.ops, name)(numbers(3))


def test_other_refusals():
    z = numbers(3)
    for call, message in [
        (lambda: sb.ops.top_k(z, 1), "no order"),
        (lambda: sb.ops.searchsorted(z.real, z), "no order"),
        (lambda: sb.ops.scan(z, "max"), "no order"),
        (lambda: sb.ops.segment_reduce(z, [0, 3], "xor"), "integers or bools"),
        (lambda: sb.ops.sum(z, dtype=float), "lose the imaginary part"),
    ]:
        with pytest.raises(sb.LaunchError, match=message):
            call()


def test_a_fixpoint_watches_both_parts(device):
    @sb.func
    def step(i, z):
        return complex(1, min(z[i].imag + 1, 3))

    found = sb.fixpoint(step, np.ones(2, complex), device=device)
    assert (found.state.tolist(), found.passes) == ([1 + 3j] * 2, 4)


def test_verify_names_the_element_and_digests_the_complex_array():
    @sb.kernel
    def mark(z, follows_the_group: sb.Const):
        z[sb.global_id()] = 1j * (sb.group_size() if follows_the_group else 2)

    z = np.zeros(2, sb.c64)
    assert sb.verify(mark, z, False, threads=2).digest == sb.fingerprint(z + 2j)
    (divergence,) = sb.verify(mark, z, True, threads=2, devices=["cpu"], group_sizes=[1, 2]).divergences[:1]
    assert (divergence.index, divergence.count, divergence.actual) == ((0,), 2, 2j)
    assert "2j [0x4000000000000000]" in divergence.message
    assert sb.verify(sb.ops.cumsum, z + 1j).digest == sb.fingerprint(np.cumsum(z + 1j), z + 1j)
