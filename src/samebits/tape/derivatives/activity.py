"""Activity analysis: find the values that need a derivative.

A value is active if it varies with a chosen input, and a chosen output varies with it. Comparisons, indices
and rounding are steps, so nothing varies through them. One graph holds the nested tapes too, which makes
loops need no fixed point.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from samebits.errors import CompileError
from samebits.ir.types import BOOL, Type
from samebits.locking import cached_property
from samebits.tape.derivatives.refusals import no_derivative
from samebits.tape.ir import functions, nodes, windows
from samebits.tape.ir.nodes import Compound, Node, Tape

Value = Node | tuple[Node, int]  # or a compound node's result at a position
Flow = tuple[Value, Value]  # a value, and one that varies with it
_Vertex = TypeVar("_Vertex")

_STEPS = frozenset({"floor", "ceil", "trunc", "round", "floordiv", *functions.DRAWS})


def is_inexact(type_: Type) -> bool:
    return type_.part.is_float


class Activity:
    """Ask it `node in activity`."""

    def __init__(self, tape: Tape, inputs: Iterable[Node], outputs: Iterable[Node]) -> None:
        self._flows = flows = _flows_in(tape)
        self.outputs = outputs = list(outputs)
        self._active = reached(inputs, flows) & reached(outputs, map(_reversed, flows))
        for node in nodes.walk(tape):
            if node in self._active and node.type.is_integer:
                raise no_derivative("looking at the bits of a float", node.span)
            if node in self._active and isinstance(node, nodes.Custom):
                if self.among(node.sources[len(node.pullback.outputs) :]):
                    why = "this function varies with a value for which its rule gives no cotangent"
                    fix = "make that value an argument outside nondiff_argnums, or use sb.stop_gradient"
                    raise CompileError(why, node.span, fix)

    def __contains__(self, value: Value) -> bool:
        return value in self._active

    def active_flows(self) -> list[Flow]:
        return [flow for flow in self._flows if self._active.issuperset(flow)]

    def is_masked(self, node: Node) -> bool:
        """Whether every way from it to the outputs leads through a choice of elements."""
        return node not in self._unmasked

    @cached_property
    def _unmasked(self) -> set[Value]:
        return reached(self.outputs, (_reversed(flow) for flow in self._flows if not _chooses(*flow)))

    def among(self, listed: Sequence[Node]) -> list[int]:
        """The positions of the active ones."""
        return [at for at, node in enumerate(listed) if node in self._active]

    def results_of(self, node: Compound) -> list[int]:
        return [at for at in range(len(node.results)) if (node, at) in self._active]


def _chooses(source: Value, user: Value) -> bool:
    """Whether the user may leave out some of the source's elements."""
    match user:
        case nodes.View():
            return not windows.shows_all(user.window, user.shape, user.operands[0].shape)
        case nodes.Update():
            return source is user.operands[0]
        case nodes.Apply():
            return user.op == "select"
    return isinstance(user, nodes.Gather | nodes.Scatter)


def useful_for(tape: Tape, outputs: Iterable[Node]) -> set[Value]:
    """All that these vary with."""
    return reached(outputs, map(_reversed, _flows_in(tape)))


def _flows_in(tape: Tape) -> list[Flow]:
    """Except at a loop's inputs, those into a value come before those out of it."""
    found: list[Flow] = []
    for node in tape.nodes:
        for inner in node.tapes():
            found += _flows_in(inner)
        found += _flows(node)
    return found


def _reversed(flow: Flow) -> Flow:
    return flow[1], flow[0]


def reached(roots: Iterable[_Vertex], flows: Iterable[tuple[_Vertex, _Vertex]]) -> set[_Vertex]:
    edges: dict[_Vertex, list[_Vertex]] = defaultdict(list)
    for start, end in flows:
        edges[start].append(end)
    found = set(roots)
    waiting = list(found)
    while waiting:
        new = [each for each in edges.get(waiting.pop(), ()) if each not in found]
        found.update(new)
        waiting += new
    return found


def _flows(node: Node) -> Iterator[Flow]:
    if isinstance(node, nodes.Result):
        yield (node.operands[0], node.position), node
    elif isinstance(node, Compound):
        yield from _flows_through(node)
    else:
        yield from ((node.operands[at], node) for at in varying_operands(node))


def varying_operands(node: Node) -> Sequence[int]:
    """The positions of those that a simple node varies with. The bits of a float vary too."""
    if node.type is BOOL:
        return ()
    match node:
        case nodes.Apply():
            return varying_arguments(node.op, [each.type for each in node.operands], node.type)
        case nodes.Reduce():
            return () if node.op.startswith("arg") else (0,)
        case nodes.Update() | nodes.Scatter() | nodes.MatMul():
            return 0, 1
    return range(len(node.operands[:1]))


def varying_arguments(op: str, types: Sequence[Type], result: Type) -> Sequence[int]:
    """The same for an op or a function, on a tape or in a kernel."""
    if result is BOOL or op in _STEPS or (op == "cast" and types[0].is_float and not result.is_float):
        return ()
    return {"select": (1, 2), "copysign": (0,)}.get(op, range(len(types)))


def _flows_through(node: Compound) -> Iterator[Flow]:
    results = [(node, at) for at in range(len(node.results))]
    match node:
        case nodes.Cond():
            for side in node.tapes():
                yield from zip(side.outputs, results, strict=True)
        case nodes.Iterated():
            state = state_of(node)
            inputs, outputs = node.body.inputs[isinstance(node, nodes.Loop) :], outputs_of(node)
            yield from zip(node.operands[-len(inputs) :], inputs, strict=False)
            yield from zip(outputs, state, strict=False)
            yield from zip((*state, *outputs[len(state) :]), results, strict=True)
        case _:
            sources = node.sources if isinstance(node, nodes.Custom) else node.operands
            yield from ((source, node) for source in sources if is_inexact(source.type))
            yield from ((node, each) for each in results if is_inexact(node.results[each[1]].type))


def state_of(loop: nodes.Iterated) -> Sequence[Node]:
    """The inputs of the body that one turn hands to the next."""
    if isinstance(loop, nodes.Sweep | nodes.Map):
        return loop.body.inputs[: getattr(loop, "carries", 0)]
    return loop.body.inputs[isinstance(loop, nodes.Loop) :]


def outputs_of(loop: nodes.Iterated) -> Sequence[Node]:
    """The outputs of the body, one for each result."""
    return loop.body.outputs[isinstance(loop, nodes.While) :]
