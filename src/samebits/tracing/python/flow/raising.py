"""An exception that is raised only if a run-time condition holds becomes a check of the tape."""

from __future__ import annotations

from typing import Any

from samebits.ir.types import BOOL
from samebits.source import INTERPRETED
from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Node
from samebits.tracing.core.refusals import Raised, refusal
from samebits.tracing.core.state import builder, current
from samebits.tracing.core.tracer import WEAK, lift
from samebits.tracing.python.flow.arms import Arm
from samebits.tracing.python.state.effects import SideEffects
from samebits.tracing.python.tracebacks import with_frames


class Unreachable(Exception):
    """What a call raises if all its paths have faulted. No run gets as far."""


def fault(raised: Raised, frame: Any) -> None:
    """End the present path of a frame with this exception."""
    if raised.reworded or not raised.is_catchable:  # samebits' own view of the values may be to blame
        raise raised
    if type(raised.error) is Unreachable:
        return
    frames = INTERPRETED.get()
    if any(each.may_catch() for each in frames[: frames.index(frame)]):
        why = f"a caller may catch this `{type(raised.error).__name__}`, which only some runs raise"
        raise refusal(why, "catch it in the function that raises it, or return a flag")
    b, heap = builder(), current().heap
    effects = SideEffects(heap)
    finish = effects.finish(raised.error)
    objects = list(map(heap.fixed, effects.outer_objects))
    values = list(map(lift, effects.tracers))
    shown = [at for at, each in enumerate(values) if not (each.shape or each.type.is_complex)][
        : nodes.MOST_DETAILS
    ]
    are_weak, lines = [each.kind is WEAK for each in values], list(raised.frames)
    kind = type(raised.error)

    def error(*numbers: Any) -> BaseException:
        known = {
            at: number.item() if are_weak[at] else number for at, number in zip(shown, numbers, strict=True)
        }
        try:
            made = finish([known.get(at, _Unshown()) for at in range(len(are_weak))], (), objects)
        except TypeError:  # a format that takes numbers alone
            made = kind.__new__(kind, "...")
        return with_frames(lines, made)

    never = b.constant(False, BOOL)
    b.check(never, never, error, *(values[at].node for at in shown))


class _Unshown:
    """A fault has room for a few numbers, so a message shows this for its others, and for arrays."""

    def __format__(self, spec: str) -> str:
        return "..."

    def __repr__(self) -> str:
        return "..."


def fault_unless(ok: Node, arm: Arm) -> None:
    """The arm ends in a fault on every path. If it has no other effect, it needs no branch."""
    b = builder()
    with b.nested(arm.tape):
        tape = b.finish([])
    *work, last = tape.nodes
    if isinstance(last, nodes.Check) and not work:
        span, b.span = b.span, last.span
        b.check(last.operands[0], b.op("or", ok, last.operands[1]), last.complaint, *last.operands[2:])
        b.span = span
    else:
        with b.nested():
            nothing = b.finish([])
        b.cond(ok, nothing, tape)
