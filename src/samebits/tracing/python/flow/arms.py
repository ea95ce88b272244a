"""One side of a branch, or the body of a loop: a nested tape, and a journal of what it changes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from samebits.tape.ir.builder import OpenTape
from samebits.tracing.core.state import Location, TraceScope, current


class Arm:
    """Its changes hold only while it is entered. `after` has the values that it left in their locations."""

    def __init__(self) -> None:
        self.scope = TraceScope(current(), follows_python=True)
        self.tape = OpenTape()
        self.after: dict[Location, Any] = {}

    @contextmanager
    def entered(self) -> Iterator[None]:
        trace, scope = self.scope.trace, self.scope
        outer, span = trace.scope, trace.b.span
        trace.scope, scope.is_open = scope, True
        for location, value in self.after.items():
            location.restore(value)
        try:
            with trace.b.nested(self.tape):
                yield
        finally:
            self.after = {location: location.read() for location in scope.before}
            for location, value in reversed(scope.before.items()):
                location.restore(value)
            trace.scope, scope.is_open, trace.b.span = outer, False, span

    def value_in(self, location: Location) -> Any:
        return self.after[location] if location in self.after else location.read()
