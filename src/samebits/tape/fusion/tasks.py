"""Make a task for each stored node and each check: what one thread evaluates, and how many threads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import product
from math import prod

from samebits.precedents import chosen, varies
from samebits.tape.fusion.lanes import CheckNumbering, LaneLowering, fault_of
from samebits.tape.fusion.lowering import Lowering
from samebits.tape.fusion.materialization import ARRAY_WORK, Materialization, is_alias, work_of
from samebits.tape.fusion.options import kind_of
from samebits.tape.fusion.orders import Orders
from samebits.tape.fusion.terms import Index, Term, TermKind, Terms, index_of, parts_of, reachable
from samebits.tape.ir import nodes
from samebits.tape.ir.broadcasting import broadcast_shape
from samebits.tape.ir.nodes import Node, Shape, Tape
from samebits.tape.ir.primitive import End, Ends

# A thread takes the whole of a row that would fill no vector, if there are many and they are light.
_VECTOR_BYTES = 64
_LONGEST_WHOLE_ROW = 15
_LONGEST_ON_A_GPU = 7  # longer ones would spread a subgroup's accesses too thinly
_FEWEST_WHOLE_ROWS = 2048
_MOST_ROW_WORK = 1200


class TaskKind(Enum):
    COMPUTE = auto()  # every element of a node
    UPDATE = auto()  # some elements; the others are its base's
    SCATTER = auto()  # likewise, where threads may meet
    ALIAS = auto()  # as COMPUTE, unless the operand's memory will do
    CHECK = auto()
    LANES = auto()
    REDUCE = auto()  # its one root is a term of the reduction
    PRIMITIVE = auto()  # the result of one with `Ends`; the roots store variables, which its writer is given
    COMPOUND = auto()  # a call, or control flow around other kernels


@dataclass(eq=False, slots=True)
class Task:
    kind: TaskKind
    node: Node
    domain: Shape = ()  # of the threads, without extents of 1
    roots: list[Term] = field(default_factory=list)
    wholly: Sequence[Node] = ()  # the nodes that it needs all of, such as an update's base
    updates: list[Node] = field(default_factory=list)  # those of its base that it does, ending with `node`
    loads: list[Term] = field(default_factory=list)
    stores: list[Term] = field(default_factory=list)
    work: dict[Term | Node, int] = field(default_factory=dict)
    readers: dict[int, Task] = field(default_factory=dict)  # of a primitive's operands that are not stored
    is_tiled: bool = False  # as the primitive's `Ends`
    as_writer: Task | None = None  # the same, with the threads of a primitive whose result it rearranges

    @property
    def elements(self) -> int:
        return prod(self.domain) * len(self.stores)

    @property
    def needed(self) -> list[Node]:
        return [*(load.data for load in self.loads), *self.wholly]

    def measured(self) -> Task:
        for term in reachable(self.roots):
            if term.kind is TermKind.LOAD:
                self.loads.append(term)
                self.work[term], self.work[term.data] = 1, ARRAY_WORK
            elif term.kind is TermKind.STORE:
                self.stores.append(term)
                self.work[term.data[0]] = ARRAY_WORK
            elif term.kind is TermKind.APPLY:
                self.work[term] = work_of(term.data, term.args, term.type)
        return self


def domain_of(shape: Shape) -> Shape:
    return tuple([extent for extent in shape if extent != 1])


def results_of(tape: Tape) -> dict[Node, dict[int, Node]]:
    """Each compound node's results that are used, by position."""
    results: dict[Node, dict[int, Node]] = defaultdict(dict)
    for node in tape.nodes:
        if isinstance(node, nodes.Result):
            results[node.operands[0]][node.position] = node
    return results


