"""An exception that is raised only if a run-time condition holds.

As a *fault* it is a check of the tape, which costs least, but it drops the call's effects and has room for
a few numbers only. If that would show, the function is traced again, and the exception takes a *path* out of
each frame, as an early return does. It is then raised after the effects, with all its values.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import numpy as np

from samebits.errors import CompileError
from samebits.ir.types import BOOL
from samebits.runtime.array import Array
from samebits.source import INTERPRETED
from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Node
from samebits.tracing.core.refusals import Raised, refusal
from samebits.tracing.core.state import builder, current
from samebits.tracing.core.tracer import ARRAY, WEAK, Tracer, ValueKind, lift
from samebits.tracing.python.flow.arms import Arm
from samebits.tracing.python.state.effects import SideEffects
from samebits.tracing.python.state.values import Deferred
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
    b, trace, (make, values) = builder(), current(), _recipe(raised)
    numbers = [at for at, each in enumerate(values) if not (each.shape or each.type.is_complex)]
    shown = numbers[: nodes.MOST_DETAILS]
    has_effects = trace.calls or trace.heap.log_in(trace.calls) or any(trace.heap.effects())
    trace.faults_lose |= bool(has_effects) or len(shown) < len(values) or frame.has_handler()
    trace.faults_in_loops |= any(each.has_looped() for each in frames)
    kind, count = type(raised.error), len(values)

    def error(*numbers: Any) -> BaseException:
        known = dict(zip(shown, numbers, strict=True))
        try:
            return make(*(known.get(at, _Unshown()) for at in range(count)))
        except TypeError:  # a format that takes numbers alone
            return with_frames(lines, kind.__new__(kind, "..."))

    never, lines = b.constant(False, BOOL), list(raised.frames)
    b.check(never, never, error, *(values[at].node for at in shown))


def _recipe(raised: Raised) -> tuple[Callable[..., BaseException], list[Tracer]]:
    """A function that makes the exception anew, from the real values of these tracers."""
    heap = current().heap
    effects = SideEffects(heap)
    finish = effects.finish(raised.error)
    objects = list(map(heap.fixed, effects.outer_objects))
    values = list(map(lift, effects.tracers))
    kinds, lines = [each.kind for each in values], list(raised.frames)

    def make(*given: Any) -> BaseException:
        return with_frames(lines, finish(list(map(_as_kind, given, kinds)), (), objects))

    return make, values


def _as_kind(value: Any, kind: ValueKind) -> Any:
    if isinstance(value, Array):
        value = value.numpy() if kind is ARRAY else value.numpy()[()]
    return value.item() if kind is WEAK and isinstance(value, np.generic) else value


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


# By paths


def is_users(raised: Raised) -> bool:
    return not raised.reworded and raised.is_catchable and type(raised.error) is not Unreachable


def may_escape() -> bool:
    """Whether an exception can leave the present frame, and all its callers, as a path."""
    trace, frames = current(), INTERPRETED.get()
    if not trace.hints.raises_by_paths:
        return False
    scope = trace.scope
    while scope.follows_python and scope.outer:
        scope = scope.outer
    is_generator = any(each.f_code.co_flags & inspect.CO_GENERATOR for each in frames)
    return scope is trace.root and not is_generator and not any(each.has_handler() for each in frames[:-1])


def maker_of(raised: Raised) -> Deferred:
    """Gives a function that makes the exception, since only a run that takes this path has its values."""
    make, values = _recipe(raised)
    return Deferred(object, functools.partial(functools.partial, make), *values)


def passing(frames: Sequence[tuple[CodeType, int]], maker: Deferred) -> Deferred:
    """The maker of that exception once it has left these frames too."""
    return Deferred(object, functools.partial(functools.partial, _passed, frames), maker)


def _passed(frames: Sequence[tuple[CodeType, int]], make: Callable[[], BaseException]) -> BaseException:
    error = make()
    return with_frames(frames, error, error.__traceback__)


class Escaping:
    """A frame has ended, and has raised if `flag` holds. Nothing may happen until its caller tests that."""

    def __init__(self, flag: Node | bool, maker: Deferred) -> None:
        self.flag, self.maker, self._progress = flag, maker, _progress()

    def take(self) -> None:
        if _progress() != self._progress:
            raise overtaken()
        current().escaping = None

    def or_else(self, returned: Any) -> Deferred:
        """The result of the jitted function itself."""
        self.take()
        flag = self.flag if isinstance(self.flag, bool) else Tracer(self.flag, WEAK)
        return Deferred(object, _raise_if, flag, self.maker, returned)


def _progress() -> tuple[Any, ...]:
    trace = current()
    return trace.scope, trace.operations, trace.heap.changes, len(trace.calls)


def _raise_if(has_raised: Any, make: Callable[[], BaseException], returned: Any) -> Any:
    if has_raised:
        raise make()
    return returned


def overtaken() -> CompileError:
    return refusal("this goes on after a call that may have raised", "call it in a statement of its own")
