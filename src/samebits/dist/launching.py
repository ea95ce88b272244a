"""Launch a kernel on distributed arrays. What is worked out for one launch is kept for those like it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from samebits.backends.protocol import Accelerator, Device, Geometry, Memory, Origin
from samebits.dist import deposits, rules
from samebits.dist.array import DistributedArray, align, describe
from samebits.dist.layout import overlap
from samebits.dist.replicas import mention, mention_code
from samebits.dist.schedule import HaloSchedule, Run
from samebits.dist.share import HaloSpec, Share, share_of
from samebits.dist.team import DETAILS, refuse_recording
from samebits.errors import Error, LaunchError
from samebits.introspection.trees import MAX_NESTING, stored
from samebits.ir.nodes import Buffer, Program, Space
from samebits.runtime import copying, views
from samebits.runtime.arguments import Flattened
from samebits.runtime.dispatch import summaries
from samebits.runtime.dispatch.cache import CallCache
from samebits.runtime.dispatch.known import kernel_role
from samebits.runtime.dispatch.summaries import Role
from samebits.runtime.geometry import geometry_of, show
from samebits.runtime.kernel import Kernel
from samebits.runtime.launch import HANDLER, Launch, Whole, check, prepare, submit
from samebits.source import caller_span
from samebits.testing.races import copy_arguments

_ROLES = {
    Kernel: summaries.STATIC,
    DistributedArray: Role("{0}._layout, {0}._team, {0}._window._key", "{0}._window._value", is_object=True),
}
_warm_launches: CallCache[_RankLaunch] = CallCache(
    lambda kind, depth: _ROLES.get(kind) or kernel_role(kind, depth)
)


def launch(
    kernel: Kernel,
    bound: Sequence[Any],
    options: tuple[Any, ...],
    origin: Origin,
    private: tuple[str, ...] = (),
) -> None:
    """`options` are threads, groups, group size and device. `private` is as in `rules`."""
    key, values, _, objects = _warm_launches.summarize((kernel, *bound), options)
    is_plain = key is not None and HANDLER.get() is None
    if is_plain and (part := _warm_launches.get(key)) and part.is_current():
        part.run(objects, values, origin)
        return

    arrays: list[DistributedArray] = []
    local = _with_windows(bound, arrays)
    team = arrays[0]._team
    layouts = [array._layout for array in arrays]
    align(arrays)
    if layouts != [array._layout for array in arrays]:
        launch(kernel, bound, options, origin, private)
        return
    try:
        refuse_recording()
        part = _RankLaunch(kernel, local, arrays, options, origin, private, is_plain=is_plain)
    except Exception as error:
        team.agree("a launch", error)
        raise
    part.run(arrays, values if part.is_direct else part.leaves, origin)
    if part.is_direct:
        _warm_launches.put(key, part)


def _with_windows(values: Sequence[Any], arrays: list[DistributedArray], depth: int = 0) -> list[Any]:
    """The values with this rank's window for each distributed array, which is added to `arrays`."""
    local = list(values)
    for position, value in enumerate(local):
        if type(value) is DistributedArray:
            arrays.append(value)
            local[position] = value._window
        elif isinstance(value, tuple) and depth < MAX_NESTING:
            items = _with_windows(stored(value), arrays, depth + 1)
            is_users = hasattr(value, "__slots__") or hasattr(value, "__dict__")  # its operators must stay
            local[position] = tuple.__new__(type(value) if is_users else tuple, items)
    return local


def distributed_in(values: Sequence[Any]) -> list[DistributedArray]:
    arrays: list[DistributedArray] = []
    _with_windows(values, arrays)
    return arrays


@functools.lru_cache(maxsize=256)
def _checked_share(
    program: Program, reaches: tuple[tuple[Buffer, HaloSpec], ...], private: tuple[str, ...]
) -> tuple[Share, tuple[Buffer, ...]]:
    summed = rules.summed_buffers(program, dict(reaches), private)
    return share_of(program, dict(reaches)), tuple(summed)


