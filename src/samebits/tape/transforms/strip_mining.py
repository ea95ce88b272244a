"""Strip mining: take a large product, and all that consumes it, a strip at a time.

    s = q @ k.T; p = softmax(s); y = p @ v    ->    for r in strips: y[r] = softmax(q[r] @ k.T) @ v

A *chain* starts at a large temporary of a product or a sort, and ends where its results are far smaller.
It is cut only along axes that none of its nodes combines, so every element is computed as before. Shapes must
be static.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from math import gcd, prod
from typing import NamedTuple

from samebits.ir.types import I64
from samebits.tape.fusion.options import Options, pairs_up
from samebits.tape.ir import nodes, windows
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Node, Shape, Tape
from samebits.tape.ir.rewriting import Copier, inputs_like
from samebits.tape.transforms.parallel_axes import is_along_lines, is_product, operand_axes, shape_of

_SHRINKING = 8  # times, from a chain's temporary to each of its results
_SHORTEST_SIDE = 128  # of a strip's matrices
_MOST_UNROLLED = 8  # strips

Axes = tuple[int | None, ...]  # for each cut, the axis of a node that it crosses, if any


class _Cut(NamedTuple):
    """It parts an axis of each node into equal `units`, and each strip takes so many."""

    units: int
    taken: int

    @property
    def strips(self) -> int:
        return -(-self.units // self.taken)


class _Chain(NamedTuple):
    members: dict[Node, Axes]  # in program order
    results: list[Node]
    cuts: list[_Cut]


def strip_mine(tape: Tape, options: Options) -> Tape:
    if not (options.fused and any(_temporaries(list(nodes.walk(tape)), options))):
        return tape
    miner = _StripMiner(options)
    return miner.b.finish(miner.inline(tape, miner.inputs(tape.inputs)))


def _temporaries(listed: Sequence[Node], options: Options) -> Iterator[Node]:
    """Those that would fill two strips: products, and operands that are made from far smaller arrays."""
    for user in listed:
        if is_product(user) or is_along_lines(user):
            for node in (*user.operands, user):
                is_large = node.size >= 2 * options.strip_size(node.type, 1)
                if is_large and (node is user or _is_made_of_pairs(node)):
                    yield node


def _is_made_of_pairs(node: Node) -> bool:
    return isinstance(node, nodes.Apply | nodes.Reduce) and pairs_up(node, through_folds=True)


class _StripMiner(Copier):
    def __init__(self, options: Options) -> None:
        super().__init__(Builder())
        self._options = options

    def inline(self, tape: Tape, arguments: Sequence[Node]) -> list[Node]:
        self.copies.update(zip(tape.inputs, arguments, strict=True))
        users, waiting, mined = nodes.users_of(tape), tape.nodes, set[Node]()
        for temporary in dict.fromkeys(_temporaries(waiting, self._options)):
            if temporary in waiting and (chain := _chain_from(temporary, waiting, users, self._options)):
                end = waiting.index(next(reversed(chain.members))) + 1
                following = _dependents(temporary, waiting[:end])
                put_off = [node for node in following if node not in chain.members]
                if not any(map(nodes.may_fault, put_off)):
                    self.run([node for node in waiting[:end] if node not in following])
                    self._write(chain, _feeders(chain, [x for x in tape.nodes if x not in mined], users))
                    mined.update(chain.members)
                    waiting = put_off + waiting[end:]
        self.run(waiting)
        return [self.get(output) for output in tape.outputs]

    def _write(self, chain: _Chain, feeders: Sequence[tuple[Node, Axes]]) -> None:
        b, count = self.b, prod(cut.strips for cut in chain.cuts)
        span, b.span = b.span, next(iter(chain.members)).span
        results = [b.make(nodes.Blank, node.type, node.shape, (), 0) for node in chain.results]
        if count <= _MOST_UNROLLED and self._ends_in_memory(chain):
            for number in range(count):
                results = _Strip(self, chain, b.constant(number, I64)).stored(feeders, results)
        else:
            with b.nested():
                strip = _Strip(self, chain, b.input(I64, ()))
                body = b.finish(strip.stored(feeders, inputs_like(b, results)))
            results = b.loop(b.constant(count, I64), body, results)
        self.copies.update(zip(chain.results, results, strict=True))
        b.span = span

    def _ends_in_memory(self, chain: _Chain) -> bool:
        """If not, results might be computed where they are read, which would keep all the strips alive."""
        large, settled = next(iter(chain.members)).size, set[Node]()
        for node in chain.members:
            is_long = isinstance(node, nodes.Reduce) and not self._options.folds_in_thread(node)
            follows = all(each in settled for each in node.operands if each in chain.members)
            if _SHRINKING * node.size <= large and (is_product(node) or is_long or follows):
                settled.add(node)
        return settled.issuperset(chain.results)


class _Strip:
    """The last along each cut overlaps the one before, so that all have one shape."""

    def __init__(self, outer: Copier, chain: _Chain, number: Node) -> None:
        self._outer, self._chain, b = outer, chain, outer.b
        self._parts: dict[tuple[Node, Axes], Node] = {}
        self._starts: list[Node] = []  # in units
        for cut in reversed(chain.cuts):
            start = b.op("mul", b.op("mod", number, cut.strips), cut.taken)
            self._starts.insert(0, b.op("min", start, cut.units - cut.taken))
            number = b.op("floordiv", number, cut.strips)

    def stored(self, feeders: Sequence[tuple[Node, Axes]], wholes: Sequence[Node]) -> list[Node]:
        """The chain's results, with this strip of each stored."""
        b, members, updated = self._outer.b, self._chain.members, []
        span = b.span
        for node, axes in (*feeders, *members.items()):
            b.span = node.span
            self._parts[node, axes] = self._computed(node, axes)
        b.span = span
        for node, whole in zip(self._chain.results, wholes, strict=True):
            shape, offsets = self._box(node, members[node])
            updated.append(
                b.update(whole, windows.whole(shape), shape, self._parts[node, members[node]], offsets)
            )
        return updated

    def _box(self, node: Node, axes: Axes) -> tuple[Shape, dict[int, Node]]:
        shape, offsets = list(shape_of(node)), {}
        for cut, start, axis in zip(self._chain.cuts, self._starts, axes, strict=True):
            if axis is not None:
                unit = shape[axis] // cut.units
                shape[axis], offsets[axis] = unit * cut.taken, self._outer.b.op("mul", start, unit)
        return tuple(shape), offsets

    def _part(self, node: Node, axes: Axes) -> Node:
        shape, offsets = self._box(node, axes)
        known = self._parts.get((node, axes))
        return known or self._outer.b.view(self._outer.get(node), windows.whole(shape), shape, offsets)

    def _computed(self, node: Node, axes: Axes) -> Node:
        b, shape, sources = self._outer.b, self._box(node, axes)[0], _sources(node, axes, self._chain.cuts)
        assert sources
        operands = list(map(self._part, node.operands, sources))
        match node:
            case nodes.View():
                return b.view(operands[0], node.window, shape)
            case nodes.Reshape():
                return b.reshape(operands[0], shape)
            case nodes.Gather():
                source, *indices = operands
                for axis, start in self._box(node.operands[0], sources[0])[1].items():
                    indices[axis] = b.op("sub", indices[axis], start)
                return b.gather(source, indices)
            case nodes.PrimitiveCall():
                return b.primitive(node.primitive, *operands)[0].operands[0]
            case nodes.Result():
                return b.make(nodes.Result, node.type, shape, tuple(operands), node.position)
        return self._outer.simple(node, operands)


