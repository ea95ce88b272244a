"""Views at another item size, and big-endian arrays."""

import numpy as np
import pytest
from tracing.agreement import agrees

import samebits as sb

TYPES = np.uint8, np.int16, np.float16, np.uint32, np.float32, np.int64, np.float64
WORDS = np.random.default_rng(0).integers(0, 0x70, (3, 32), np.uint8)  # no float of these is NaN


@pytest.mark.parametrize("own", TYPES)
def test_every_pair_of_sizes(own):
    def function(a):
        read = [a.view(other).copy() for other in TYPES]
        for at, other in enumerate(TYPES):
            seen = a.view(other)
            seen[at % 3, 1::2] = seen[0, 0]
            seen[1, -1] = 3
            read.append(a.copy())
        return read

    agrees(function, WORDS.view(own))


@pytest.mark.parametrize("own", [bool, np.int8, np.int16, np.uint32, np.float64])
def test_bytes_are_swapped(own):
    def function(a):
        return a.byteswap(), a.T[::2].byteswap(), a[1, 1].byteswap(), a[0].byteswap(inplace=True)

    agrees(function, WORDS > 50 if own is bool else WORDS.view(own))


def test_a_big_endian_view_is_refused_with_the_remedy():
    with pytest.raises(sb.CompileError, match=r'"u4".*byteswap'):
        sb.jit(lambda a: a.view(">u4") + 0)(WORDS)
    assert np.array_equal(sb.jit(lambda a: a.view("u4").byteswap())(WORDS), WORDS.view(">u4"))


def test_compiled(device):
    def function(a, bits):
        a.view(np.uint8)[:, ::8] ^= 1
        return a.view(np.int16).sum(axis=1), bits.view(np.float64) * 2, (a > 0).view(np.uint8).view(np.int16)

    agrees(function, WORDS.view(np.float64), WORDS, device=device)


@pytest.mark.parametrize("own", [np.uint8, np.uint32])
@pytest.mark.parametrize("other", [np.uint8, np.uint64])
def test_a_loop_stores_elements(own, other):
    def function(a):
        seen = a.reshape(-1).view(other)
        for i in range(1, len(seen)):
            seen[i] ^= seen[i - 1]

    agrees(function, WORDS.view(own))


def test_a_returned_view_shares_memory():
    a = np.arange(4.0)
    halves = sb.jit(lambda a: a[1:].view(np.uint32)[1::2])(a)
    assert np.shares_memory(a, halves) and halves.tolist() == a[1:].view(np.uint32)[1::2].tolist()
    whole, part, apart = sb.jit(lambda a: ((b := a + 1)[:2], b.view(np.uint8)[15:17], b.view(np.uint8)[17:]))(
        a
    )
    assert np.shares_memory(whole, part) and not np.shares_memory(whole, apart)


def test_layouts_are_numpys():
    halves = sb.jit(lambda a: a.view(np.uint32) + 0, device="reference")
    a = WORDS.view(np.float64)
    for fit in (a, a[::2], a[:, :2], a[:, 1::4], a[0], a[:, :0]):
        np.testing.assert_array_equal(halves(fit), fit.view(np.uint32), strict=True)
    for unfit in (np.asfortranarray(a), a[:, ::2], a[0, ::-1], a[0, 0, ...], WORDS[:, :6]):
        with pytest.raises(sb.CompileError, match="last axis") as caught:
            halves(unfit)
        assert isinstance(caught.value, ValueError)

    def function(a):
        a[:, :2].view(np.uint32).reshape(-1)[:] = 0  # a copy
        a[1:].view(np.uint32).reshape(-1)[:3] = 0

    agrees(function, a)


def test_bools_stay_zero_or_one():
    with pytest.raises(sb.CompileError, match="as bool"):
        sb.jit(lambda a: a.view(bool))(WORDS)
    with pytest.raises(sb.CompileError, match="into bools"):
        sb.jit(lambda a: a.view(np.uint8).fill(2))(WORDS > 9)


@pytest.mark.parametrize("dtype", [">f8", ">f4", ">i2", ">u8"])
def test_big_endian_arguments(device, dtype):
    table = np.arange(4).astype(dtype)

    def function(a, b):
        a[:, 1:] += b[::-1, :-1] * table[1:]
        table[0] += 1
        return a[1], a * 2, np.zeros(table[3].astype(int))

    jitted = sb.jit(function, device=device)
    for kind in (dtype, dtype, dtype[1:]):
        ours, theirs = (np.arange(12).reshape(3, 4).astype(kind) for _ in range(2))
        got, wanted = jitted(ours, ours.copy()), function(theirs, theirs.copy())
        assert [each.tolist() for each in (ours, *got)] == [each.tolist() for each in (theirs, *wanted)]
        assert np.shares_memory(got[0], ours) and got[0].dtype == kind and got[1].dtype.isnative
    assert table.tolist() == [6, 1, 2, 3]


def test_big_endian_arguments_that_overlap_or_are_read_only():
    def function(a, b):
        a += 1
        return b * 2

    a = np.arange(5, dtype=">f8")
    assert sb.jit(function)(a[1:], a[:-1]).tolist() == [0, 4, 6, 8] and a.tolist() == [0, 2, 3, 4, 5]
    with pytest.raises(sb.LaunchError, match="another type"):
        sb.jit(function)(a, a.view("<f8"))
    fixed = np.frombuffer(a.tobytes(), ">f8")
    assert sb.jit(np.sum)(fixed) == 14
    with pytest.raises(sb.LaunchError, match="read-only"):
        sb.jit(function)(fixed, a)


def test_the_bytes_of_a_big_endian_array_are_refused():
    as_bytes = sb.jit(lambda a: a[1:].view(np.uint8).copy())
    assert as_bytes(np.arange(2, dtype="<u2")).tolist() == [1, 0]
    with pytest.raises(sb.CompileError, match="big-endian"):
        as_bytes(np.arange(2, dtype=">u2"))
