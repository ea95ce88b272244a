"""The generators of traced code."""

from __future__ import annotations

from collections.abc import Callable
from types import GeneratorType
from typing import Any

from samebits.tracing.core.refusals import Raised, refusal
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import Tracer
from samebits.tracing.python.frames import Controlled
from samebits.tracing.python.models.calls import call, model
from samebits.tracing.python.state import exceptions


class Generator:
    """A frame that can be resumed."""

    gi_frame = None

    def __init__(self, frame: Controlled) -> None:
        self._frame: Controlled | None = frame
        current().generators.append(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return GeneratorType

    def resume(self, sent: Any) -> Any:
        """Send a value in, or throw a `Raised`."""
        if not isinstance(sent, Raised):
            current().heap.require_unspent(self)
        frame, self._frame = self._frame, None
        if frame is None:
            raise sent if isinstance(sent, Raised) else Raised(StopIteration())
        current().heap.changing(self)
        if not isinstance(sent, Raised) and _has_lost_values(frame):
            why = "this goes on with a generator after a run-time condition, such as that of a `break`"
            raise refusal(why, "write the generator's loop here, or move the condition into the generator")
        is_delegating = frame.is_suspended and frame.graph.instructions[frame.position - 2].name == "send"
        if isinstance(sent, Raised) and is_delegating:
            frame.position -= 2
        frame.stack.append(sent)
        try:
            value = frame.run(sent if isinstance(sent, Raised) and not is_delegating else None)
        except Raised as raised:
            if isinstance(raised.error, StopIteration):
                raise Raised(RuntimeError("generator raised StopIteration")) from None
            raise
        if not frame.is_suspended:
            raise Raised(StopIteration(value))
        self._frame = frame
        return value

    def drain(self, consume: Callable[[Any], Any]) -> bool:
        """Pass each item to `consume`, until that gives true. So its loops and branches can be the tape's.

        Gives False, and does nothing, if it has started or delegates to another.
        """
        frame = self._frame
        if (
            frame is None
            or frame.is_suspended
            or any(each.name == "send" for each in frame.graph.instructions)
        ):
            return False
        frame.consume = consume
        try:
            self.resume(None)
        except Raised as raised:
            if not isinstance(raised.error, StopIteration):
                raise
        return True

    def __iter__(self) -> Generator:
        return self

    def __next__(self) -> Any:
        return self.resume(None)

    def send(self, value: Any) -> Any:
        return self.resume(value)

    def throw(self, kind: Any, error: Any = None, traceback: Any = None) -> Any:
        error = (call(kind) if isinstance(kind, type) else kind) if error is None else error
        return self.resume(exceptions.raised(error))

    def close(self) -> None:
        try:
            self.throw(GeneratorExit())
        except Raised as raised:
            if not isinstance(raised.error, GeneratorExit | StopIteration):
                raise


def _has_lost_values(frame: Controlled) -> bool:
    """A suspended frame takes no part in joins, so it loses what it made in a branch that has ended."""
    live = [frame.variables[number] for number in frame.graph.live[frame.position]]
    return any(type(each) is Tracer and not each.scope.is_open for each in (*live, *frame.stack))


for _method in (Generator.__iter__, Generator.__next__, Generator.send, Generator.throw, Generator.close):
    model(_method)(_method)
