"""Find the eigenvectors and singular vectors that a function weights by their values, and refuse ties there.

Where two values are equal, the rules keep their vectors from turning into each other. That is right for
`u @ vh` and `s.prod()`, and for whatever is made of those. But `u * f(s) @ vh` loses a term with `f'`, which
no tangent or cotangent holds. So only the way that the results are used can tell the two apart.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple, TypeVar

from samebits.errors import LaunchValueError
from samebits.tape.derivatives.activity import Activity, Value, reached
from samebits.tape.ir import nodes
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.faults import Complaint
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import Form, Spectral
from samebits.tape.ir.rewriting import Copier
from samebits.tape.ir.symbolic import is_static

_Item = TypeVar("_Item")

_TIED = Complaint(
    LaunchValueError,
    "this matrix{element} has equal eigenvalues or singular values, or a singular value of zero, where the "
    "derivative of a result that combines them with their vectors cannot be found from the decomposition",
    "write the function without it (with `solve`, `inv`, products or a series), give the whole function a "
    "rule with sb.custom_vjp, or move the values apart by adding a small, uneven diagonal",
)


class Column(NamedTuple):
    call: int  # the number of a decomposition
    place: int  # that of the vector's value


class Vectors(NamedTuple):
    """Those that an item is made of. If it has an axis for them, they are in its order."""

    columns: tuple[Column, ...]
    axis: int | None = None  # counted from the end


def blended(parts: Iterable[Vectors | None]) -> Vectors:
    return Vectors(tuple(sorted({column for part in parts if part for column in part.columns})))


def weighted_columns(
    flows: Sequence[tuple[_Item, _Item]],
    matrices: Iterable[_Item],
    vectors: Mapping[_Item, Vectors],
    outputs: Collection[_Item],
    passed_on: Callable[[_Item, Mapping[_Item, Vectors], Vectors], Vectors | None],
) -> dict[int, set[int]]:
    """For each decomposition, the vectors that meet a weight before a sum over all of its vectors.

    A weight is whatever else varies, since values can also be had from a Rayleigh quotient or another call.
    `passed_on` takes an item, what is known, and a blend of its sources. It gives None for such a sum. The
    outputs meet too, since whoever gets them may combine them.
    """
    sources: dict[_Item, list[_Item]] = defaultdict(list)
    for source, user in flows:
        if user not in vectors:
            sources[user].append(source)
    inputs = {source for source, _ in flows if source not in sources and source not in vectors}
    weighted = reached({*matrices, *inputs}, ((source, user) for user in sources for source in sources[user]))
    known: dict[_Item, Vectors] = dict(vectors)
    before = None
    while known != before:  # a loop hands them back
        before = dict(known)
        for user, listed in sources.items():
            if (blend := blended(map(known.get, listed))).columns:
                new = blend if user in weighted else passed_on(user, known, blend)
                if new and known.setdefault(user, new) != new:
                    known[user] = blended([known[user], new])
    found: dict[int, set[int]] = defaultdict(set)
    for call, place in blended(map(known.get, (*weighted, *outputs))).columns:
        found[call].add(place)
    return found


def require_untied(
    b: PartsBuilder, call: Spectral, matrix: Form, values: Node, places: Iterable[int]
) -> Node:
    """A check that faults if one of the values at these places is tied."""
    count = values.shape[-1]
    tests = (b.op("eq", b.iota(count), place) for place in sorted(places))
    is_weighted = reduce(lambda x, y: b.op("or", x, y), tests)
    is_lost = b.op("and", is_weighted, call.are_tied(b, matrix, values))
    is_fine = b.op("not", b.reduce("or", is_lost, [len(values.shape) - 1]))
    return b.check(b.constant(0, values.type), is_fine, _TIED)


class Ties:
    """Those of a tape."""

    def __init__(self, activity: Activity) -> None:
        flows = activity.active_flows()
        users = dict.fromkeys(user for _, user in flows if isinstance(user, nodes.PrimitiveCall))
        calls = [(call, call.primitive) for call in users if isinstance(call.primitive, Spectral)]
        self._counts = [call.results[0].shape[-1] for call, _ in calls]
        vectors: dict[Value, Vectors] = {
            (call, at): Vectors(tuple(Column(number, k) for k in range(call.results[at].shape[axis])), axis)
            for number, (call, primitive) in enumerate(calls)
            for at, axis in enumerate(primitive.vector_axes, 1)
        }
        given: list[Value] = [call.operands[0] for call, _ in calls]
        found = weighted_columns(flows, given, vectors, activity.outputs, self._passed_on) if vectors else {}
        self.places: dict[Node, set[int]] = {calls[number][0]: places for number, places in found.items()}

    def _are_all(self, columns: tuple[Column, ...]) -> bool:
        call = columns[0].call
        return sorted(columns) == [(call, place) for place in range(self._counts[call])]

    def _passed_on(self, node: Value, known: Mapping[Value, Vectors], blend: Vectors) -> Vectors | None:
        if isinstance(node, nodes.Result):
            return known[node.operands[0], node.position]
        if isinstance(node, tuple):
            sides = node[0].tapes() if isinstance(node[0], nodes.Cond) else ()
            given = {known.get(side.outputs[node[1]]) for side in sides}
            return given.pop() if len(given) == 1 else blend
        if isinstance(node, nodes.Update):
            base, value = map(known.get, node.operands[:2])
            shown = base and _shown(base, node, node.operands[1].shape)
            return base if shown and value and shown.columns == value.columns else blend
        parts = {known[each] for each in node.operands if each in known}
        if isinstance(node, nodes.MatMul):
            left, right = map(known.get, node.operands)
            if left and right:
                is_sum = (left.axis, right.axis) == (-1, -2) and left.columns == right.columns
                return None if is_sum and self._are_all(left.columns) else blend
            (only,) = parts
            return only if only.axis == (-2 if left else -1) else blend
        if len(parts) != 1 or (axis := (only := parts.pop()).axis) is None:
            return blend
        source = node.operands[0].shape
        match node:
            case nodes.Apply() | nodes.Check() if node.shape[axis] == len(only.columns):
                return only
            case nodes.Reshape() if node.shape[axis:] == source[axis:]:
                return only
            case nodes.Reduce() if len(source) + axis in node.axes and self._are_all(only.columns):
                return None
            case nodes.View():
                return _shown(only, node, node.shape) or blend
        return blend


class TieChecker(Copier):
    """Writes a tape with the checks that its derivative needs."""

    b: PartsBuilder

    def __init__(self, b: PartsBuilder, ties: Ties) -> None:
        super().__init__(b)
        self.ties = ties

    def compound(self, node: nodes.Compound, operands: list[Node]) -> Sequence[Node]:
        results = super().compound(node, operands)
        if places := self.ties.places.get(node):
            assert isinstance(node, nodes.PrimitiveCall) and isinstance(node.primitive, Spectral)
            require_untied(self.b, node.primitive, operands[0].form, results[0], places)
        return results


def _shown(vectors: Vectors, node: nodes.View | nodes.Update, shape: nodes.Shape) -> Vectors | None:
    """Those in a node's window of this shape, if they are known."""
    if vectors.axis is None or len(node.window) + vectors.axis in node.moved:
        return None
    start, step, along = node.window[vectors.axis]
    if not is_static((start, step, count := shape[along] if step else 1)):
        return None
    columns = tuple(vectors.columns[start + step * at] for at in range(count))
    return Vectors(columns, along - len(shape) if step else None)
