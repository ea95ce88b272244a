"""The order of one rank's work in a launch, which hides the agreement and the halos behind the interior."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from samebits.backends.protocol import Device, Geometry, Origin
from samebits.dist.array import DistributedArray
from samebits.dist.layout import overlap
from samebits.dist.team import Team
from samebits.dist.transfers import Transfer
from samebits.errors import Error

# MPI moves messages only when it is called, so a CPU does a large interior in bands, with a call after each.
_MOST_BANDS = 8
_BAND_THREADS = 1 << 17  # at least, for each worker

# Runs some rows of threads, given the launch's values and its origin.
Run = Callable[[list[Any], Origin], None]


class _Piece(NamedTuple):
    first_row: int
    run: Run


class _Order(NamedTuple):
    bands: list[_Piece]  # these read no halo that is on its way
    edges: list[_Piece]


class HaloSchedule:
    """`readers` are the arrays whose halos the kernel may read. Without `overlaps`, there is one piece."""

    def __init__(
        self,
        team: Team,
        device: Device,
        geometry: Geometry,
        own: range,
        readers: Sequence[DistributedArray],
        prepare: Callable[[range, Geometry], Run],
        *,
        overlaps: bool,
        is_watched: bool,
    ) -> None:
        self._team, self._device = team, device

        def piece(rows: range) -> _Piece:
            part = geometry._replace(threads=(len(rows), *geometry.threads[1:]))
            return _Piece(rows.start, prepare(rows, part))

        def pieces(*stretches: range) -> list[_Piece]:
            return list(map(piece, filter(None, stretches)))

        if is_watched:  # the ranks' handlers work together, so one without rows is called too
            self._when_fresh = self._when_stale = _Order([], [piece(own)])
            return

        workers = 1 if device.capabilities.interprets else device.capabilities.compute_units

        def bands(rows: range) -> list[_Piece]:
            most = len(rows) * math.prod(geometry.threads[1:]) // (_BAND_THREADS * workers)
            count = max(min(most, _MOST_BANDS), 1) if device.on_host else 1
            cuts = (rows.start + len(rows) * band // count for band in range(count + 1))
            return pieces(*itertools.starmap(range, itertools.pairwise(cuts)))

        interior = own
        for array in readers:
            below, above = array._layout.halos(team.rank)
            start = below.stop + array.halo if below else own.start
            interior = overlap(interior, range(start, above.start - array.halo if above else own.stop))
        self._when_fresh = _Order(bands(own), []) if overlaps else _Order([], pieces(own))
        if interior and overlaps:
            edges = pieces(range(own.start, interior.start), range(interior.stop, own.stop))
            self._when_stale = _Order(bands(interior), edges)
        else:
            self._when_stale = _Order([], pieces(own))

    def run(
        self, stale: Sequence[DistributedArray], values: list[Any], origin: Origin, *, may_start_early: bool
    ) -> tuple[bool, Error | None]:
        """Conclude the team's open agreement, and run. Gives whether the ranks confer, and the first fault.

        With `may_start_early`, all bands but the last two may run while other ranks have yet to agree.
        """
        team, faults = self._team, dict[int, Error]()
        bands, edges = self._when_stale if stale else self._when_fresh
        done = 0
        while may_start_early and done < len(bands) - 2 and not team.has_answer():
            _attempt(bands[done], values, origin, faults)
            done += 1
        confers = team.conclude()
        transfers: list[Transfer] = [array._start_refresh() for array in stale if array._is_stale]
        for band in bands[done:]:
            _attempt(band, values, origin, faults)
            for transfer in transfers:
                transfer.progress()
        for transfer in transfers:
            transfer.finish()
        if confers and bands:
            self._collect(bands[0], faults)
        for edge in edges:
            _attempt(edge, values, origin, faults)
            if confers:
                self._collect(edge, faults)
        return confers, faults[min(faults)] if faults else None

    def _collect(self, queued: _Piece, faults: dict[int, Error]) -> None:
        """A GPU raises a fault only when it is waited for, and does not say whose it is."""
        try:
            self._device.synchronize()
        except Error as error:
            faults[queued.first_row] = error


def _attempt(piece: _Piece, values: list[Any], origin: Origin, faults: dict[int, Error]) -> None:
    try:
        piece.run(values, origin)
    except Error as error:
        faults[piece.first_row] = error
