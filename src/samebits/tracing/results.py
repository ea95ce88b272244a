"""How each traced value that outlives the call gets a real one: from the tape, or as a view of another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise
from typing import Any, NamedTuple

from samebits.runtime import copying, views
from samebits.runtime.views import View
from samebits.tape.ir import symbolic
from samebits.tape.ir.nodes import Node
from samebits.tracing.aliases import Cluster
from samebits.tracing.core import storage
from samebits.tracing.core.refusals import UnknownValueError
from samebits.tracing.core.state import current
from samebits.tracing.core.storage import Storage, ViewStep, Windowed
from samebits.tracing.core.tracer import ARRAY, WEAK, Tracer, ValueKind, lift


class Output(NamedTuple):
    """A result of the tape. One that `is_number` is a Python number, wherever the arrays are."""

    position: int
    kind: ValueKind
    is_number: bool = False


class Shared(NamedTuple):
    """The input at this position, or else an output; or a view of it, or of the cover of its `cluster`.

    `scalars` has the position of the output for each node that its path depends on.
    """

    position: int
    path: tuple[ViewStep, ...]
    is_output: bool = False
    cluster: Cluster | None = None
    scalars: Mapping[Node, int] = {}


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
        if not self._may_wait and not symbolic.is_static(node.shape):
            why = "a recorded call cannot give an array whose length depends on the data"
            error = UnknownValueError(
                why, node.span, "store it into a longer array, and return its length too"
            )
            raise error.blaming(current().culprits_of(next(symbolic.nodes_in(node.shape))))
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
            return Shared(wholes[tracer.storage], tracer.path, True, None, self._scalars(tracer))
        if tracer.kind is ARRAY and tracer.storage in self._homes:
            if self._may_wait or storage.is_static(tracer.path):
                home, cluster = self._homes[tracer.storage], self._covers.get(tracer.storage)
                return Shared(home, tracer.path, False, cluster, self._scalars(tracer))
        return Output(self._output(tracer.node), tracer.kind, is_kept and tracer.kind is WEAK)

    def _scalars(self, tracer: Tracer) -> dict[Node, int]:
        return {node: self._output(node) for node in dict.fromkeys(storage.nodes_along(tracer.path))}

    def _seen_twice(self, tracers: list[Tracer]) -> list[Storage]:
        """The new arrays of which two views overlap, so that a later store through one shows in the other."""
        groups: dict[Storage, list[Tracer]] = {}
        for tracer in tracers:
            if tracer.kind is ARRAY and tracer.storage not in self._homes and id(tracer) not in self._given:
                groups.setdefault(tracer.storage, []).append(tracer)
        return [
            each for each, group in groups.items() if len(group) > 1 and _overlap(each, group, self._may_wait)
        ]


def _overlap(whole: Storage, tracers: list[Tracer], if_unknown: bool) -> bool:
    steps = [step for tracer in tracers for step in tracer.path]
    if not (storage.is_static(steps) and symbolic.is_static(whole.node.shape)):
        return if_unknown and all(type(step) is Windowed for step in steps)
    try:
        memory = storage.phantom(whole.node.shape, None, whole.node.type)
        parts = [storage.followed(memory, tracer.path) for tracer in tracers]
    except ValueError:  # NumPy's array would not be in C order, and this reshape needs that order
        return False
    parts.sort(key=views.byte_range)
    ranges = list(map(views.byte_range, parts))
    if all(earlier[1] <= later[0] for earlier, later in pairwise(ranges)):
        return False
    return any(views.overlap(*pair) for pair in combinations(parts, 2))


def view_along(view: View, slot: Shared, results: Sequence[View]) -> View:
    values = {node: int(copying.to_host(results[at])) for node, at in slot.scalars.items()}

    def known(number: int) -> int:
        return symbolic.substituted(number, values.__getitem__)

    step: Any
    for step in slot.path:
        if values and hasattr(step, "shape"):
            step = step._replace(shape=tuple(map(known, step.shape)))
        if values and type(step) is Windowed:
            moved = {axis: values[node] for axis, node in (step.offsets or {}).items()}
            axes = (
                axis._replace(start=known(axis.start) + moved.get(at, 0), step=known(axis.step))
                for at, axis in enumerate(step.window)
            )
            step = Windowed(tuple(axes), step.shape)
        view = storage.followed(view, (step,))
    return view
