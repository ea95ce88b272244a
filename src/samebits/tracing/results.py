"""How each traced value that outlives the call gets a real one: from the tape, or as a view of another."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np

from samebits.runtime import copying, views
from samebits.runtime.views import View
from samebits.tape.ir.nodes import Node
from samebits.tracing.aliases import Cluster
from samebits.tracing.core import storage
from samebits.tracing.core.storage import Storage, ViewStep, Windowed
from samebits.tracing.core.tracer import ARRAY, WEAK, Tracer, ValueKind, lift


class Output(NamedTuple):
    """A result of the tape. One that `is_number` is a Python number, wherever the arrays are."""

    position: int
    kind: ValueKind
    is_number: bool = False


class Shared(NamedTuple):
    """The input at this position, or else an output; or a view of it, or of the cover of its `cluster`.

    In its path, an offset is the position of the output that has it.
    """

    position: int
    path: tuple[ViewStep, ...]
    is_output: bool = False
    cluster: Cluster | None = None


Slot = Output | Shared


class Results:
    """With `may_wait`, the call may wait for the device to say where a view lies."""

    def __init__(self, inputs: Sequence[Tracer], covers: dict[Storage, Cluster], may_wait: bool) -> None:
        self.outputs: list[Node] = []
        self._may_wait = may_wait
        self._given = {id(tracer): at for at, tracer in enumerate(inputs) if tracer.kind is ARRAY}
        self._homes = {inputs[at].storage: at for at in self._given.values()}
        self._covers = covers

    def _output(self, node: Node) -> int:
        self.outputs.append(node)
        return len(self.outputs) - 1

    def slots(self, values: Sequence[Any], kept: int) -> list[Slot]:
        """The first `kept` are stored or printed, and the others are returned."""
        tracers = [lift(value) for value in values]
        for tracer in tracers:
            tracer.require_alive()
        wholes = {each: self._output(each.node) for each in self._seen_twice(tracers)}
        return [self._slot(tracer, wholes, position < kept) for position, tracer in enumerate(tracers)]

    def _slot(self, tracer: Tracer, wholes: dict[Storage, int], is_kept: bool) -> Slot:
        if tracer.kind is ARRAY and id(tracer) in self._given:
            return Shared(self._given[id(tracer)], ())
        if tracer.storage in wholes:
            return Shared(wholes[tracer.storage], tracer.path, is_output=True)
        if tracer.kind is ARRAY and tracer.storage in self._homes:
            if self._may_wait or storage.is_static(tracer.path):
                path = tuple(map(self._placed, tracer.path))
                return Shared(self._homes[tracer.storage], path, cluster=self._covers.get(tracer.storage))
        return Output(self._output(tracer.node), tracer.kind, is_kept and tracer.kind is WEAK)

    def _placed(self, step: Any) -> Any:
        if type(step) is not Windowed or not step.offsets:
            return step
        positions: Any = {axis: self._output(node) for axis, node in step.offsets.items()}
        return step._replace(offsets=positions)

    def _seen_twice(self, tracers: list[Tracer]) -> list[Storage]:
        """The new arrays of which two views overlap, so that a later store through one shows in the other."""
        groups: dict[Storage, list[Tracer]] = {}
        for tracer in tracers:
            if tracer.kind is ARRAY and tracer.storage not in self._homes and id(tracer) not in self._given:
                groups.setdefault(tracer.storage, []).append(tracer)
        return [each for each, group in groups.items() if len(group) > 1 and _overlap(each, group)]


def _overlap(whole: Storage, tracers: list[Tracer]) -> bool:
    if not all(storage.is_static(tracer.path) for tracer in tracers):
        return False
    try:
        parts = [storage.followed(storage.phantom(whole.node.shape, None), tracer.path) for tracer in tracers]
    except ValueError:  # NumPy's array would not be in C order, and this reshape needs that order
        return False
    parts.sort(key=views.byte_range)
    ranges = list(map(views.byte_range, parts))
    if all(earlier[1] <= later[0] for earlier, later in pairwise(ranges)):
        return False
    return any(views.overlap(*pair) for pair in combinations(parts, 2))


def view_along(view: View, path: Sequence[ViewStep], results: Sequence[View]) -> View:
    for step in path:
        if type(step) is Windowed and step.offsets:
            moved: Any = step.offsets
            window = [
                axis._replace(start=axis.start + int(np.asarray(copying.to_host(results[moved[at]]))))
                if at in moved
                else axis
                for at, axis in enumerate(step.window)
            ]
            step = Windowed(tuple(window), step.shape)
        view = storage.followed(view, (step,))
    return view
