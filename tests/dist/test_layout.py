"""The arithmetic of splitting, against plain lists."""

import itertools

import numpy as np
import pytest

from samebits.dist.layout import even_cuts, layout_of, traffic_of
from samebits.dist.placement import RankPlacement, Seat, seat
from samebits.dist.tree import blocks_of
from samebits.ops.fold.kernels.folds import fold_of


@pytest.mark.parametrize("periodic", [False, True])
def test_an_exchange_brings_every_row_that_a_thread_may_read(periodic):
    for rows, extra, ranks, halo in itertools.product(
        (0, 1, 2, 7, 20), (0, 1, 30), (1, 2, 5, 9), (0, 1, 3, 25)
    ):
        layout = layout_of(rows, even_cuts(rows + extra, ranks), halo, periodic)
        assert [row for rank in range(ranks) for row in layout.owned(rank)] == list(range(rows))
        traffic = [traffic_of(layout, None, rank) for rank in range(ranks)]
        for rank in range(ranks):
            held = {row: row for row in layout.owned(rank)}
            for peer in range(ranks):
                sent = [parcel.rows for parcel in traffic[peer].sends if parcel.peer == rank]
                received = [parcel.rows for parcel in traffic[rank].receives if parcel.peer == peer]
                for there, here in zip(sent, received, strict=True):
                    assert set(there) <= set(layout.owned(peer))
                    held.update(zip(here, there, strict=True))
            assert held == {row: row % rows for row in layout.window(rank)}
            assert len(held) <= len(layout.owned(rank)) + 2 * halo
            for thread, row in itertools.product(layout.threads(rank)[:60], range(rows)):
                for copy in (row - rows, row, row + rows) if periodic else (row,):
                    assert copy in held or abs(copy - thread) > halo or copy >= rows + halo


def test_a_rank_has_at_most_two_blocks_a_level():
    fold, length = fold_of("sum", np.dtype(np.float32)), 1_000_003
    for start, stop in itertools.pairwise(even_cuts(length, 37)):
        blocks = blocks_of(fold, range(start, stop), length)
        assert len(blocks) <= 2 * (stop - start).bit_length()
        assert all(len(block).bit_count() == 1 and block.start % len(block) == 0 for block in blocks)
        assert [start, *(min(block.stop, length) for block in blocks)] == [*(b.start for b in blocks), stop]


def test_ranks_share_out_only_the_cores_that_they_have_in_common(monkeypatch):
    monkeypatch.setattr("samebits.backends.cpu.device.available_cores", lambda: 12)
    monkeypatch.setattr("samebits.runtime.devices._opened", {})
    all_cores = frozenset(range(12))
    seats = [Seat("a", all_cores)] * 3 + [Seat("b", all_cores), Seat("b", frozenset(range(12, 24)))]
    assert [RankPlacement(seats, rank).choose("cpu", {}).workers for rank in range(5)] == [4, 4, 4, 12, 12]


def test_ranks_share_the_quota_of_their_control_group(tmp_path, monkeypatch):
    for group, text in (("", "max 100000"), ("job", "600000 100000"), ("job/a", "max 1"), ("alone", "4 1")):
        (tmp_path / group).mkdir(exist_ok=True)
        (tmp_path / group / "cpu.max").write_text(text)
    monkeypatch.setattr("samebits.system.limits._QUOTA_FILES", ([tmp_path / "cpu.max"],))
    monkeypatch.setattr("samebits.system.limits._GROUPS_FILE", tmp_path / "groups")
    monkeypatch.setattr("samebits.system.allowed_cores", lambda: frozenset(range(64)))

    def as_a_rank_in(group, act):
        (tmp_path / "groups").write_text(f"0::/{group}\n")
        monkeypatch.setattr("samebits.runtime.devices._opened", {})
        return act()

    groups = ["job/a", "job/a", "job", "alone"]
    seats = [as_a_rank_in(group, seat) for group in groups]
    workers = [
        as_a_rank_in(group, lambda rank=rank: RankPlacement(seats, rank).choose("cpu", {}).workers)
        for rank, group in enumerate(groups)
    ]
    assert workers == [2, 2, 2, 4]