class Tasks:
    def __init__(self, materialization: Materialization, lowering: Lowering, report: CheckNumbering) -> None:
        self._materialization, self._lowering, self._terms, self._report = (
            materialization,
            lowering,
            lowering.terms,
            report,
        )
        self._by_rows: set[Node] = set()
        self._orders = Orders(materialization, lowering.terms)

    def of(self, tape: Tape) -> list[Task]:
        materialization, results, tasks = self._materialization, results_of(tape), []
        for node in tape.nodes:
            self._orders.follow(node)
            if isinstance(node, nodes.Check):
                tasks += self._check(node)
            if isinstance(node, nodes.Compound) and node in materialization.lanes:
                lanes = materialization.lanes[node]
                roots = LaneLowering(self._lowering, node, lanes, self._report).effects(results[node])
                tasks.append(Task(TaskKind.LANES, node, domain_of(lanes), roots).measured())
            elif node in materialization.ends:
                tasks.append(self._primitive(results[node][0], materialization.ends[node]))
            elif isinstance(node, nodes.Compound):
                tasks.append(Task(TaskKind.COMPOUND, node, wholly=node.uses()))
            elif node in materialization.stored and not isinstance(node, nodes.Result):
                tasks.append(self._stored(node))
        return tasks

    def _check(self, node: nodes.Check) -> list[Task]:
        """None, if it cannot fail. A CPU's thread checks the whole of a short row, in order."""
        terms, shape, number = self._terms, node.shape, self._report(node)

        def task_over(axes: int) -> Task:
            own, row = terms.positions(shape[:axes]), (map(terms.integer, range(n)) for n in shape[axes:])
            faults = (fault_of(self._lowering, node, (*own, *at), number) for at in product(*row))
            roots = [fault for fault in faults if fault.args[0] is not terms.true]
            return Task(TaskKind.CHECK, node, domain_of(shape[:axes]), roots).measured()

        task = task_over(len(shape))
        if task.roots and (cut := self._axes_of_threads(task, shape)) < len(shape):
            task = task_over(cut)
        return [task] if task.roots else []

    def _primitive(self, result: Node, ends: Ends) -> Task:
        """It loads the operands of its ends even if they are stored, so that a writer keeps clear of them."""
        terms, operands = self._terms, result.operands[0].operands
        task = Task(TaskKind.PRIMITIVE, result, wholly=operands[len(ends.read) :], is_tiled=ends.is_tiled)
        for position, (operand, end) in enumerate(zip(operands, ends.read, strict=False)):
            domain, indices = self._element(operand, end)
            elements = [self._lowering.value(operand, at) for at in indices]
            reader = Task(TaskKind.COMPUTE, operand, domain, elements).measured()
            task.loads += map(self._by_any_thread, reader.loads) if ends.is_tiled else reader.loads
            if end and operand not in self._materialization.stored:
                task.readers[position] = reader
        if ends.written:
            task.domain, indices = self._element(result, ends.written)
            task.roots = [terms.store(result, at, terms.variable(result.type)) for at in indices]
            task.stores = list(task.roots)
        return task

    def _by_any_thread(self, load: Term) -> Term:
        """A load from the same part of an array, at an index that is no thread's own."""
        terms = self._terms
        return terms.load(
            load.data, tuple(terms.variable(at.type).within(at.low, at.high) for at in load.args)
        )

    def _element(self, node: Node, end: End | None) -> tuple[Shape, list[Index]]:
        """The domain of an array's elements, and the index of each part of one."""
        if not (end and end.type.is_complex):
            return domain_of(node.shape), [self._terms.positions(node.shape)]
        own = self._terms.positions(node.shape[:-1])
        return domain_of(node.shape[:-1]), [(*own, self._terms.integer(part)) for part in (0, 1)]

    def _stored(self, node: Node) -> Task:
        lowering, terms, first = self._lowering, self._terms, node.operands[0]
        if isinstance(node, nodes.Update) and not self._materialization.is_framed(node):
            return self._update(node)
        if isinstance(node, nodes.Scatter):
            shape = broadcast_shape(node.operands[1:])
            element, mask, *at = lowering.run(lowering.each(node.operands[1:], terms.positions(shape)))
            store = terms.store(node, tuple(at), element, node.op, mask)
            return Task(TaskKind.SCATTER, node, domain_of(shape), [store], [first], [node]).measured()
        if self._materialization.is_long_reduction(node):
            term = lowering.value(first, terms.positions(first.shape))
            return Task(TaskKind.REDUCE, node, domain_of(first.shape), [term]).measured()

        def store_at(at: Index) -> Term:
            return terms.store(node, at, lowering.computed(node, at))

        is_stored = first in self._materialization.stored
        if is_alias(node) and is_stored and not self._materialization.transposes_tiles(node):
            return self._storing_each(TaskKind.ALIAS, node, node.shape, store_at)
        task = self._storing_each(TaskKind.COMPUTE, node, node.shape, store_at)
        if order := self._orders.get(node):
            task.as_writer = Task(
                task.kind, node, domain_of(order.result.shape), [store_at(order.at)]
            ).measured()
        return task

    def _update(self, node: nodes.Update) -> Task:
        lowering, terms = self._lowering, self._terms
        value = inner = node.operands[1]
        if isinstance(value, nodes.Reshape) and len(value.shape) < len(value.operands[0].shape):
            inner = (
                value if value in self._materialization.stored else value.operands[0]
            )  # whose axes suit its work

        def store(own: Index) -> Term:
            index = own if inner is value else terms.unflatten(terms.flatten(own, inner.shape), value.shape)
            return terms.store(node, lowering.run(lowering.placed(node, index)), lowering.value(inner, own))

        task = self._storing_each(TaskKind.UPDATE, node, inner.shape, store)
        task.wholly, task.updates = [node.operands[0]], [node]
        return task

    def _storing_each(self, kind: TaskKind, node: Node, shape: Shape, store: Callable[[Index], Term]) -> Task:
        terms = self._terms
        task = Task(kind, node, domain_of(shape), [store(terms.positions(shape))]).measured()
        if kind is TaskKind.ALIAS or (cut := self._axes_of_threads(task, shape)) == len(shape):
            return task
        self._by_rows.add(node)
        own, row = terms.positions(shape[:cut]), (map(terms.integer, range(extent)) for extent in shape[cut:])
        return Task(
            kind, node, domain_of(shape[:cut]), [store((*own, *at)) for at in product(*row)]
        ).measured()

    def _axes_of_threads(self, task: Task, shape: Shape) -> int:
        """How many of the first axes have a thread for each position."""
        cut = _short_row_axis(shape)
        takes_rows = self._takes_rows(task, prod(shape[:cut]), prod(shape[cut:]))
        own = cut if takes_rows and not any(map(varies, shape[cut:])) else len(shape)
        return chosen(("threads", kind_of(task.node), len(shape)), own, lambda each: each >= cut)

    def _takes_rows(self, task: Task, rows: int, length: int) -> bool:
        """Then what a row's elements share is computed once, and work on rows joins work on their totals."""
        options = self._materialization.options
        if not options.fused or length == 1 or rows < _FEWEST_WHOLE_ROWS:
            return False
        if not options.is_simd and length > _LONGEST_ON_A_GPU:
            return False
        work = sum(work for each, work in task.work.items() if isinstance(each, Term))
        if length * work > _MOST_ROW_WORK or length * task.node.type.size % _VECTOR_BYTES == 0:
            return False
        of_rows = {load.args for load in task.loads if load.data in self._by_rows}
        follows = bool(task.stores) and of_rows == {index_of(task.roots[0])}
        return follows or _run_length(self._terms, task) <= _LONGEST_WHOLE_ROW


def _short_row_axis(shape: Shape) -> int:
    """The first of the last axes that one thread could take whole."""
    return next(axis for axis in range(len(shape) + 1) if prod(shape[axis:]) <= _LONGEST_WHOLE_ROW)


def _run_length(terms: Terms, task: Task) -> int:
    """How many consecutive threads every index steps evenly over, if all arrays are in C order."""
    indices = [terms.flatten(load.args, load.data.shape) for load in task.loads]
    indices += [terms.flatten(index_of(store), task.node.shape) for store in task.stores]
    indices += [
        arg
        for term in task.work
        if isinstance(term, Term) and term.kind is TermKind.APPLY
        for arg in term.args
    ]
    forms = [
        {atom.data: n for atom, n in parts_of(each)[1] if atom.kind is TermKind.POSITION}
        for each in indices
        if each.varies
    ]
    domain, axis = task.domain, len(task.domain) - 1
    while axis and all(form.get(axis - 1, 0) == form.get(axis, 0) * domain[axis] for form in forms):
        axis -= 1
    return prod(domain[axis:])
