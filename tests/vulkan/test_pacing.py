"""Long launches run in short pieces. The clock here is simulated."""

import itertools
import math
import random
from types import SimpleNamespace

import numpy as np
import pytest

import samebits as sb
from samebits.backends.gpu import pacing
from samebits.backends.vulkan.commands import Commands


def test_pieces_cover_their_blocks_once_and_keep_to_the_limits():
    rng = random.Random(0)
    for _ in range(300):
        grid, largest = (tuple(rng.randint(1, 6) for _ in range(3)) for _ in range(2))
        first = rng.randrange(math.prod(grid))
        count, most = rng.randint(1, math.prod(grid) - first), rng.randint(1, 80)
        blocks = []
        for part, start in pacing.pieces_of(grid, first, count, largest, most):
            assert math.prod(part) <= most and all(np.less_equal(part, largest))
            for offset in itertools.product(*map(range, part)):
                blocks.append(np.ravel_multi_index(np.add(start, offset), grid, order="F"))
        assert sorted(blocks) == list(range(first, first + count))


@pytest.mark.parametrize("seconds_of", [lambda block: 1e-3, lambda block: 1e-7 * block, lambda block: 1e-9])
def test_pieces_are_short_and_few(monkeypatch, seconds_of):
    pieces = []
    monkeypatch.setattr(pacing, "time", SimpleNamespace(perf_counter=lambda: sum(pieces)))

    def run(first, count):
        pieces.append(sum(map(seconds_of, range(first, first + count))))

    total = pacing.run_timed((100, 100, 2), 8, run)
    assert total == pytest.approx(sum(map(seconds_of, range(20_000))))
    assert max(pieces) < 3 * pacing.PIECE_SECONDS and len(pieces) < 25 + 1.5 * total / pacing.PIECE_SECONDS


@sb.kernel
def mix(x, turns):
    i, j = sb.global_id()
    for _ in range(turns):
        x[i, j] = x[i, j] * 3 + i - j


def test_a_launch_is_split_until_it_is_known_to_be_short(vulkan, monkeypatch):
    dispatches, dispatch = [], Commands.dispatch
    monkeypatch.setattr(Commands, "dispatch", lambda *args: dispatches.append(args) or dispatch(*args))
    monkeypatch.setattr(Commands, "stalls", property(lambda _: stalls, lambda *_: None), raising=False)
    clock, tick, stalls = itertools.count(), 1e-6, 0
    monkeypatch.setattr(pacing, "time", SimpleNamespace(perf_counter=lambda: tick * next(clock)))
    shape = (sb.device(vulkan).capabilities.saturating_threads // 8, 300)
    x, expected = sb.zeros(shape, sb.i32, device=vulkan), np.zeros(shape, np.int32)

    def is_split(turns):
        dispatches.clear()
        mix.launch(x, turns, threads=shape)
        for _ in range(turns):
            expected[:] = expected * 3 + np.subtract(*np.indices(shape, np.int32))
        return len(dispatches) > 1

    assert [is_split(turns) for turns in (2, 2, 3, 9, 2, 9)] == [True, False, False, True, False, False]
    stalls, tick = 1, 1.0  # something was slow, and it is this
    assert [is_split(2), is_split(2)] == [True, True]
    assert np.array_equal(x.numpy(), expected)