class _RankLaunch:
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
        flat = Flattened(kernel._parameters.names, local)
        places = {array._window._place for array in arrays}
        device = team.placement.choose(
            options[3], {at: name for at, name in flat.places.items() if at in places}
        )
        windows = {id(array._window._view) for array in arrays}
        at_arrays = [at for at, leaf in enumerate(flat.leaves) if isinstance(leaf, np.ndarray)]
        for at, view in zip(at_arrays, flat.arrays, strict=True):
            if id(view) in windows:  # whose length differs from rank to rank
                flat.shapes[at] = (None, *flat.shapes[at][1:])
        compiled = kernel._compile(flat, geometry)
        self.is_current, program = compiled.captures.unchanged, compiled.program
        whole = Launch(program, tuple(flat.leaves), geometry, device, origin, kernel)
        given = dict(whole.arrays())
        spread = dict(
            zip(
                [b for b, view in zip(given, flat.arrays, strict=True) if id(view) in windows],
                arrays,
                strict=True,
            )
        )
        reaches = tuple((buffer, HaloSpec(array.halo, array.periodic)) for buffer, array in spread.items())
        share, summed = _checked_share(program, reaches, private)
        check(whole)
        kernel._warn_of_print(whole, device)

        effects, is_watched = whole.effects, HANDLER.get() is not None
        self._readers = [at for at, buffer in enumerate(spread) if buffer in share.halo_readers]
        self._writers = [at for at, buffer in enumerate(spread) if buffer in effects.written]
        self._only_overwrites = not any(b in effects.read for b in effects.written if b.space is Space.GLOBAL)
        self._may_fail = share.can_fault or is_watched or flat.has_foreign_gpu_arrays
        self._faults_follow_data = share.faults_follow_data
        self._has_run = False

        targets = [given[buffer] for buffer in summed]
        deposits.refuse_overlaps(dict(zip(summed, targets, strict=True)))
        must_merge = team.size > 1 or any(_is_on_another_gpu(target, device) for target in targets)
        self._deposits = deposits.Deposits(targets, device) if summed and must_merge else None
        leaves = [copying.to_host(leaf) if _is_on_another_gpu(leaf, device) else leaf for leaf in flat.leaves]
        is_in_place = all(map(operator.is_, leaves, flat.leaves)) and not whole.needs_staging
        self.is_direct = is_plain and is_in_place and not self._deposits
        self.leaves = [] if self.is_direct else flat.leaves  # one that is kept must keep no array
        self._device = device
        # What every rank has a copy of, and must have alike: positions among the arguments, and names.
        self._replicas = [
            (at, parameter.name)
            for at, parameter in enumerate(program.parameters)
            if team.size > 1 and parameter not in spread and parameter.name not in private
            if not isinstance(parameter, Buffer) or parameter in effects.read or parameter in effects.written
        ]
        # A runner is given only the address of an array on a GPU.
        self._remote = {
            at: (leaf.shape, leaf.strides, leaf.dtype)
            for at, leaf in enumerate(flat.leaves)
            if self.is_direct and isinstance(leaf, views.DeviceView)
        }
        count = 0 if 0 in geometry.threads else geometry.threads[0]
        numbers = [number for array in arrays for number in (len(array), array._first_row)]

        def prepare_rows(rows: range, part: Geometry) -> Run:
            extras = [*numbers, geometry.threads[0], rows.start]
            rank_launch = whole._replace(program=share.program, arguments=(*leaves, *extras), geometry=part)
            if self._deposits:
                rank_launch = self._deposits.redirect(rank_launch, summed)
            if is_watched and count:
                rank_launch = rank_launch._replace(whole=_whole_of(whole, spread))
            if not self.is_direct:
                return lambda *_: submit(rank_launch)
            runner = prepare(rank_launch)
            return lambda values, origin: runner(values + extras, origin)

        own = overlap(arrays[0]._layout.threads(team.rank), range(count))
        # In one piece, a lone rank's adds need no merging.
        overlaps = is_in_place and team.size > 1
        readers = [arrays[at] for at in self._readers]
        self._schedule = HaloSchedule(
            team, device, geometry, own, readers, prepare_rows, overlaps=overlaps, is_watched=is_watched
        )

        shapes = ", ".join(describe(spread.get(buffer, view)) for buffer, view in given.items())
        self._description = f"a launch of `{program.name}` with threads={show(geometry.threads)} on {shapes}"
        self._details = "" if team.size == 1 else mention_code(program)
        self._details += f"{DETAILS}it is {'' if is_watched else 'not '}being checked or verified"
        self._details += f"{DETAILS}the distributed arguments are {[buffer.name for buffer in spread]}"
        self._details += f"{DETAILS}the sums go to the arrays {self._deposits and self._deposits.sharing}"

    def _mention_replicas(self, values: list[Any]) -> str:
        text = ""
        for at, name in self._replicas:
            value = values[at]
            if at in self._remote:
                assert isinstance(self._device, Accelerator)
                value = views.view_at(value, *self._remote[at], Memory(self._device, value))
            text += mention(name, value, self._device)
        return text

    def run(self, arrays: Sequence[DistributedArray], values: list[Any], origin: Origin) -> None:
        team, serials = self._team, [array._serial for array in arrays]
        intent = f"{self._description} (distributed arrays {serials}){self._details}"
        failure = None
        if self._replicas:
            try:
                intent += self._mention_replicas(values)
            except Error as error:
                failure = error
        team.propose(intent, failure, confer=self._may_fail)
        # Should the ranks disagree after all, nothing is lost that this launch would not have replaced.
        is_harmless = self._has_run and self._only_overwrites and len(set(serials)) == len(serials)
        stale = [arrays[at] for at in self._readers if arrays[at]._is_stale]
        confers, fault = self._schedule.run(stale, values, origin, may_start_early=is_harmless)
        for at in self._writers:
            arrays[at]._is_stale = True
        if self._deposits:
            self._deposits.merge(team)
        if confers:
            team.agree("the end of a launch", fault)
        elif fault:
            raise fault
        self._has_run, self._may_fail = True, self._faults_follow_data


