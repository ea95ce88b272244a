"""Launch a kernel on distributed arrays: agree, send stale halos, do the interior, and then the edges."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits import settings
from samebits.backends.protocol import ENTERED, Geometry, Origin, Runner
from samebits.dist import rules
from samebits.dist.array import DistributedArray, align, describe
from samebits.dist.deposits import Deposits, depositing
from samebits.dist.layout import overlap
from samebits.dist.share import Reach, Share, share_of
from samebits.dist.team import DETAILS
from samebits.dist.transfers import Transfer
from samebits.errors import Error, LaunchError
from samebits.ir.nodes import Buffer, Program
from samebits.runtime import copying, views
from samebits.runtime.arguments import Flattened, summarize
from samebits.runtime.distributed import MAX_NESTING
from samebits.runtime.geometry import geometry_of, show
from samebits.runtime.kernel import Kernel, size_key
from samebits.runtime.launch import HANDLER, Launch, check, prepare, submit
from samebits.source import caller_span

_MOST_ROUTES = 1024
_workers, _cpu_target = settings.WORKERS.peek, settings.CPU_TARGET.peek
_routes: dict[tuple[Any, ...], _Route] = {}


def launch(
    kernel: Kernel,
    bound: Sequence[Any],
    options: tuple[Any, ...],
    origin: Origin,
    private: tuple[str, ...] = (),
) -> None:
    """`options` are threads, groups, group size and device. `private` is as in `rules`."""
    arrays: list[DistributedArray] = []
    key = [kernel, *map(size_key, options[:3]), options[3], ENTERED.get(), _workers(), _cpu_target()]
    local = _with_windows(bound, arrays, key)
    team = arrays[0]._team
    values: list[Any] = []
    route = None
    if is_plain := summarize(local, key, values) and HANDLER.get() is None:
        try:
            route = _routes.get(tuple(key))
        except TypeError:  # a size or device that cannot be hashed, which is refused below
            is_plain = False
    if route is not None and route.is_current():
        team.agree(route.intent(arrays))
        route.run(arrays, values, origin)
        return

    layouts = [array._layout for array in arrays]
    align(arrays)
    if layouts != [array._layout for array in arrays]:
        launch(kernel, bound, options, origin, private)
        return
    with team.together(f"a launch of `{kernel.definition.name}`") as intent:
        route = _Route(kernel, local, arrays, options, origin, private, is_plain=is_plain)
        intent.text = route.intent(arrays)
    route.run(arrays, values, origin)
    if route.is_direct:
        if len(_routes) >= _MOST_ROUTES:
            _routes.clear()
        _routes[tuple(key)] = route


def _with_windows(
    values: Sequence[Any], arrays: list[DistributedArray], key: list[Any], depth: int = 0
) -> list[Any]:
    """The values with this rank's window for each distributed array, which is added to `arrays` and `key`."""
    local = list(values)
    for position, value in enumerate(local):
        if type(value) is DistributedArray:
            arrays.append(value)
            key += value._layout, value._team
            local[position] = value._window
        elif isinstance(value, tuple) and depth < MAX_NESTING:
            items = _with_windows(value, arrays, key, depth + 1)
            local[position] = tuple.__new__(type(value) if hasattr(value, "_fields") else tuple, items)
        else:
            key.append(None)
    return local


def distributed_in(values: Sequence[Any]) -> list[DistributedArray]:
    arrays: list[DistributedArray] = []
    _with_windows(values, arrays, [])
    return arrays


@functools.lru_cache(maxsize=256)
def _checked_share(
    program: Program, reaches: tuple[tuple[Buffer, Reach], ...], private: tuple[str, ...]
) -> tuple[Share, tuple[Buffer, ...]]:
    summed = rules.summed_buffers(program, dict(reaches), private)
    return share_of(program, dict(reaches)), tuple(summed)


class _Piece(NamedTuple):
    """Some consecutive rows of threads."""

    rows: range
    geometry: Geometry
    runner: Runner | None  # None if the launch must be submitted


