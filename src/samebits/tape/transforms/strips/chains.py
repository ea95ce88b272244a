"""A *chain* starts at a large temporary of a product or a sort, and ends in far smaller results."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from math import gcd, prod
from typing import NamedTuple

from samebits.ir.types import F32, F64
from samebits.precedents import chosen
from samebits.tape.fusion.options import pairs_up
from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Node
from samebits.tape.transforms.strips.axes import (
    combined_axes,
    is_product,
    is_product_call,
    operand_axes,
    operands_of,
    shape_of,
)

# Times, from a chain's temporary to each of its results. Less will do where strips share no operand.
_SHRINKING, _BATCHED_SHRINKING = 8, 2


class Crossing(NamedTuple):
    """How one axis of the temporary runs through a chain. In each member it has so many equal `units`."""

    units: int
    axes: dict[Node, int]
    folds: list[Node]  # the members that combine along it


class Chain(NamedTuple):
    members: list[Node]  # in program order, from the temporary
    results: list[Node]
    is_large: Callable[[Node], bool]

    def crossing(self, axis: int) -> Crossing | None:
        """Unless a member mixes the elements along it in some other way than a fold."""
        axes, folds = {self.members[0]: axis % len(self.members[0].shape)}, list[Node]()

        def fits(node: Node, sources: Sequence[int | None] | None) -> bool:
            pairs = zip(operands_of(node), sources, strict=True) if sources else None
            return pairs is not None and all(axes.get(x, at) == at for x, at in pairs)

        for node in self.members[1:]:
            if not axes.keys().isdisjoint((*node.uses(), *operands_of(node))):
                long = (own for own, extent in enumerate(shape_of(node)) if extent > 1)
                if (
                    own := next((own for own in long if fits(node, operand_axes(node, own))), None)
                ) is not None:
                    axes[node] = own
                elif fits(node, combined_axes(node)):
                    folds.append(node)
                else:
                    return None
        units = gcd(*(shape_of(node)[own] for node, own in axes.items()))
        return Crossing(units, axes, folds) if units > 1 else None

    def can_cut(self, crossing: Crossing) -> bool:
        """Each strip can continue the chains of a product, if nothing here needs them finished."""
        used = {each for node in self.members for each in operands_of(node)}
        return all(
            is_product(node) and node.type in (F32, F64) and node not in used for node in crossing.folds
        )


class Part(NamedTuple):
    """What one strip has of a node."""

    node: Node
    axes: tuple[int | None, ...]  # for each crossing, the node's axis that is cut with it, if any

    def whole_along(self, cut: int) -> Part:
        axes = list(self.axes)
        axes[cut] = None
        return Part(self.node, tuple(axes))


Steps = dict[Part, list[Part]]  # what a strip computes, in program order, and from which operands


def is_made_of_pairs(node: Node) -> bool:
    return isinstance(node, nodes.Apply | nodes.Reduce) and pairs_up(node, through_folds=True)


def dependents(first: Node, listed: Sequence[Node]) -> dict[Node, None]:
    found = {first: None}
    for node in listed:
        if not found.keys().isdisjoint(node.uses()):
            found[node] = None
    return found


def chain_from(temporary: Node, listed: Sequence[Node], users: Counter[Node]) -> Chain | None:
    largest = temporary.size // (_BATCHED_SHRINKING if is_batched(temporary) else _SHRINKING)
    return _chain(temporary, listed, users, lambda node: prod(shape_of(node)) > largest)


def chain_at_any_size(product: Node, listed: Sequence[Node], users: Counter[Node]) -> Chain | None:
    """From a product to others, even where its result is no larger than theirs."""
    alike = {product}
    for node in listed:
        is_elementwise = isinstance(node, nodes.Apply | nodes.View | nodes.Reshape | nodes.Gather)
        if is_elementwise and node.size >= product.size and not alike.isdisjoint(node.operands):
            alike.add(node)
    chain = _chain(product, listed, users, alike.__contains__)
    if not (chain and any(map(is_product, chain.members[1:]))):
        return None
    members = set(chain.members)
    return chain._replace(is_large=lambda x: x in alike if x in members else x.shape == product.shape)


def is_batched(node: Node) -> bool:
    """Whether it is a product in which each matrix has factors of its own."""
    return is_product(node) and all(prod(x.shape[:-2]) > 1 for x in operands_of(node))


def _chain(
    temporary: Node, listed: Sequence[Node], users: Counter[Node], is_large: Callable[[Node], bool]
) -> Chain | None:
    following, consumers = dependents(temporary, listed), {temporary}
    for node in following:
        if any(isinstance(node, nodes.Result) or is_large(x) for x in consumers.intersection(node.uses())):
            consumers.add(node)
    needed = nodes.needed_by(consumers, list(following))
    members = [node for node in following if node in needed]
    inside = Counter(used for node in members for used in node.uses())
    results = [node for node in members if users[node] > inside[node]]
    if any(map(is_large, results)):
        return None
    return Chain([node for node in members if not is_product_call(node)], results, is_large)


def part_of(node: Node, crossings: Sequence[Crossing]) -> Part:
    return Part(node, tuple(crossing.axes.get(node) for crossing in crossings))


def steps_of(
    chain: Chain,
    crossings: Sequence[Crossing],
    listed: Sequence[Node],
    users: Counter[Node],
    *,
    is_banded: bool,
) -> Steps | None:
    """With the earlier work, such as a mask's, that each strip does its own part of.

    If it `is_banded`, the last crossings are the rows and the columns. What has no rows serves all bands.
    """
    of_positions: set[Node] = set()
    for node in listed:
        if of_positions.issuperset(node.uses()):
            of_positions.add(node)
    wanted: dict[Node, dict[Part, None]] = defaultdict(dict)
    for node in chain.results:
        wanted[node][part_of(node, crossings)] = None
    members, inside, steps = set(chain.members), Counter[Node](), Steps()

    def is_worth_cutting(node: Node) -> bool:
        is_cheap = isinstance(node, nodes.Apply | nodes.View | nodes.Gather)
        is_private = inside[node] == users[node] and (is_cheap or chosen("large", chain.is_large(node)))
        is_plain = is_product(node) or not isinstance(node, nodes.Result)
        return is_plain and (is_private or node in of_positions or is_made_of_pairs(node))

    for node in reversed(listed):
        if node in wanted and (node in members or is_worth_cutting(node)):
            cut = {part: sources for part in wanted[node] if (sources := _sources(part, crossings))}
            if node in members and len(cut) < len(wanted[node]):
                return None
            steps |= cut
            inside.update(operands_of(node) if cut else ())
            for source in (source for sources in cut.values() for source in sources):
                is_shared = is_banded and source.axes[-2] is None and source.node not in of_positions
                shared = source.whole_along(-1) if is_shared else source
                if any(axis is not None for axis in shared.axes):
                    wanted[source.node][shared] = None
    return dict(reversed(steps.items()))


def _sources(part: Part, crossings: Sequence[Crossing]) -> list[Part] | None:
    """The part of each operand that it needs."""
    (node, axes), columns = part, []
    operands = operands_of(node)
    for axis, crossing in zip(axes, crossings, strict=True):
        column: Sequence[int | None] | None = [None] * len(operands)
        if node in crossing.folds:
            column = combined_axes(node)
        elif axis is not None:
            column = operand_axes(node, axis)
        if not column or any(
            at is not None and shape_of(x)[at] % crossing.units
            for x, at in zip(operands, column, strict=True)
        ):
            return None
        columns.append(column)
    return list(map(Part, operands, zip(*columns, strict=True)))