def _whole_of(launch: Launch, spread: Mapping[Any, DistributedArray]) -> Whole:
    """`launch` has this rank's windows for the arrays in `spread`."""
    launch = launch._replace(program=_with_bounds(launch.program))

    def outline_of(parameter: Any, leaf: Any) -> Any:
        array = spread.get(parameter)
        return (
            leaf if array is None else views.as_parts(np.broadcast_to(np.zeros((), array.dtype), array.shape))
        )

    def gather() -> Launch:
        wholes = {array: views.as_parts(array.numpy()) for array in dict.fromkeys(spread.values())}
        pairs = zip(launch.program.parameters, launch.arguments, strict=True)
        return launch._replace(
            arguments=copy_arguments([wholes[spread[p]] if p in spread else leaf for p, leaf in pairs])
        )

    outlines = tuple(map(outline_of, launch.program.parameters, launch.arguments))
    return Whole(launch._replace(arguments=outlines), gather)


@functools.lru_cache(maxsize=256)
def _with_bounds(program: Program) -> Program:
    return replace(program, bounds="raise") if program.bounds == "unchecked" else program


def _geometry_of(threads: Any, groups: Any, group_size: Any) -> Geometry:
    if groups is not None:
        why = "a launch on distributed arrays takes no `groups=`"
        raise LaunchError(why, caller_span(), "for one thread per element of x, pass threads=x.shape")
    return geometry_of(threads, None, group_size)


def _is_on_another_gpu(leaf: Any, device: Device) -> bool:
    return isinstance(leaf, views.DeviceView) and leaf.memory.device is not device