class _Route:
    """One rank's part in a launch. If it `is_direct`, it serves all launches that are laid out alike."""

    def __init__(
        self,
        kernel: Kernel,
        local: Sequence[Any],
        arrays: Sequence[DistributedArray],
        options: tuple[Any, ...],
        origin: Origin,
        private: tuple[str, ...],
        *,
        is_plain: bool,
    ) -> None:
        team = self._team = arrays[0]._team
        geometry = _geometry_of(*options[:3])
        flat = Flattened(kernel.parameters.names, local)
        positions = _positions_of(arrays, flat.leaves)
        places = {array._window._place: array for array in arrays}
        held = {place: name for place, name in flat.places.items() if place in places}
        device = self._device = team.placement.choose(options[3], held)
        compiled = kernel.compile(flat.signature, geometry)
        self.is_current, program = compiled.captures.unchanged, compiled.program
        whole = Launch(program, tuple(flat.leaves), geometry, device, origin, kernel)
        buffers: list[Any] = [program.parameters[position] for position in positions]
        reaches = tuple(
            (buffer, Reach(a.halo, a.periodic)) for buffer, a in zip(buffers, arrays, strict=True)
        )
        share, summed = _checked_share(program, reaches, private)
        check(whole)
        kernel.warn_of_print(whole, device)
        self._readers = [at for at, buffer in enumerate(buffers) if buffer in share.halo_readers]
        self._writers = [at for at, buffer in enumerate(buffers) if buffer in whole.effects.written]
        is_watched = HANDLER.get() is not None
        self._must_confer = share.can_fault or is_watched or flat.has_foreign_gpu_arrays

        self._numbers = [n for array in arrays for n in (len(array), array._first_row)] + [
            geometry.threads[0]
        ]
        targets = [flat.leaves[program.parameters.index(buffer)] for buffer in summed]
        is_elsewhere = any(views.accelerator_of(target) not in (None, device) for target in targets)
        self._deposits = Deposits(targets, device) if summed and (team.size > 1 or is_elsewhere) else None
        leaves = [_reachable(leaf, device) for leaf in flat.leaves]
        self._launch: Launch | None = whole._replace(
            program=depositing(share.program, summed) if self._deposits else share.program,
            arguments=(*leaves, *self._numbers, 0, *(self._deposits.takers if self._deposits else ())),
        )
        self._first_at = len(leaves) + len(self._numbers)
        is_in_place = (
            all(a is b for a, b in zip(leaves, flat.leaves, strict=True)) and not whole.needs_staging
        )
        self.is_direct = is_plain and is_in_place and not self._deposits
        # One launch for all rows: a lone rank's adds then need no merging, and the checker sees every race.
        self._cut(arrays, geometry, overlaps=is_in_place and not is_watched and team.size > 1)

        shapes = [
            describe(arrays[positions.index(at)] if at in positions else leaf)
            for at, leaf in enumerate(flat.leaves)
            if isinstance(leaf, np.ndarray)
        ]
        self._description = (
            f"a launch of `{program.name}` with threads={show(geometry.threads)} on {', '.join(shapes)}"
        )
        uses = self._readers, self._writers, self._must_confer, self._deposits and self._deposits.sharing
        self._details = f"{DETAILS}{uses}"
        if self.is_direct:
            self._launch = None  # or a route would keep its first arrays alive

    def intent(self, arrays: Sequence[DistributedArray]) -> str:
        return (
            f"{self._description} (distributed arrays {[array._serial for array in arrays]}){self._details}"
        )

    def _cut(self, arrays: Sequence[DistributedArray], geometry: Geometry, *, overlaps: bool) -> None:
        """The interior is the threads that read no halo."""
        rank, count = self._team.rank, geometry.threads[0] if 0 not in geometry.threads else 0
        own = interior = overlap(arrays[0]._layout.threads(rank), range(count))
        for array in (arrays[at] for at in self._readers):
            below, above = array._layout.halos(rank)
            start = below.stop + array.halo if below else own.start
            interior = overlap(interior, range(start, above.start - array.halo if above else own.stop))
        self._all = self._pieces(geometry, own)
        self._interior, self._edges = [], self._all
        if interior and overlaps:
            self._interior = self._pieces(geometry, interior)
            self._edges = self._pieces(
                geometry, range(own.start, interior.start), range(interior.stop, own.stop)
            )

    def _pieces(self, geometry: Geometry, *stretches: range) -> list[_Piece]:
        pieces = []
        for rows in filter(None, stretches):
            part = geometry._replace(threads=(len(rows), *geometry.threads[1:]))
            pieces.append(
                _Piece(rows, part, prepare(self._launch_of(rows, part)) if self.is_direct else None)
            )
        return pieces

    def _launch_of(self, rows: range, geometry: Geometry) -> Launch:
        assert self._launch
        arguments = list(self._launch.arguments)
        arguments[self._first_at] = rows.start
        return self._launch._replace(arguments=tuple(arguments), geometry=geometry)

    def run(self, arrays: Sequence[DistributedArray], values: list[Any], origin: Origin) -> None:
        faults: dict[int, Exception] = {}  # by the first row of the piece
        values += self._numbers
        transfers = [arrays[at]._start_refresh() for at in self._readers if arrays[at]._is_stale]
        if transfers:
            self._run_pieces(self._interior, values, origin, faults, transfers)
        self._run_pieces(self._edges if transfers else self._all, values, origin, faults, ())
        for at in self._writers:
            arrays[at]._is_stale = True
        if self._deposits:
            self._deposits.merge(self._team)
        first = faults[min(faults)] if faults else None
        if self._must_confer:
            self._team.agree("the end of a launch", first)
        elif first:
            raise first

    def _run_pieces(
        self,
        pieces: Sequence[_Piece],
        values: list[Any],
        origin: Origin,
        faults: dict[int, Exception],
        transfers: Sequence[Transfer],
    ) -> None:
        """Finish the transfers while a GPU works, and then collect its fault."""
        for rows, geometry, runner in pieces:
            try:
                if runner:
                    runner([*values, rows.start], origin)
                else:
                    submit(self._launch_of(rows, geometry))
            except Error as error:
                faults[rows.start] = error
        for transfer in transfers:
            transfer.finish()
        if pieces and not self._device.on_host and self._must_confer:
            try:
                self._device.synchronize()
            except Error as error:
                faults[pieces[0].rows.start] = error


def _geometry_of(threads: Any, groups: Any, group_size: Any) -> Geometry:
    if groups is not None:
        why = "a launch on distributed arrays takes no `groups=`"
        raise LaunchError(why, caller_span(), "for one thread per element of x, pass threads=x.shape")
    return geometry_of(threads, None, group_size)


def _positions_of(arrays: Sequence[DistributedArray], leaves: Sequence[Any]) -> list[int]:
    windows = {id(array._window._view) for array in arrays}
    return [position for position, leaf in enumerate(leaves) if id(leaf) in windows]


def _reachable(leaf: Any, device: Any) -> Any:
    """A replicated array may lie on another GPU than this rank's."""
    is_elsewhere = isinstance(leaf, views.DeviceView) and leaf.memory.device is not device
    return copying.to_host(leaf) if is_elsewhere else leaf
