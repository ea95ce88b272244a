"""Make a task for each stored node and each check, and gather tasks that should share a kernel."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from math import prod

from samebits.tape import nodes, regions
from samebits.tape.builder import broadcast_shape
from samebits.tape.lanes import Lanes, Report, fault_of
from samebits.tape.lowering import LEAVES, Lowering
from samebits.tape.nodes import Node, Shape, Tape
from samebits.tape.storing import ARRAY_WORK, Storing, is_alias, signature, work_of
from samebits.tape.terms import Index, Kind, Term, reachable

_LOOK_BACK = 12  # groups
_MOST_ALIKE = 8  # tasks of one group from one place in the source
_FEW_THREADS = 4096  # with which a launch costs more than its work


class Job(Enum):
    COMPUTE = auto()  # every element of a node
    UPDATE = auto()  # some elements; the others are its base's
    SCATTER = auto()  # likewise, where threads may meet
    ALIAS = auto()  # as COMPUTE, unless the operand's memory will do
    CHECK = auto()
    LANES = auto()
    REDUCE = auto()  # its one root is a term of the reduction
    COMPOUND = auto()  # a call, or control flow around other kernels


@dataclass(eq=False, slots=True)
class Task:
    job: Job
    node: Node
    domain: Shape = ()  # of the threads, without extents of 1
    roots: list[Term] = field(default_factory=list)
    wholly: Sequence[Node] = ()  # the nodes that it needs all of, such as an update's base
    updates: list[Node] = field(default_factory=list)  # those of its base that it does, ending with `node`
    loads: list[Term] = field(default_factory=list)
    stores: list[Term] = field(default_factory=list)
    work: dict[Term | Node, int] = field(default_factory=dict)

    def survey(self) -> Task:
        for term in reachable(self.roots):
            if term.kind is Kind.LOAD:
                self.loads.append(term)
                self.work[term], self.work[term.data] = 1, ARRAY_WORK
            elif term.kind is Kind.STORE:
                self.stores.append(term)
                self.work[term.data[0]] = ARRAY_WORK
            elif term.kind is Kind.APPLY:
                self.work[term] = work_of(term.data, term.args, term.type)
        return self


@dataclass(eq=False, slots=True)
class Group:
    """One launch. `forwarded` gives the values of loads of what the same thread has just computed."""

    tasks: list[Task]
    forwarded: dict[Term, Term] = field(default_factory=dict)
    work: dict[Term | Node, int] = field(default_factory=dict)
    signatures: Counter[Hashable] = field(default_factory=Counter)

    def loads(self) -> list[Term]:
        return [load for task in self.tasks for load in task.loads if load not in self.forwarded]


def domain_of(shape: Shape) -> Shape:
    return tuple([extent for extent in shape if extent != 1])


def results_of(tape: Tape) -> dict[Node, dict[int, Node]]:
    """Each compound node's results that are used, by position."""
    results: dict[Node, dict[int, Node]] = defaultdict(dict)
    for node in tape.nodes:
        if isinstance(node, nodes.Result):
            results[node.operands[0]][node.position] = node
    return results


def tasks_of(
    tape: Tape, storing: Storing, lowering: Lowering, lanes: Mapping[Node, Shape], report: Report
) -> list[Task]:
    terms, results, tasks = lowering.terms, results_of(tape), []
    for node in tape.nodes:
        if isinstance(node, nodes.Check):
            fault = fault_of(lowering, node, terms.positions(node.shape), report(node))
            if fault.args[0] is not terms.true:
                tasks.append(Task(Job.CHECK, node, domain_of(node.shape), [fault]))
        if isinstance(node, nodes.Compound) and node in lanes:
            roots = Lanes(lowering, node, lanes[node], report).effects(results[node])
            tasks.append(Task(Job.LANES, node, domain_of(lanes[node]), roots))
        elif isinstance(node, nodes.Compound):
            tasks.append(Task(Job.COMPOUND, node, wholly=node.uses()))
        elif node in storing.stored and not isinstance(node, nodes.Result):
            tasks.append(_task_of(node, storing, lowering))
    return [task.survey() for task in tasks]


def _task_of(node: Node, storing: Storing, lowering: Lowering) -> Task:
    terms, first = lowering.terms, node.operands[0]
    if isinstance(node, nodes.Update):
        value = inner = node.operands[1]
        if isinstance(value, nodes.Reshape) and len(value.shape) < len(value.operands[0].shape):
            inner = value if value in storing.stored else value.operands[0]  # whose axes suit its own work
        own = terms.positions(inner.shape)
        index = own if inner is value else terms.unflatten(terms.flatten(own, inner.shape), value.shape)
        store = terms.store(node, lowering.run(lowering.placed(node, index)), lowering.value(inner, own))
        return Task(Job.UPDATE, node, domain_of(inner.shape), [store], [first], [node])
    if isinstance(node, nodes.Scatter):
        shape = broadcast_shape(node.operands[1:])
        element, mask, *at = lowering.run(lowering.each(node.operands[1:], terms.positions(shape)))
        store = terms.store(node, tuple(at), element, node.op, mask)
        return Task(Job.SCATTER, node, domain_of(shape), [store], [first], [node])
    if storing.is_long_reduction(node):
        return Task(
            Job.REDUCE, node, domain_of(first.shape), [lowering.value(first, terms.positions(first.shape))]
        )
    own = terms.positions(node.shape)
    job = Job.ALIAS if is_alias(node) and first in storing.stored else Job.COMPUTE
    return Task(job, node, domain_of(node.shape), [terms.store(node, own, lowering.computed(node, own))])


