"""What a tape becomes: launches on allocations, in order, with the control flow around them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from samebits.precedents import chosen, varies
from samebits.source import Span
from samebits.tape.buffers.memory import Allocation, Place
from samebits.tape.buffers.templates import Instance, Template, TemplateWriter, Traversal
from samebits.tape.fusion.lowering import folded_length
from samebits.tape.fusion.options import Options, kind_of
from samebits.tape.fusion.tasks import Task
from samebits.tape.fusion.terms import Index, Term, TermKind, Terms, index_of
from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Node, Shape
from samebits.tape.transforms.expansion import Expanded


class FusedKernel(NamedTuple):
    instance: Instance
    made: Sequence[Node]
    is_copy: bool


class FusedReduction(NamedTuple):
    instance: Instance
    node: nodes.Reduce
    target: Place  # with the instance's leading axes


class FusedEnd(NamedTuple):
    """A primitive's reader, whose roots are an element's parts; or its writer, whose first roots are."""

    instance: Instance
    made: Sequence[Node]


class UnfusedKernels(NamedTuple):
    node: nodes.Unfused
    operands: list[Place]  # without those that readers compute
    results: list[Place]  # none if there is a writer
    readers: tuple[FusedEnd | None, ...] = ()  # for each operand, if it has `Ends`
    writer: FusedEnd | None = None

    @property
    def ends(self) -> list[FusedEnd]:
        return [end for end in (*self.readers, self.writer) if end]


class Choice(NamedTuple):
    flag: Place
    then: list[Item]
    otherwise: list[Item]


class Repetition(NamedTuple):
    turns: int | Place  # or a flag, which is read before each
    body: list[Item]


Item = FusedKernel | FusedReduction | UnfusedKernels | Choice | Repetition


def leaves_of(items: Sequence[Item]) -> Iterator[FusedKernel | FusedReduction | UnfusedKernels]:
    for item in items:
        if isinstance(item, Choice | Repetition):
            yield from leaves_of(item.body if isinstance(item, Repetition) else [*item.then, *item.otherwise])
        else:
            yield item


class Schedule:
    """The items of a whole tape, and what the plans of its nested tapes share on the way."""

    def __init__(self, expanded: Expanded, options: Options, loops: Mapping[Span | None, str]) -> None:
        self.loops = loops  # how each runs
        self.options, self.tape, self.lanes = options, expanded.tape, expanded.lanes
        self.items: list[Item] = []
        self.terms = Terms()
        self.stored: set[Node] = set()
        self.allocations: dict[Allocation, None] = {}
        self.given: set[Allocation] = set()  # the arguments and results, which lie elsewhere at each run
        self.checks: list[nodes.Check] = []
        self._templates: dict[Template, Template] = {}
        self._clock = 0
        self._lengths: dict[object, set[int]] = defaultdict(set)
        for node in nodes.walk(expanded.tape):
            if isinstance(node, nodes.Reduce | nodes.MatMul):
                self._lengths[node.span].add(folded_length(node))

    def has_steady_length(self, node: Node) -> bool:
        """Where a Python loop or a call changes a fold's length, unrolling would need a kernel for each."""
        is_steady = len(self._lengths[node.span]) <= 3 and not varies(folded_length(node))
        return chosen(("steady length", kind_of(node)), is_steady)

    def number_check(self, check: nodes.Check) -> int:
        if check not in self.checks[-1:]:
            self.checks.append(check)
        return len(self.checks) - 1

    def touch(self, allocations: Iterable[Allocation]) -> None:
        self._clock += 1
        for allocation in allocations:
            if allocation not in self.allocations:
                self.allocations[allocation] = None
                allocation.first = self._clock
            allocation.last = self._clock

    def address(self, place: Place, index: Index) -> Term:
        return self.terms.linear(place.offset, zip(index, place.strides, strict=True))

    def _writer(
        self, domain: Shape, places: Mapping[Node, Place], forwarded: Mapping[Term, Term], start: int = 0
    ) -> TemplateWriter:
        def locate(access: Term) -> tuple[Place, Term]:
            place = places[access.data if access.kind is TermKind.LOAD else access.data[0]]
            return place, self.address(place, index_of(access))

        return TemplateWriter(domain, locate, forwarded, start)

    def _shared(self, instance: Instance) -> Instance:
        return instance._replace(template=self._templates.setdefault(instance.template, instance.template))

    def kernel(
        self,
        domain: Shape,
        roots: Sequence[Term],
        places: Mapping[Node, Place],
        made: Sequence[Node],
        *,
        forwarded: Mapping[Term, Term] | None = None,
        walk: Traversal = Traversal.ANY_ORDER,
        is_copy: bool = False,
        start: int = 0,
        row_axes: int = 0,
    ) -> FusedKernel:
        writer, is_simd = self._writer(domain, places, forwarded or {}, start), self.options.is_simd
        instance = (
            writer.for_rows(roots, row_axes, is_simd=is_simd)
            if row_axes
            else writer.for_threads(roots, walk, is_simd=is_simd)
        )
        self.touch(instance.allocations)
        return FusedKernel(self._shared(instance), made, is_copy)

    def end(
        self,
        domain: Shape,
        roots: Sequence[Term],
        places: Mapping[Node, Place],
        made: Sequence[Node],
        forwarded: Mapping[Term, Term],
    ) -> FusedEnd:
        return FusedEnd(self._shared(self._writer(domain, places, forwarded).for_primitive(roots)), made)

    def reduction(self, task: Task, places: Mapping[Node, Place]) -> FusedReduction:
        node, result = task.node, places[task.node]
        assert isinstance(node, nodes.Reduce)
        long = [axis for axis, extent in enumerate(node.operands[0].shape) if extent != 1]
        kept = [position for position, axis in enumerate(long) if axis not in node.axes]
        strides = dict(
            zip(kept, (s for s, n in zip(result.strides, node.shape, strict=True) if n != 1), strict=True)
        )
        instance = self._writer(task.domain, places, {}).for_reduction(
            task.roots[0], kept, list(strides.values())
        )
        leading = tuple(strides[run[-1]] for run in instance.axes if run[-1] in strides)
        self.touch([*instance.allocations, result.allocation])
        target = Place(result.allocation, result.offset, leading, instance.extents[: len(leading)])
        return FusedReduction(self._shared(instance), node, target)
