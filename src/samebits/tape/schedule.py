"""What a tape becomes: launches on storages, in order, with the control flow around them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from samebits.tape import nodes
from samebits.tape.expansion import Expanded
from samebits.tape.lowering import folded_length
from samebits.tape.memory import Place, Storage
from samebits.tape.nodes import Node, Shape
from samebits.tape.options import Options
from samebits.tape.recipes import Recipe, Use, Walk, Writer
from samebits.tape.tasks import Task
from samebits.tape.terms import Index, Kind, Term, Terms, index_of


class Kernel(NamedTuple):
    use: Use
    made: Sequence[Node]
    is_copy: bool


class Reduction(NamedTuple):
    use: Use
    node: nodes.Reduce
    target: Place  # with the use's leading axes


class Opaque(NamedTuple):
    node: nodes.Unfused
    operands: list[Place]
    results: list[Place]


class Choice(NamedTuple):
    flag: Place
    then: list[Item]
    otherwise: list[Item]


class Repetition(NamedTuple):
    turns: int | Place  # or a flag, which is read before each
    body: list[Item]


Item = Kernel | Reduction | Opaque | Choice | Repetition


def leaves_of(items: Sequence[Item]) -> Iterator[Kernel | Reduction | Opaque]:
    for item in items:
        if isinstance(item, Choice | Repetition):
            yield from leaves_of(item.body if isinstance(item, Repetition) else [*item.then, *item.otherwise])
        else:
            yield item


class Schedule:
    """What the plans of a tape and of its nested tapes share."""

    def __init__(self, expanded: Expanded, options: Options) -> None:
        self.options, self.lanes = options, expanded.lanes
        self.terms = Terms()
        self.stored: set[Node] = set()
        self.storages: dict[Storage, None] = {}
        self.checks: list[nodes.Check] = []
        self._recipes: dict[Recipe, Recipe] = {}
        self._clock = 0
        self._lengths: dict[object, set[int]] = defaultdict(set)
        for node in nodes.walk(expanded.tape):
            if isinstance(node, nodes.Reduce | nodes.MatMul):
                self._lengths[node.span].add(folded_length(node))

    def has_steady_length(self, node: Node) -> bool:
        """Where a Python loop changes the length of a fold, unrolling would need a kernel for each."""
        return len(self._lengths[node.span]) <= 3

    def number_check(self, check: nodes.Check) -> int:
        if check not in self.checks[-1:]:
            self.checks.append(check)
        return len(self.checks) - 1

    def touch(self, storages: Iterable[Storage]) -> None:
        self._clock += 1
        for storage in storages:
            if storage not in self.storages:
                self.storages[storage] = None
                storage.first = self._clock
            storage.last = self._clock

    def address(self, place: Place, index: Index) -> Term:
        return self.terms.linear(place.offset, zip(index, place.strides, strict=True))

    def _writer(
        self, domain: Shape, places: Mapping[Node, Place], forwarded: Mapping[Term, Term], start: int = 0
    ) -> Writer:
        def locate(access: Term) -> tuple[Place, Term]:
            place = places[access.data if access.kind is Kind.LOAD else access.data[0]]
            return place, self.address(place, index_of(access))

        return Writer(domain, locate, forwarded, start)

    def _shared(self, use: Use) -> Use:
        return use._replace(recipe=self._recipes.setdefault(use.recipe, use.recipe))

    def kernel(
        self,
        domain: Shape,
        roots: Sequence[Term],
        places: Mapping[Node, Place],
        made: Sequence[Node],
        *,
        forwarded: Mapping[Term, Term] | None = None,
        walk: Walk = Walk.ANY_ORDER,
        is_copy: bool = False,
        start: int = 0,
    ) -> Kernel:
        use = self._writer(domain, places, forwarded or {}, start).for_threads(
            roots, walk, is_cpu=self.options.is_cpu
        )
        self.touch(use.storages)
        return Kernel(self._shared(use), made, is_copy)

    def reduction(self, task: Task, places: Mapping[Node, Place]) -> Reduction:
        node, result = task.node, places[task.node]
        assert isinstance(node, nodes.Reduce)
        long = [axis for axis, extent in enumerate(node.operands[0].shape) if extent != 1]
        kept = [position for position, axis in enumerate(long) if axis not in node.axes]
        strides = dict(
            zip(kept, (s for s, n in zip(result.strides, node.shape, strict=True) if n != 1), strict=True)
        )
        use = self._writer(task.domain, places, {}).for_reduction(task.roots[0], kept, list(strides.values()))
        leading = tuple(strides[run[-1]] for run in use.axes if run[-1] in strides)
        self.touch([*use.storages, result.storage])
        target = Place(result.storage, result.offset, leading, use.extents[: len(leading)])
        return Reduction(self._shared(use), node, target)
