"""Write a traced turn as a loop. The turn takes a counter and the state, and gives a flag and the state."""

from __future__ import annotations

from collections.abc import Sequence

from samebits.ir.types import BOOL, I64
from samebits.tape.ir import rewriting, symbolic
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Apply, Constant, Node, Tape
from samebits.tape.ir.symbolic import bounds
from samebits.tracing.core.state import MOST_TURNS, builder


def counted_loop(count: int, tape: Tape, first: Sequence[Node]) -> list[Node]:
    """State that gains a constant at each turn is worked out from the counter instead."""
    b, (_, *state), outputs = builder(), tape.inputs, tape.outputs[1:]
    most = min(max(bounds(count)[1], 0), MOST_TURNS)
    steps = {
        at: step
        for at, (given, output) in enumerate(zip(state, outputs, strict=True))
        if (step := _step_of(given, output))
        and max(map(abs, bounds(integer_of(first[at])))) + abs(step) * most < I64.highest
    }
    if not steps:
        return b.loop(b.integer(count), Tape(tape.inputs, tape.nodes, outputs, tape.captured), first)
    with b.nested():
        counter, *inputs = rewriting.inputs_like(b, tape.inputs)
        turn = integer_of(b.bounded(counter, 0, symbolic.smaller(count - 1, most)))
        given = [
            b.integer(integer_of(first[at]) + steps[at] * turn) if at in steps else each
            for at, each in enumerate(inputs)
        ]
        body = b.finish(rewriting.inline(b, tape, [counter, *given])[1:])
    results = b.loop(b.integer(count), body, first)
    for at, step in steps.items():
        results[at] = b.integer(integer_of(first[at]) + step * symbolic.larger(count, 0))
    return results


def _step_of(given: Node, output: Node) -> int:
    step = 0
    while output is not given:
        if not isinstance(output, Apply) or output.form != (I64, ()) or output.op not in ("add", "sub"):
            return 0
        sign, (output, addend) = 1 if output.op == "add" else -1, output.operands
        if not isinstance(addend, Constant):
            return 0
        step += sign * I64.wrap(addend.bits)
    return step


def conditional_loop(count: int | None, tape: Tape, first: Sequence[Node]) -> list[Node]:
    """The tape's first output says whether to go on. The counter becomes state."""
    b = builder()
    with b.nested() as opened:
        opened.inputs, opened.nodes = list(tape.inputs), list(tape.nodes)
        following, again = b.op("add", tape.inputs[0], 1), tape.outputs[0]
        again = again if count is None else b.op("and", again, b.op("lt", following, count))
        body = b.finish([again, following, *tape.outputs[1:]])
    starts = b.constant(True, BOOL) if count is None else b.op("lt", 0, b.integer(count))
    return b.while_loop(starts, body, [b.constant(0, I64), *first])[1:]