def index_of(access: Term) -> Index:
    return access.args[2:] if access.kind is Kind.STORE else access.args


class Grouping:
    """Each task joins a recent group if that saves work, and else starts one. So none is put off.

    `replaces` gives, for an output, the input whose memory it is to take.
    """

    def __init__(
        self, storing: Storing, results: Mapping[Node, Mapping[int, Node]], replaces: Mapping[Node, Node]
    ):
        self.groups: list[Group] = []
        self._storing, self._results, self._replaces = storing, results, replaces
        self._made_in: dict[Node, int] = {}
        self._last_read: dict[Node, int] = {}
        self._makers: dict[Node, Task] = {}
        self._cuts: set[Hashable] = set()

    def add(self, task: Task, *, joins: bool) -> None:
        needed = [*(load.data for load in task.loads), *task.wholly]
        overwritten = task.wholly[0] if task.job is Job.UPDATE else self._replaces.get(task.node)
        place = len(self.groups)
        if joins and task.job in (Job.COMPUTE, Job.UPDATE):
            first = max([place - _LOOK_BACK, 0, *(self._made_in.get(node, 0) for node in needed)])
            if overwritten and not isinstance(overwritten, LEAVES):
                first = max(first, self._last_read.get(overwritten, 0))
            place = next((at for at in range(first, place) if self._suits(task, at, overwritten)), place)
        if place == len(self.groups):
            self.groups.append(Group([]))
        self._join(task, place)
        for node in needed:
            self._last_read[node] = max(place, self._last_read.get(node, 0))
        for node in (
            self._results[task.node].values() if isinstance(task.node, nodes.Compound) else [task.node]
        ):
            self._made_in[node] = place

    def _join(self, task: Task, place: int) -> None:
        group, node = self.groups[place], task.node
        for load in task.loads:
            if self._made_in.get(load.data) == place:
                group.forwarded[load] = self._makers[load.data].roots[0].args[0]
        group.work |= task.work
        group.signatures[_signature(task)] += 1
        if task.job is Job.UPDATE and self._made_in.get(task.wholly[0]) == place:
            earlier = self._makers[node] = self._makers[task.wholly[0]]
            earlier.node = node
            earlier.updates += task.updates
            earlier.roots += task.roots
            earlier.loads += task.loads
            earlier.stores += task.stores
        else:
            self._makers[node] = task
            group.tasks.append(task)

    def _suits(self, task: Task, place: int, overwritten: Node | None) -> bool:
        group = self.groups[place]
        if group.tasks[0].domain != task.domain or group.tasks[0].job not in (Job.COMPUTE, Job.UPDATE):
            return False
        follows = False
        for load in task.loads:
            if self._made_in.get(load.data) == place:
                maker = self._makers[load.data]
                if maker.job is not Job.COMPUTE or index_of(maker.roots[0]) != load.args:
                    return False
                follows = True
        own = index_of(task.roots[0])
        if task.job is Job.UPDATE and self._made_in.get(base := task.wholly[0]) == place:
            maker = self._makers[base]
            is_apart = all(regions.are_apart(own, index_of(store)) for store in maker.stores)
            if maker.job is not Job.UPDATE or self._storing.users[base] > 1 or not is_apart:
                return False
        if (
            overwritten
            and _clashes(own, overwritten, group.loads())
            and not _clashes(own, overwritten, task.loads)
        ):
            return False
        if not follows and not self._gains(task, group):
            return False
        work = sum(group.work.values()) + sum(
            work for term, work in task.work.items() if term not in group.work
        )
        return not self._storing.must_cut(task.node, work, self._cuts)

    def _gains(self, task: Task, group: Group) -> bool:
        """For a task that needs nothing from the group. The turns of a Python loop stay apart."""
        shared = group.work.keys() & task.work.keys()
        if alike := group.signatures[_signature(task)]:
            shares_terms = any(isinstance(each, Term) and each.varies for each in shared)
            if alike >= _MOST_ALIKE or (self._storing.is_repeated(task.node) and not shares_terms):
                return False
        return bool(shared) or not task.loads or prod(task.domain) <= _FEW_THREADS


def _signature(task: Task) -> Hashable:
    node = task.node
    if task.job is not Job.UPDATE:
        return signature(node)
    value = node.operands[1]
    return node.span, signature(value.operands[0] if is_alias(value) else value)


def _clashes(stored_at: Index, node: Node, loads: Sequence[Term]) -> bool:
    return any(
        load.data is node and load.args != stored_at and not regions.are_apart(load.args, stored_at)
        for load in loads
    )
