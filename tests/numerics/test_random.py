"""sb.random: the published answers, the distributions, and calls from outside a kernel."""

import numpy as np
import pytest
from mpmath import mp
from scipy import stats

import samebits as sb
from samebits.numerics import philox
from samebits.numerics.formats import DOUBLE, SINGLE

each_type = pytest.mark.parametrize("dtype", [np.float32, np.float64])

# From `kat_vectors` of Random123 (D. E. Shaw Research): counter words, key words, output words.
KNOWN_ANSWERS = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]

GOLDEN = "5b9e15e9876f8bc8584b5e2c2e86abcf4eea7efa24e3f2b493362703501c0019"


def quantile(words):
    """The normal number that the manual defines for output words 2 and 3."""
    with mp.workprec(200):
        x = ((words >> 1) % 2**62 + mp.mpf(0.5)) / 2**62
        return float(mp.sqrt(2) * mp.erfinv(x) * (-1) ** (words >> 63))


@pytest.mark.parametrize("row", KNOWN_ANSWERS)
def test_known_answers(row, device):
    words = [int(word, 16) for word in row.split()]
    first, _, seed, low, high = (words[n] | words[n + 1] << 32 for n in range(0, 10, 2))
    counter = first, words[2], words[3]
    assert sb.random.bits(seed, counter, device=device) == low
    assert sb.random.uniform(seed, counter, device=device) == (low >> 11) / 2**53
    assert sb.random.uniform(seed, counter, sb.f32, device=device) == (low >> 40) / 2**24
    assert sb.random.normal(seed, counter, device=device) == pytest.approx(quantile(high), rel=1e-15)


@sb.kernel
def draw_all(seed, step, whole, single, double):
    i = sb.global_id()
    counter = i - 100, step, i % 3
    whole[i] = sb.random.bits(seed, counter)
    single[0, i], single[1, i] = (
        sb.random.uniform(seed, counter, sb.f32),
        sb.random.normal(seed, counter, sb.f32),
    )
    double[0, i], double[1, i] = (
        sb.random.uniform(seed, counter),
        sb.random.normal(seed, counter, dtype=float),
    )


def test_bits_are_frozen_and_the_same_inside_a_kernel_and_out(device):
    n = 20_000
    drawn = np.zeros(n, np.uint64), np.zeros((2, n), np.float32), np.zeros((2, n))
    draw_all.launch(-7, -2, *drawn, threads=n, device=device)
    assert sb.fingerprint(*drawn) == GOLDEN
    i = np.arange(n)
    counter = sb.asarray(i - 100, np.int32, device=device), 2**32 - 2, (i % 3).astype(np.uint8)
    outside = sb.random.normal(2**64 - 7, counter, np.float32)
    assert isinstance(outside, sb.Array) and outside.device == sb.device(device)
    assert np.array_equal(outside.numpy(), drawn[1][1])


def test_missing_parts_are_zero_and_literals_may_fill_all_the_bits():
    @sb.kernel
    def literals(out):
        out[0], out[1], out[2] = sb.random.bits(1, 5), sb.random.bits(1, (5,)), sb.random.bits(1, (5, 0, 0))
        out[3] = sb.random.bits(0xFFFFFFFFFFFFFFFF, (-1, 0xFFFFFFFF, -1))

    out = np.zeros(4, np.uint64)
    literals.launch(out, threads=1, device="reference")
    assert out.tolist() == [sb.random.bits(1, 5, device="reference")] * 3 + [0x41C83B0E408F276D]


@pytest.mark.parametrize(
    "shapes", [[(), (3, 1), (5,)], [(2, 1, 1, 1), (3, 1, 1), (4, 1), (5,)], [(), (0, 2)]]
)
def test_arrays_broadcast(shapes, device):
    seed, *counter = given = [np.arange(np.prod(shape, dtype=int)).reshape(shape) + 9 for shape in shapes]
    got = sb.random.bits(seed, tuple(counter), device=device)
    assert type(got) is np.ndarray and got.shape == np.broadcast_shapes(*shapes)
    seeds, *counters = (array.flatten() for array in np.broadcast_arrays(*given))
    assert np.array_equal(got.ravel(), sb.random.bits(seeds, tuple(counters), device="reference"))


@each_type
def test_distributions_and_independence(dtype):
    i = np.arange(1 << 18)
    uniform, normal = sb.random.uniform(1, i, dtype), sb.random.normal(1, i, dtype)
    assert uniform.dtype == normal.dtype == dtype and 0 <= uniform.min() and uniform.max() < 1
    assert stats.kstest(uniform, "uniform").pvalue > 0.001
    assert stats.kstest(normal, "norm").pvalue > 0.001
    assert stats.binomtest(int(np.sum(abs(normal) > 3.5)), len(i), 2 * stats.norm.sf(3.5)).pvalue > 0.001
    others = stats.norm.cdf(normal), np.roll(uniform, 1), sb.random.uniform(2, i, dtype)
    for other in (*others, sb.random.uniform(1, (i, 1), dtype), sb.random.uniform(1, (i, 0, 1), dtype)):
        cells = np.histogram2d(uniform, other, bins=32, range=[(0, 1), (0, 1)])[0]
        assert stats.chisquare(cells.ravel()).pvalue > 0.001


@sb.kernel
def from_words(c: sb.Const, words, uniform, normal):
    i = sb.global_id()
    low, high = sb.u32(words[i]), sb.u32(words[i] >> 32)
    uniform[i], normal[i] = philox.uniform((low, high, 0, 0), c), philox.normal((0, 0, low, high), c)


@pytest.mark.parametrize("c", [SINGLE, DOUBLE], ids=["f32", "f64"])
def test_the_rarest_words_give_the_right_numbers(c, device):
    small = [0, *(0x6A09E667F3BCC908 >> shift for shift in range(63))]
    words = [*small, *(2**64 - 1 - word for word in small)]
    uniform, normal = np.zeros((2, len(words)), c.real)
    from_words.launch(c, np.array(words, np.uint64), uniform, normal, threads=len(words), device=device)
    assert uniform.min() == 0 and uniform.max() == np.nextafter(c.ONE, c.ZERO)
    assert normal.min() < -9
    np.testing.assert_allclose(normal, list(map(quantile, words)), rtol=4 * c.EPSILON)


BAD_CALLS = [
    ((1.5, 0), "the seed must be an integer"),
    ((1, (0, 0.5)), "second part must be an integer"),
    ((1, ()), "cannot have 0 parts"),
    ((1, (1, 2, 3, 4)), "cannot have 4 parts"),
    ((2**64, 0), "does not fit"),
    ((1, (0, 2**32)), "does not fit"),
    ((1, 0, np.float16), "cannot have the type"),
    ((1, 0, np.int32), "cannot have the type"),
]


@pytest.mark.parametrize(("args", "message"), BAD_CALLS)
def test_bad_calls_are_refused_on_the_users_line(args, message):
    @sb.kernel
    def bad(out):
        out[0] = sb.random.uniform(*args)

    with pytest.raises(sb.CompileError, match=message) as inside:
        bad.launch(np.zeros(1), threads=1)
    with pytest.raises(sb.LaunchError, match=message) as outside:
        sb.random.uniform(*args)
    assert inside.value.where.file == outside.value.where.file == __file__


def test_shapes_that_do_not_broadcast_are_refused():
    with pytest.raises(sb.LaunchError, match="do not broadcast"):
        sb.random.bits(1, (np.arange(3), np.arange(4)))
