"""Horizontal fusion: gather tasks with the same threads into one kernel, where that saves work.

    a[i] = exp(x[i])  |  b[i] = a[i] * x[i]    ->    t = exp(x[i]); a[i] = t; b[i] = t * x[i]

A primitive that takes a writer is joined in the same way, by the tasks that load its result.
It needs the tasks in program order, and moves none past one that it depends on.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

from samebits.precedents import chosen, current
from samebits.tape.fusion import regions
from samebits.tape.fusion.materialization import (
    Materialization,
    bytes_of,
    is_alias,
    signature,
)
from samebits.tape.fusion.options import kind_of
from samebits.tape.fusion.tasks import Task, TaskKind, results_of
from samebits.tape.fusion.terms import Index, Term, TermKind, index_of, parts_of
from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import LEAVES, Node, Shape, Tape

_LOOK_BACK = 12  # groups
_MOST_ALIKE = 8  # tasks of one group from one place in the source
_ELEMENTWISE = TaskKind.COMPUTE, TaskKind.UPDATE
_FEW_THREADS = 4096  # with which a launch costs more than its work


@dataclass(eq=False, slots=True)
class Group:
    """One launch. `forwarded` gives the values of loads of what the same thread has just computed."""

    tasks: list[Task]
    domain: Shape
    row_axes: int = 0  # the domain's last ones, along which threads reduce together
    forwarded: dict[Term, Term] = field(default_factory=dict)
    work: dict[Term | Node, int] = field(default_factory=dict)
    signatures: Counter[Hashable] = field(default_factory=Counter)

    def loads(self) -> list[Term]:
        return [load for task in self.tasks for load in task.loads if load not in self.forwarded]


def group_tasks(
    tape: Tape, tasks: Sequence[Task], materialization: Materialization, replaces: Mapping[Node, Node]
) -> list[Group]:
    """`replaces` gives, for an output, the input whose memory it is to take."""
    writers = _writers(tape, tasks, materialization)
    grouping = _Grouping(materialization, results_of(tape), replaces, writers)
    for task in _put_off(tasks, set(filter(materialization.has_tiled_writer, writers)), replaces):
        grouping.add(task, joins=materialization.options.fused)
    return grouping.groups


def overwritten_by(task: Task, replaces: Mapping[Node, Node]) -> Node | None:
    """The node whose memory the task would best store into."""
    return task.wholly[0] if task.kind is TaskKind.UPDATE else replaces.get(task.node)


def _put_off(tasks: Sequence[Task], results: set[Node], replaces: Mapping[Node, Node]) -> Iterator[Task]:
    """The primitives with these results wait for what their writers may need, such as `u` in `a @ b + u`."""
    held = None
    for task in tasks:
        if held:
            is_pure = task.kind in (TaskKind.COMPUTE, TaskKind.REDUCE) and task.node not in replaces
            if not is_pure or any(load.data is held.node for load in task.loads):
                yield held
                held = None
        if task.node in results:
            held = task
        else:
            yield task
    if held:
        yield held


def _writers(tape: Tape, tasks: Sequence[Task], materialization: Materialization) -> dict[Node, list[Task]]:
    """For each primitive's result that can go to a writer, the tasks that load it.

    They go in together or not at all, since only then can the result stay out of memory.
    """
    results = [task.node for task in tasks if task.kind is TaskKind.PRIMITIVE and task.roots]
    loaders: dict[Node, list[Task]] = defaultdict(list)
    for task in tasks if results else ():
        for node in set(task.needed):
            loaders[node].append(task)

    def suit(result: Node, own: list[Task]) -> bool:
        end = materialization.ends[result.operands[0]].written
        if not end or result in tape.outputs or any(task.kind not in _ELEMENTWISE for task in own):
            return False
        work = {term: work for task in own for term, work in task.work.items() if isinstance(term, Term)}
        loads = [load for task in own for load in task.loads]
        if not end.takes_gathers and any(map(_is_gathered, loads)):
            return False
        loaded = bytes_of({load.data for load in loads} - {result})
        stored = sum(task.elements * task.node.type.size for task in own)
        return chosen("writer", sum(work.values()) <= end.most_work and loaded + stored <= end.most_bytes)

    return {result: loaders[result] for result in results if suit(result, loaders[result])}


def _is_gathered(load: Term) -> bool:
    atoms = (atom for at in load.args for atom, _ in parts_of(at)[1])
    return any(atom.varies and atom.kind is not TermKind.POSITION for atom in atoms)


class _Grouping:
    """Each task joins a recent group if that saves work, and else starts one. So none is put off."""

    def __init__(
        self,
        materialization: Materialization,
        results: Mapping[Node, Mapping[int, Node]],
        replaces: Mapping[Node, Node],
        writers: Mapping[Node, Sequence[Task]],
    ):
        self._writers = writers
        self.groups: list[Group] = []
        self._materialization, self._results, self._replaces = materialization, results, replaces
        self._made_in: dict[Node, int] = {}
        self._last_read: dict[Node, int] = {}
        self._makers: dict[Node, Task] = {}
        self._cuts: set[Hashable] = set()

    def add(self, task: Task, *, joins: bool) -> None:
        needed, overwritten = task.needed, overwritten_by(task, self._replaces)
        place = len(self.groups)
        if joins and task.kind in _ELEMENTWISE:
            first = max([place - _LOOK_BACK, 0, *(self._made_in.get(node, 0) for node in needed)])
            if overwritten and not isinstance(overwritten, LEAVES):
                first = max(first, self._last_read.get(overwritten, 0))
            if task.as_writer and first < place and self._suits(task, first, overwritten, as_writer=True):
                task, place = task.as_writer, first
            else:
                place = self._place_for(task, first, overwritten)
        if place == len(self.groups):
            self.groups.append(Group([], task.domain))
        self._join(task, place)
        for node in needed:
            self._last_read[node] = max(place, self._last_read.get(node, 0))
        for node in (
            self._results[task.node].values() if isinstance(task.node, nodes.Compound) else [task.node]
        ):
            self._made_in[node] = place

    def _place_for(self, task: Task, first: int, overwritten: Node | None) -> int:
        new = len(self.groups)

        def suits(at: int) -> bool:
            return at == new or (first <= at < new and self._suits(task, at, overwritten))

        return chosen(("group", kind_of(task.node), new), next(filter(suits, range(first, new + 1))), suits)

    def _join(self, task: Task, place: int) -> None:
        group, node = self.groups[place], task.node
        for load in task.loads:
            if self._made_in.get(load.data) == place:
                group.forwarded[load] = _stored_at(self._makers[load.data])[load.args]
        group.work |= task.work
        group.signatures[_signature(task)] += 1
        if task.kind is TaskKind.UPDATE and self._made_in.get(task.wholly[0]) == place:
            earlier = self._makers[node] = self._makers[task.wholly[0]]
            earlier.node = node
            earlier.updates += task.updates
            earlier.roots += task.roots
            earlier.loads += task.loads
            earlier.stores += task.stores
        else:
            self._makers[node] = task
            group.tasks.append(task)

    def _suits(self, task: Task, place: int, overwritten: Node | None, *, as_writer: bool = False) -> bool:
        group = self.groups[place]
        first = group.tasks[0]
        is_writer = task in self._writers.get(first.node, ())
        if as_writer:
            if not (is_writer and task.as_writer):
                return False
            task = task.as_writer
        if first.domain != task.domain or not (is_writer or first.kind in _ELEMENTWISE):
            return False
        follows = False
        for load in task.loads:
            if self._made_in.get(load.data) == place:
                maker = self._makers[load.data]
                if maker.kind is TaskKind.UPDATE or load.args not in _stored_at(maker):
                    return False
                follows = True
        own = _stored_at(task)
        if task.kind is TaskKind.UPDATE and self._made_in.get(base := task.wholly[0]) == place:
            maker = self._makers[base]
            is_apart = all(regions.are_apart(at, index_of(store)) for store in maker.stores for at in own)
            if maker.kind is not TaskKind.UPDATE or self._materialization.users[base] > 1 or not is_apart:
                return False
        if (
            overwritten
            and _clashes(own, overwritten, group.loads())
            and not _clashes(own, overwritten, task.loads)
        ):
            return False
        if is_writer:
            return True
        if not follows and not self._gains(task, group):
            return False
        work = sum(group.work.values()) + sum(
            work for term, work in task.work.items() if term not in group.work
        )
        return not self._materialization.must_cut(task.node, work, self._cuts)

    def _gains(self, task: Task, group: Group) -> bool:
        """For a task that needs nothing from the group. The turns of a Python loop stay apart."""
        shared = group.work.keys() & task.work.keys()
        if alike := group.signatures[_signature(task)]:
            shares_terms = any(isinstance(each, Term) and each.varies for each in shared)
            if alike >= _MOST_ALIKE or (self._materialization.is_repeated(task.node) and not shares_terms):
                return False
        return bool(shared) or not task.loads or (prod(task.domain) <= _FEW_THREADS and not current())


def _signature(task: Task) -> Hashable:
    node = task.node
    if task.kind is not TaskKind.UPDATE:
        return signature(node)
    value = node.operands[1]
    return node.span, signature(value.operands[0] if is_alias(value) else value)


def _stored_at(task: Task) -> dict[Index, Term]:
    return {index_of(store): store.args[0] for store in task.roots}


def _clashes(own: Collection[Index], node: Node, loads: Sequence[Term]) -> bool:
    return any(
        load.data is node and load.args not in own and not all(regions.are_apart(load.args, at) for at in own)
        for load in loads
    )
