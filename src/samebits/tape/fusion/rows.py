"""Row fusion: join reductions along rows, and the elementwise work around them, in one kernel.

    m[i] = max x[i, :]  |  e[i, j] = exp(x[i, j] - m[i])  |  s[i] = sum e[i, :]  |  y[i, j] = e[i, j] / s[i]

    ->    e = exp(x[i, j] - across(max, x[i, j])); y[i, j] = e / across(add, e)

It is horizontal fusion for a kernel in which a team of threads has each row. A task may then load what the
kernel made for its own element, or for its own row. It needs the groups in program order.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise, product
from math import prod
from operator import mul
from typing import NamedTuple

from samebits.precedents import chosen, varies
from samebits.tape.fusion.grouping import Group, overwritten_by
from samebits.tape.fusion.lowering import Lowering, folded_length
from samebits.tape.fusion.materialization import Materialization
from samebits.tape.fusion.options import CPU_LANES, kind_of
from samebits.tape.fusion.tasks import Task, TaskKind
from samebits.tape.fusion.terms import Index, Term, TermKind, index_of, parts_of, reachable
from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Node, Shape

_REACH = 12  # groups that a kernel may pass over
_MOST_WORK = 900
_MOST_FIELDS = 4  # of a record, such as a position in space, which one thread takes whole
_JOINING = TaskKind.COMPUTE, TaskKind.UPDATE, TaskKind.ALIAS, TaskKind.REDUCE
_PASSABLE = *_JOINING, TaskKind.CHECK


class _Rows(NamedTuple):
    number: int
    length: int

    @property
    def size(self) -> int:
        return self.number * self.length


class RowFusion:
    """`strides` has those of the arrays that are given. `replaces` is as for `group_tasks`."""

    def __init__(
        self,
        materialization: Materialization,
        lowering: Lowering,
        strides: Mapping[Node, Shape],
        replaces: Mapping[Node, Node],
    ) -> None:
        self._materialization, self._options = materialization, materialization.options
        self._lowering, self._terms = lowering, lowering.terms
        self._strides, self._replaces = strides, replaces
        self._cuts: set[Hashable] = set()

    def of(self, groups: Sequence[Group]) -> list[Group]:
        groups = list(groups)
        for group in [each for each in groups if each.tasks[0].kind is TaskKind.REDUCE]:
            rows = _rows_of(group.tasks[0].node)
            pays = bool(rows and self._options.fuses_rows(*rows))
            if chosen(("rows", kind_of(group.tasks[0].node)), pays) and rows and group in groups:
                at, needed = groups.index(group), _needed([group])
                makers = [k for k in range(max(at - _REACH, 0), at) if needed & _made([groups[k]])]
                any(self._gather(groups, start, group, rows) for start in (*makers, at))
        return groups

    def _gather(self, groups: list[Group], start: int, reduction: Group, rows: _Rows) -> bool:
        """Join what can be from `start` on. The groups that are passed over keep their order."""
        members, before, after = [groups[start]], list[Group](), list[Group]()
        if not (kernel := self._joined(members, rows)):
            return False
        for group in groups[start + 1 :]:
            if group.tasks[0].kind not in _PASSABLE or len(before) + len(after) >= _REACH:
                break
            shared = _made(members) | {node for node in _needed(members) if node.size >= rows.size}
            may_join = shared & _needed([group]) and not self._follows(group, after)
            if may_join and self._is_full(kernel, group.tasks[0]):
                break
            if may_join and (larger := self._joined([*members, group], rows)):
                kernel = larger
                members.append(group)
            else:
                (after if after or self._follows(group, members) else before).append(group)
        firsts = (member.tasks[0] for member in members)
        passes = sum(prod(first.domain) // rows.size for first in firsts if first.kind is not TaskKind.ALIAS)
        if reduction not in members or passes < 2:  # a reduction alone does best with the kernels of `sb.ops`
            return False
        groups[start : start + len(members) + len(before) + len(after)] = [*before, kernel, *after]
        return True

    def _is_full(self, kernel: Group, task: Task) -> bool:
        """Its code is written out several times, so it is cut sooner than others, and before a reduction."""
        work = 2 * sum(kernel.work.values())
        return task.kind is TaskKind.REDUCE and self._materialization.must_cut(task.node, work, self._cuts)

    def _follows(self, group: Group, earlier: Sequence[Group]) -> bool:
        overwritten = {overwritten_by(task, self._replaces) for task in group.tasks}
        return bool(_needed([group]) & _made(earlier) or overwritten & _needed(earlier))

    def _joined(self, members: Sequence[Group], rows: _Rows) -> Group | None:
        tasks = [task for member in members for task in member.tasks]
        if any(member.row_axes for member in members) or not (domain := _common_domain(tasks, rows)):
            return None
        kept = [*accumulate(domain, mul, initial=1)].index(rows.number)
        # A CPU's vectors lie along the last axis.
        is_short = domain[-1] < CPU_LANES and not varies(domain[-1])
        if self._options.is_simd and chosen(("short rows", len(domain), len(tasks)), is_short):
            return None
        kernel, made = Group([], domain, row_axes=len(domain) - kept), dict[Node, dict[Index, Term]]()
        for given in tasks:
            if given.kind is TaskKind.ALIAS and given.node.operands[0] not in made:
                return None
            task = self._rewritten(given, domain, kept)
            for load in task.loads:
                if load.data in made:
                    if load.args not in made[load.data]:
                        return None
                    kernel.forwarded[load] = made[load.data][load.args]
            if not made.keys().isdisjoint(task.wholly) or not self._walks_rows(task, domain, kept):
                return None
            made[task.node] = {} if task.updates else {index_of(store): store.args[0] for store in task.roots}
            kernel.tasks.append(task)
            kernel.work |= task.work
        return kernel if sum(kernel.work.values()) <= _MOST_WORK else None

    def _rewritten(self, task: Task, domain: Shape, kept: int) -> Task:
        """For the positions of the kernel's domain, of which the first `kept` choose a row."""
        lowering, terms, node = self._lowering, self._terms, task.node
        own = (
            domain
            if _visited(task)[0].size >= prod(domain) and task.kind is not TaskKind.REDUCE
            else domain[:kept]
        )
        if isinstance(node, nodes.Reduce) and task.kind is TaskKind.REDUCE:
            values = (
                lowering.value(node.operands[0], at) for at in self._indices(node.operands[0].shape, domain)
            )
            roots = [
                terms.store(node, at, terms.make(TermKind.ACROSS, node.type, (value,), node.op))
                for at, value in zip(self._indices(node.shape, own), values, strict=True)
            ]
        elif task.updates:
            roots = [
                terms.store(
                    update, lowering.run(lowering.placed(update, at)), lowering.value(update.operands[1], at)
                )
                for update in task.updates
                if isinstance(update, nodes.Update)
                for at in self._indices(update.operands[1].shape, own)
            ]
        else:
            roots = [
                terms.store(node, at, lowering.computed(node, at)) for at in self._indices(node.shape, own)
            ]
        kind = TaskKind.UPDATE if task.updates else TaskKind.COMPUTE
        return Task(kind, node, own, roots, task.wholly, task.updates).measured()

    def _indices(self, shape: Shape, domain: Shape) -> Iterator[Index]:
        """A thread's elements of an array, whose first axes have as many positions as the domain."""
        terms, cut = self._terms, _cut(shape, prod(domain))
        own = terms.unflatten(terms.flatten(terms.positions(domain), domain), shape[:cut])
        return ((*own, *map(terms.integer, field)) for field in product(*map(range, shape[cut:])))

    def _walks_rows(self, task: Task, domain: Shape, kept: int) -> bool:
        """Whether neighbours in a row are neighbours in memory, with no loop or wrap-around between them."""
        terms, columns = self._terms, set(self._terms.positions(domain)[kept:])
        if any(term.kind in (TermKind.LOOP, TermKind.TREE) for term in reachable(task.roots)):
            return False
        for access in (*task.loads, *task.stores):
            node = access.data if access.kind is TermKind.LOAD else access.data[0]
            while isinstance(node, nodes.Update) and node not in self._strides:
                node = node.operands[0]
            address = terms.flatten(index_of(access), node.shape)
            if node in self._strides:
                address = terms.linear(0, zip(index_of(access), self._strides[node], strict=True))
            steps = dict(parts_of(address)[1])
            if not columns.isdisjoint(reachable(steps.keys() - columns)):
                return False
            if node.size >= prod(domain) and abs(steps.get(terms.positions(domain)[-1], 0)) > _MOST_FIELDS:
                return False
        return True


