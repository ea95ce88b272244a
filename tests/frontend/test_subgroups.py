"""What is the same across a subgroup, and so may steer its collectives."""

import numpy as np
import pytest

import samebits as sb


@sb.kernel
def row_sums(values, starts, out):
    row, lane = sb.global_id() // 32, sb.lane_id()
    if row < len(out):
        total = 0
        for first in range(starts[row], starts[row + 1], 32):
            total += sb.subgroup_reduce(values[first + lane] if first + lane < starts[row + 1] else 0)
        if lane == 0:
            out[row] = total


def test_a_subgroup_for_each_row(device):
    starts = np.cumsum([0, 5, 0, 100, 33, 64, 1, 70])
    values, out = np.arange(starts[-1]), np.zeros(7, int)
    row_sums.launch(values, starts, out, groups=3, group_size=96, device=device)
    assert out.tolist() == [part.sum() for part in np.split(values, starts[1:-1])]


def test_subgroups_of_a_group_of_any_shape(device):
    @sb.kernel
    def number(out):
        which = sb.subgroup_id()
        out[sb.global_id()] = which + 100 * (sb.subgroup_reduce(1) if which % 2 == 0 else 0)

    @sb.kernel
    def only_number(out):
        out[sb.global_id()] = sb.subgroup_id()

    expected = np.tile(np.arange(80).reshape(4, 20) // 32, (2, 1))
    out = np.zeros((8, 20), int)
    only_number.launch(out, threads=out.shape, group_size=(4, 20), device=device)
    assert np.array_equal(out, expected)
    number.launch(out, threads=out.shape, group_size=(4, 20), device=device)
    assert np.array_equal(out, np.choose(expected, [3200, 1, 1602]))


@sb.func
def condition(which: sb.Const):
    t, i, lane = sb.local_id(-1), sb.global_id(-1), sb.lane_id()
    return (
        t // 32 == 0,
        t < 32,
        t >= 32,
        t <= 31,
        t >> 5 == 1,
        t - lane == 32,
        sb.i32(t) & ~31 == 0,
        i // 32 % 2 == 0,
        i % 64 < 32,
        (sb.group_id(-1) * sb.group_size(-1) + t) // 64 == 1,
        sb.global_id(0) == 1,
        t // 16 == 0,
        t <= 32,
        t > 32,
        (t + 1) // 32 == 0,
        t // -32 == 0,
        (t + 32 * lane) // 32 == 0,
        t % 48 < 32,
        t & 48 == 0,
    )[which]


@sb.kernel
def steered(out, which: sb.Const):
    if condition(which):
        out[sb.global_id()] = sb.subgroup_reduce(1)


@sb.kernel
def probe(holds, which: sb.Const):
    votes = sb.subgroup_ballot(condition(which))
    holds[sb.global_id()] = votes == 0 or votes == sb.subgroup_ballot(True)


@pytest.mark.parametrize(
    ("group_size", "accepted"),
    [((64,), range(10)), ((48,), range(7)), ((2, 64), range(11)), ((4, 48), ())],
)
def test_a_condition_is_accepted_only_if_subgroups_agree_on_it(group_size, accepted):
    options = {"groups": (2,) * len(group_size), "group_size": group_size, "device": "reference"}
    out = np.zeros([2 * size for size in group_size], int)
    for which in range(19):
        if which in accepted:
            steered.launch(out, which, **options)
            probe.launch(out, which, **options)
            assert out.all(), which
        else:
            with pytest.raises(sb.CompileError, match="every thread of a subgroup"):
                steered.launch(out, which, **options)