def _dependents(first: Node, listed: Sequence[Node]) -> dict[Node, None]:
    found = {first: None}
    for node in listed:
        if not found.keys().isdisjoint(node.uses()):
            found[node] = None
    return found


def _chain_from(
    temporary: Node, listed: Sequence[Node], users: Counter[Node], options: Options
) -> _Chain | None:
    def is_large(node: Node) -> bool:
        return _SHRINKING * prod(shape_of(node)) > temporary.size

    dependents, consumers = _dependents(temporary, listed), {temporary}
    for node in dependents:
        if any(
            used in consumers and (is_large(used) or isinstance(node, nodes.Result)) for used in node.uses()
        ):
            consumers.add(node)
    needed = nodes.needed_by(consumers, list(dependents))
    members = [node for node in dependents if node in needed]
    inside = Counter(used for node in members for used in node.uses())
    results = [node for node in members if users[node] > inside[node]]
    if any(map(is_large, results)):
        return None

    shape = temporary.shape
    free = {
        axis: found for axis in range(len(shape)) if shape[axis] > 1 and (found := _followed(members, axis))
    }
    length = max((extent for axis, extent in enumerate(shape) if axis not in free), default=1)
    size, wanted = temporary.size, options.strip_size(temporary.type, length)
    cuts, crossed = list[_Cut](), list[dict[Node, int]]()
    for axis, found in free.items():
        units = gcd(*(shape_of(node)[found[node]] for node in members))
        most = units if axis < len(shape) - 2 else min(units, shape[axis] // _SHORTEST_SIDE)
        if (strips := min(size // wanted, most)) > 1:
            cuts.append(cut := _Cut(units, -(-units // strips)))
            crossed.append(found)
            size = size // units * cut.taken
    if not cuts:
        return None
    return _Chain({node: tuple(found[node] for found in crossed) for node in members}, results, cuts)


def _followed(members: Sequence[Node], axis: int) -> dict[Node, int] | None:
    """Where an axis of the first member is in each, unless one of them combines elements along it."""
    found: dict[Node, int] = {}
    for node in members:
        for own in range(len(shape_of(node))) if found else [axis]:
            sources = operand_axes(node, own) if shape_of(node)[own] > 1 else None
            if sources and all(found.get(x, at) == at for x, at in zip(node.operands, sources, strict=True)):
                found[node] = own
                break
        else:
            return None
    return found


def _feeders(chain: _Chain, listed: Sequence[Node], users: Counter[Node]) -> list[tuple[Node, Axes]]:
    """The earlier work, such as a mask's, that each strip does its own part of. It is in program order."""
    of_positions: set[Node] = set()
    for node in listed:
        if of_positions.issuperset(node.uses()):
            of_positions.add(node)
    large = next(iter(chain.members)).size // _SHRINKING
    wanted: dict[Node, dict[Axes, None]] = defaultdict(dict)
    inside, calls, feeders = Counter[Node](), set[Node](), list[tuple[Node, Axes]]()
    for node in reversed(listed):
        is_cheap = isinstance(node, nodes.Apply | nodes.View | nodes.Gather)
        is_private = inside[node] == users[node] and (is_cheap or prod(shape_of(node)) > large)
        is_own = (
            node in wanted
            and (is_product(node) or not isinstance(node, nodes.Result))
            and (is_private or node in of_positions or _is_made_of_pairs(node) or node in calls)
        )
        parts = [chain.members[node]] if node in chain.members else wanted[node] if is_own else ()
        cut = {axes: sources for axes in parts if (sources := _sources(node, axes, chain.cuts))}
        inside.update(node.operands if cut else ())
        calls.update(node.operands if cut and isinstance(node, nodes.Result) else ())
        for axes, sources in cut.items():
            feeders += [] if node in chain.members else [(node, axes)]
            for operand, own in zip(node.operands, sources, strict=True):
                if any(axis is not None for axis in own):
                    wanted[operand][own] = None
    return feeders[::-1]


def _sources(node: Node, axes: Axes, cuts: Sequence[_Cut]) -> list[Axes] | None:
    """The part of each operand that a part of the node needs."""
    columns = []
    for axis, cut in zip(axes, cuts, strict=True):
        column = [None] * len(node.operands) if axis is None else operand_axes(node, axis)
        if not column or any(
            at is not None and shape_of(x)[at] % cut.units
            for x, at in zip(node.operands, column, strict=True)
        ):
            return None
        columns.append(column)
    return list(zip(*columns, strict=True))