def _made(groups: Sequence[Group]) -> set[Node]:
    return {task.node for group in groups for task in group.tasks}


def _needed(groups: Sequence[Group]) -> set[Node]:
    return {node for group in groups for task in group.tasks for node in task.needed}


def _rows_of(node: Node) -> _Rows | None:
    """Those of a reduction whose axes are the last, or are followed only by the fields of a record."""
    assert isinstance(node, nodes.Reduce)
    shape, length = node.operands[0].shape, folded_length(node)
    axes = [axis for axis in node.axes if shape[axis] > 1]
    if (
        not axes
        or prod(shape[axes[0] : axes[-1] + 1]) != length
        or prod(shape[axes[-1] + 1 :]) > _MOST_FIELDS
    ):
        return None
    return _Rows(prod(shape[: axes[0]]), length)


def _visited(task: Task) -> list[Node]:
    """The arrays for whose elements the task has a thread."""
    if task.kind is TaskKind.REDUCE:
        return [task.node.operands[0]]
    return [update.operands[1] for update in task.updates] or [task.node]


def _cut(shape: Shape, size: int) -> int:
    """How many of the first axes have so many positions, if only a record's fields follow; else -1."""
    sizes = [*accumulate(shape, mul, initial=1)]
    return sizes.index(size) if size in sizes and sizes[-1] <= size * _MOST_FIELDS else -1


def _common_domain(tasks: Sequence[Task], rows: _Rows) -> Shape | None:
    """The fewest axes that split into those of each task: (2, 3, 4, 5) for (2, 3, 20) and (2, 12, 5)."""
    sizes = {1, rows.number, rows.size}
    for task in tasks:
        if task.kind not in _JOINING or (task.kind is TaskKind.REDUCE and _rows_of(task.node) != rows):
            return None
        for node in _visited(task):
            # An update that overlaps what it reads is finished by a second kernel, with a thread an element.
            cut = _cut(node.shape, rows.size if task.updates or node.size >= rows.size else rows.number)
            if cut < 0:
                return None
            sizes.update(accumulate(node.shape[:cut], mul))
    steps = list(pairwise(sorted(sizes)))
    return (
        None if any(more % fewer for fewer, more in steps) else tuple(more // fewer for fewer, more in steps)
    )
