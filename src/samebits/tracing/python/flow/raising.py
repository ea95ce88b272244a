"""An exception that is raised only if a run-time condition holds.

As a *fault* it is a check of the tape, which costs least. But it drops the call's effects, leaves its arrays
in any state, and has room for a few numbers only. If that would show, the function is traced again, and the
exception takes a *path* to a handler or out of each frame, as an early return does. It is then raised after
the effects, with all its values. Where there is no such path, the fault says what was not done.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

import numpy as np

from samebits.errors import CompileError, LaunchError
from samebits.ir.types import BOOL
from samebits.runtime.array import Array
from samebits.source import INTERPRETED, Span, caller_span
from samebits.tape.ir import nodes
from samebits.tape.ir.faults import MOST_DETAILS
from samebits.tape.ir.nodes import Node
from samebits.tracing.core.hints import Raising
from samebits.tracing.core.refusals import Raised, UnknownValueError
from samebits.tracing.core.state import builder, current
from samebits.tracing.core.tracer import ARRAY, WEAK, Tracer, ValueKind, lift
from samebits.tracing.python.flow.arms import Arm
from samebits.tracing.python.state import exceptions
from samebits.tracing.python.state.effects import SideEffects
from samebits.tracing.python.state.locations import HeapLocation
from samebits.tracing.python.state.values import Deferred, number_of_choice
from samebits.tracing.python.tracebacks import with_frames


class Unreachable(Exception):
    """What a call raises if all its paths have faulted. No run gets as far."""


@dataclass
class _Losses:
    """What Python would do before it raised an exception, and a fault does not."""

    effects: bool
    handlers: bool
    values: bool
    is_in_loop: bool  # so what follows may have been done in an earlier turn
    stores: bool = False  # earlier ones may be left out, and later ones made

    def listed(self) -> list[str]:
        phrases = {
            "make its assignments and prints": self.effects,
            "leave its arrays as Python would": self.stores,
            "run its `finally` and `__exit__` blocks": self.handlers,
            "show all the values in that message": self.values,
        }
        return [phrase for phrase, is_lost in phrases.items() if is_lost]

    def error(self, original: BaseException, where: Span) -> BaseException:
        if not (lost := self.listed()):
            return original
        why = f"this raised {original!r}, which stopped the call at once, so it did not {', or '.join(lost)}"
        fix = "raise it outside generators, callbacks, plans and the bodies of sb.loop, or return a flag"
        error = LaunchError(why, where, fix)
        error.__cause__ = original
        return error


def note_losses(has_effects: bool, has_stores: bool) -> bool:
    """Call this when all is traced. Gives whether any fault loses something."""
    for losses in current().faults:
        losses.effects |= losses.is_in_loop and has_effects
        losses.stores = has_stores
    return any(losses.listed() for losses in current().faults)


def fault(raised: Raised, frame: Any) -> None:
    """End the present path of a frame with this exception."""
    if raised.reworded or not raised.is_catchable:  # samebits' own view of the values may be to blame
        raise raised
    if type(raised.error) is Unreachable:
        return
    frames = INTERPRETED.get()
    if any(each.may_catch() for each in frames[: frames.index(frame)]):
        why = f"a caller may catch this `{type(raised.error).__name__}`, which only some runs raise"
        fix = "catch it in the function that raises it, or return a flag"
        raise UnknownValueError(why, caller_span(), fix).blaming(frozenset([Raising(None)]))
    callers = [(each.f_code, each.f_lineno) for each in reversed(frames[:-1])]
    b, trace, (make, values) = builder(), current(), _recipe(raised, callers)
    numbers = [at for at, each in enumerate(values) if not (each.shape or each.type.is_complex)]
    shown = numbers[:MOST_DETAILS]
    has_effects = trace.calls or trace.heap.log_in(trace.calls) or any(trace.heap.effects())
    losses = _Losses(
        effects=bool(has_effects),
        handlers=any(each.has_handler() for each in frames),
        values=len(shown) < len(values),
        is_in_loop=any(each.has_looped() for each in frames),
    )
    trace.faults.append(losses)
    kind, count = type(raised.error), len(values)
    where = Span(raised.frames[0][0].co_filename, raised.frames[0][1])

    def error(*numbers: Any) -> BaseException:
        known = dict(zip(shown, numbers, strict=True))
        try:
            original = make(*(known.get(at, _Unshown()) for at in range(count)))
        except TypeError:  # a format that takes numbers alone
            original = with_frames(lines, kind.__new__(kind, "..."))
        return losses.error(original, where)

    never, lines = b.constant(False, BOOL), [*raised.frames, *callers]
    b.check(never, never, error, *(values[at].node for at in shown))


def _recipe(
    raised: Raised, callers: Sequence[tuple[CodeType, int]] = ()
) -> tuple[Callable[..., BaseException], list[Tracer]]:
    """A function that makes the exception anew, from the real values of these tracers."""
    heap = current().heap
    effects = SideEffects(heap)
    finish = effects.finish(raised.error)
    objects = list(map(heap.fixed, effects.outer_objects))
    values = list(map(lift, effects.tracers))
    kinds, lines = [each.kind for each in values], [*raised.frames, *callers]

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
    current().scope.note(ok, True)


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
    return scope is trace.root and not any(
        each.f_code in trace.hints.faulting
        or (each.f_code.co_flags & inspect.CO_GENERATOR and not each.consume)
        for each in frames
    )


def as_pending(raised: Raised) -> Deferred:
    """The exception as a run makes it, since only a run that takes this path has its values."""
    if type(raised.error) is exceptions.Pending:
        return passing(raised.frames[1:], exceptions.seen(raised.error))
    make, values = _recipe(raised)
    maker = Deferred(object, functools.partial(functools.partial, make), *values)
    return exceptions.pending([kind := type(raised.error)], maker, number_of_choice(kind))


def _wrapped(error: Deferred, function: Callable[..., BaseException], *args: Any) -> Deferred:
    """The function takes these, and then what makes the exception."""
    maker = Deferred(object, functools.partial(functools.partial, function), *args, error.args[0])
    return exceptions.pending(exceptions.kinds_of(error), maker, error.args[1])


def passing(frames: Sequence[tuple[CodeType, int]], error: Deferred) -> Deferred:
    """That exception once it has left these frames too."""
    return _wrapped(error, functools.partial(_passed, frames))


def restoring(error: Deferred, location: Any, value: Any) -> Deferred | None:
    """That exception, which first puts a value in a location, whatever the call's effects have left there.

    None if a handler could look at the location before then.
    """
    is_outer = type(location) is HeapLocation and current().heap.outer(location.holder)
    if not is_outer or not location.write or any(each.has_handler() for each in INTERPRETED.get()):
        return None
    return _wrapped(error, functools.partial(_restored, location.write), location.holder, value)


def _restored(
    write: Callable[[Any, Any], None], holder: Any, value: Any, make: Callable[[], BaseException]
) -> BaseException:
    write(holder, value)
    return make()


def _passed(frames: Sequence[tuple[CodeType, int]], make: Callable[[], BaseException]) -> BaseException:
    error = make()
    return with_frames(frames, error, error.__traceback__)


class Escaping:
    """A frame has ended, and has raised if `flag` holds. Nothing may happen until its caller tests that."""

    def __init__(self, flag: Node | bool, error: Deferred, code: CodeType) -> None:
        self.flag, self.error, self.code, self._progress = flag, error, code, _progress()

    def take(self) -> None:
        if _progress() != self._progress:
            raise overtaken()
        current().escaping = None

    def or_else(self, returned: Any) -> Deferred:
        """The result of the jitted function itself."""
        self.take()
        flag = self.flag if isinstance(self.flag, bool) else Tracer(self.flag, WEAK)
        return Deferred(object, _raise_if, flag, self.error.args[0], returned)


def _progress() -> tuple[Any, ...]:
    trace = current()
    return trace.scope, trace.operations, trace.heap.changes, len(trace.calls)


def _raise_if(has_raised: Any, make: Callable[[], BaseException], returned: Any) -> Any:
    if has_raised:
        raise make()
    return returned


def overtaken() -> CompileError:
    why, fix = "this goes on after a call that may have raised", "call it in a statement of its own"
    return UnknownValueError(why, caller_span(), fix).blaming(frozenset([Raising(current().escaping.code)]))
