"""Integer atomics into a small array, which each worker tallies in a copy of its own."""

import numpy as np
import pytest

import samebits as sb

rng = np.random.default_rng(0)


@sb.kernel(bounds="zero")
def tally(rows, columns, counts, flags):
    i = sb.global_id()
    sb.atomic_add(counts, (rows[i], columns[i]), 3)
    sb.atomic_sub(counts, (rows[i], 0), 1)
    sb.atomic_xor(flags, columns[i], i)


def test_private_copies_of_a_histogram_are_merged(device):
    rows, columns = rng.integers(0, 9, 300_000), rng.integers(0, 50, 300_000)
    counts, flags = np.ones((60, 9), np.uint32).T[::-1], np.zeros(40, np.int64)
    expected = counts.copy(), np.zeros(50, np.int64)
    np.add.at(expected[0], (rows, columns), 3)
    np.subtract.at(expected[0], (rows, 0), np.uint32(1))
    np.bitwise_xor.at(expected[1], columns, np.arange(len(rows)))
    tally.launch(rows, columns, counts, flags, threads=len(rows), device=device)
    assert np.array_equal(counts, expected[0])
    assert np.array_equal(flags, expected[1][:40])


@pytest.mark.parametrize("in_a_plan", [False, True])
def test_a_thread_sees_its_own_atomic_through_another_argument(device, in_a_plan):
    @sb.kernel
    def peek(counts, alias, seen):
        if sb.global_id() == 5:
            sb.atomic_add(counts, 1, 7)
            seen[0] = alias[1]

    for alias_is_counts in (False, True):
        counts, other, seen = (np.zeros(4, np.int32) for _ in range(3))
        with sb.record(device=device) if in_a_plan else sb.device(device) as plan:
            peek.launch(counts, counts if alias_is_counts else other, seen, threads=150_000)
        if in_a_plan:
            plan.run()
        assert (counts[1], seen[0]) == (7, 7 * alias_is_counts)


@pytest.mark.parametrize("cells", [1, 4000])
def test_sums_of_64_bits_carry_and_wrap(device, cells):
    @sb.kernel
    def add(totals, values):
        i, j = sb.global_id()
        sb.atomic_add(totals, values[i, j] % len(totals), values[i, j])

    values = rng.integers(-(2**63), 2**63, (301, 500)) >> rng.integers(0, 64, (301, 500))
    totals, expected = np.full(cells, 5), np.full(cells, 5)
    np.add.at(expected, values % cells, values)
    add.launch(totals, values, threads=values.shape, device=device)
    assert np.array_equal(totals, expected)
    assert "atom.shared" in add.source(totals, values, threads=values.shape, form="ptx").replace(
        ".cta", ""
    ).replace(".relaxed", "")
