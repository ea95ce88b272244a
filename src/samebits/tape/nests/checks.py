"""Make the checks of scalar loops cheap. They still fault at the same place.

for k in range(a, b): s += x[k]    ->    the turns in which k is inside x, unchecked; then any others
while x[k] > 0: k -= 1             ->    the same, until k leaves x
n = 3 * n if odd else n // 2       ->    both, and a select; the product may overflow unless `odd`
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from samebits.ir.types import I64
from samebits.tape.ir import nodes
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.integers import integer_of, range_of
from samebits.tape.ir.nodes import Constant, Node, Tape
from samebits.tape.ir.rewriting import Copier, inline
from samebits.tape.ir.symbolic import bounds, smaller
from samebits.tape.nests.costs import is_wide
from samebits.tape.transforms.loops import LoopWriter, counted, counting_body

_MOST_NODES = 300  # of a body that is compiled twice
_MOST_STEP, _MOST_EXTENT = 1 << 20, 1 << 40
_MOST_SPECULATED = 16  # nodes


def split_at_checks(b: Builder, loop: nodes.Loop, write: LoopWriter) -> Sequence[Node] | None:
    """The results of an innermost loop, if it checks indices that move evenly with its counter."""
    body, (count, *state) = loop.body, loop.operands
    if not _is_short_and_scalar(body):
        return None
    steps, extents = _steps_in(body), dict[Node, int]()
    for node in body.nodes:
        if (extent := _extent_of(node)) and (index := node.operands[0]) in steps:
            extents[index] = min(extent, extents.get(index, extent))
    moving = [extent for index, extent in extents.items() if steps[index]]
    if not moving:
        return None
    first = _Unchecked(b)
    first.copies[body.inputs[0]] = b.constant(0, I64)
    first.run([node for node in body.nodes if node in steps])
    safe, starts = count, dict[Node, int]()
    for index, extent in extents.items():
        inside = b.within(first.get(index), extent, "clamp")
        starts[index] = start = integer_of(inside)
        if step := steps[index]:
            safe = b.op("min", safe, b.integer((extent - 1 - start if step > 0 else start) // abs(step) + 1))
        safe = b.op("select", b.op("eq", first.get(index), inside), safe, 0)
    safe = b.within(safe, min(moving) + 1, "clamp")

    def unchecked(turn: int, state: list[Node]) -> list[Node]:
        moved = {index: b.integer(starts[index] + steps[index] * turn) for index in extents}
        known = {index: b.bounded(moved[index], 0, extent - 1) for index, extent in extents.items()}
        return _Knowing(b, known).inline(body, [b.integer(turn), *state])

    def checked(turn: int, state: list[Node]) -> list[Node]:
        return inline(b, body, [b.integer(integer_of(safe) + turn), *state])

    state = list(write(safe, counting_body(b, integer_of(safe), state, unchecked), state))
    return counted(b, integer_of(b.op("sub", b.op("max", count, 0), safe)), state, checked)


def split_while_inside(b: Builder, loop: nodes.While) -> Sequence[Node] | None:
    """The results of an innermost `while`, if it checks indices that move evenly with its state."""
    body, (go, *state) = loop.body, loop.operands
    if not _is_short_and_scalar(body):
        return None
    steps = steps_of_state(loop)
    ranges: dict[Node, tuple[int, int]] = {}  # in which each of those counters needs no check
    for node in nodes.walk(body):
        if (extent := _extent_of(node)) and (index := _as_offset(node.operands[0])).base in steps:
            low, high = ranges.get(index.base, (I64.lowest, I64.highest))
            ranges[index.base] = max(low, -index.addend), min(high, extent - 1 - index.addend)
    if not ranges or any(low >= high for low, high in ranges.values()):
        return None
    is_inside, starts, safe = go, dict[Node, int](), _MOST_EXTENT
    for counter, (low, high) in ranges.items():
        first, step = state[body.inputs.index(counter)], steps[counter]
        starts[counter] = start = integer_of(inside := b.op("max", b.op("min", first, high), low))
        is_inside = b.op("and", is_inside, b.op("eq", first, inside))
        safe = smaller(safe, (high - start if step > 0 else start - low) // abs(step) + 1)
    count = b.integer(safe)
    with b.nested():
        turn, _, *given = (b.input(*each.form) for each in (count, go, *state))
        number = integer_of(b.bounded(turn, 0, bounds(safe)[1] - 1))
        for counter, start in starts.items():
            moved = b.integer(start + steps[counter] * number)
            given[body.inputs.index(counter)] = b.bounded(moved, *ranges[counter])
        again, *left = inline(b, body, given)
        following = b.op("add", turn, 1)
        unchecked = b.finish([b.op("and", again, b.op("lt", following, count)), following, again, *left])
    _, go, *state = b.while_loop(is_inside, unchecked, [b.constant(0, I64), go, *state])
    with b.nested():
        checked = b.finish(inline(b, body, [b.input(*each.form) for each in state]))
    return b.while_loop(go, checked, state)


def steps_of_state(loop: nodes.While) -> dict[Node, int]:
    """The constant that each turn adds, for those inputs of the body that it only adds to."""
    pairs = zip(loop.body.inputs, map(_as_offset, loop.body.outputs[1:]), strict=True)
    return {given: left.addend for given, left in pairs if left.base is given and left.addend}


def _is_short_and_scalar(body: Tape) -> bool:
    inner = list(nodes.walk(body))
    return len(inner) <= _MOST_NODES and not any(
        isinstance(node, nodes.Iterated) or is_wide(node) for node in inner
    )


class _Offset(NamedTuple):
    base: Node
    addend: int = 0


def _as_offset(node: Node) -> _Offset:
    match node:
        case nodes.Check(operands=(value, *_)):
            return _as_offset(value)
        case nodes.Apply(op="add" | "sub", operands=(value, Constant() as known)) if node.form == (I64, ()):
            base, addend = _as_offset(value)
            if abs(step := range_of(known)[0]) <= _MOST_STEP:
                return _Offset(base, addend + (step if node.op == "add" else -step))
    return _Offset(node)


def _steps_in(body: Tape) -> dict[Node, int]:
    """What each turn adds to the nodes that follow from the counter and from nodes outside the loop."""
    steps = dict.fromkeys(body.captured, 0) | {body.inputs[0]: 1}
    for node in body.nodes:
        if (step := _step_of(node, steps)) is not None and abs(step) <= _MOST_STEP:
            steps[node] = step
    return steps


def _step_of(node: Node, steps: Mapping[Node, int]) -> int | None:
    if isinstance(node, nodes.Check):
        return steps.get(node.operands[0])
    if isinstance(node, nodes.Bounded):
        return 1 if isinstance(node.operands[0], nodes.Input) and steps.get(node.operands[0]) else None
    if not (isinstance(node, nodes.Apply | nodes.View | Constant) and all(x in steps for x in node.uses())):
        return None
    found = [steps[each] for each in node.operands]
    if not any(found):
        return 0
    match node:
        case nodes.Apply(op="add" | "sub" | "neg", shape=()):
            return sum(found) - 2 * found[-1] * (node.op != "add")
        case nodes.Apply(op="mul", shape=()):
            return next((sum(found) * range_of(x)[0] for x in node.operands if isinstance(x, Constant)), None)
    return None


def _extent_of(node: Node) -> int | None:
    """For the check that `Builder.within` makes of an index."""
    extent = 0
    if isinstance(node, nodes.Check) and node.form == (I64, ()):
        index, ok, *_ = node.operands
        match ok:
            case nodes.Apply(op="and", operands=(nodes.Apply(op="le", operands=(start, tested)), below)):
                ok = below if tested is index and range_of(start)[1] <= 0 else ok
        match ok:
            case nodes.Apply(op="lt", operands=(tested, Constant() as end)) if tested is index:
                extent = range_of(end)[0]
            case nodes.Apply(op="le", operands=(Constant() as start, tested)) if tested is index:
                extent = -range_of(start)[0]  # the bounds have settled the other end
    return extent if 0 < extent <= _MOST_EXTENT else None


class Wrap(NamedTuple):
    node: Node
    extent: int


def wrap_of(check: nodes.Check, tape: Tape) -> Wrap | None:
    """The node that counts a negative index back from the end, after this check of it."""
    if extent := _extent_of(check):
        for node in tape.nodes:
            match node:
                case nodes.Apply(
                    op="select",
                    operands=(
                        nodes.Apply(op="lt", operands=(tested, Constant(bits=0))),
                        nodes.Apply(op="add", operands=(moved, Constant(bits=addend))),
                        kept,
                    ),
                ) if tested is moved is kept is check and addend == extent:
                    return Wrap(node, extent)
    return None


class _Unchecked(Copier):
    def simple(self, node: Node, operands: list[Node]) -> Node:
        is_passed = isinstance(node, nodes.Check | nodes.Bounded)
        return operands[0] if is_passed else super().simple(node, operands)


class _Knowing(Copier):
    """Uses nodes with tighter bounds in place of some."""

    def __init__(self, b: Builder, known: Mapping[Node, Node]) -> None:
        super().__init__(b)
        self._known = known

    def get(self, node: Node) -> Node:
        return self._known.get(node) or super().get(node)


def speculated(b: Builder, condition: Node, then: Tape, otherwise: Tape) -> list[Node] | None:
    """A branch's results, if only checks keep the back ends from turning it into selects."""
    inner = [*then.nodes, *otherwise.nodes]
    if len(inner) > _MOST_SPECULATED or any(each.shape for each in (*inner, *then.outputs)):
        return None
    if not all(isinstance(node, nodes.Check) or _is_cheap(node) for node in inner):
        return None
    if not any(isinstance(node, nodes.Check) for node in inner):
        return None
    arms = _Excused(b, b.op("not", condition)).inline(then, ()), _Excused(b, condition).inline(otherwise, ())
    return [b.op("select", condition, *pair) for pair in zip(*arms, strict=True)]


def _is_cheap(node: Node) -> bool:
    if not isinstance(node, nodes.Apply) or any(each.type.is_float for each in (node, *node.operands)):
        return False
    return node.op not in ("floordiv", "mod") or isinstance(node.operands[1], Constant)


class _Excused(Copier):
    def __init__(self, b: Builder, excuse: Node) -> None:
        super().__init__(b)
        self._excuse = excuse

    def simple(self, node: Node, operands: list[Node]) -> Node:
        if isinstance(node, nodes.Check):
            operands[1] = self.b.op("or", operands[1], self._excuse)
        return super().simple(node, operands)
