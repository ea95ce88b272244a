"""A frame's control flow: the loop that runs its instructions, and those of them that jump."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Hashable, Iterator
from types import CodeType, MethodType
from typing import Any

from samebits.errors import Error
from samebits.introspection.guards import MISSING
from samebits.source import INTERPRETED, Span
from samebits.tape.ir.symbolic import UndecidedError
from samebits.tracing.core.refusals import Raised, refusal, reworded, unsupported
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import Tracer, unknown
from samebits.tracing.python.bytecode import NULL, Instruction
from samebits.tracing.python.flow import loops, paths, raising
from samebits.tracing.python.flow.counting import Counted
from samebits.tracing.python.flow.graph import Graph, PythonLoop
from samebits.tracing.python.flow.loops import Activation
from samebits.tracing.python.flow.paths import Path, Paths
from samebits.tracing.python.flow.raising import Escaping, Unreachable
from samebits.tracing.python.models.calls import call
from samebits.tracing.python.models.stdlib import iteration
from samebits.tracing.python.state import exceptions, optionals
from samebits.tracing.python.state.values import Deferred


class Controlled:
    """An instruction is a method. It gives None to go on, true to suspend the frame, or new paths.

    `f_code`, `f_lasti` and `f_lineno` are as in Python's frames, so that errors find the user's line.
    """

    def __init__(self, code: CodeType, graph: Graph, names: list[str], variables: list[Any]) -> None:
        self._trace = current()
        self._heap, self._scope = self._trace.heap, self._trace.scope
        self.f_code, self.f_lasti, self.graph, self.names = code, 0, graph, names
        self.variables, self.stored = variables, [0] * len(variables)
        self.stack: list[Any] = []
        self.position, self._limit = 0, graph.end
        self.is_suspended = False
        self.consume: Callable[[Any], Any] | None = None  # see `Generator.drain`
        self._activations: dict[int, Activation] = {}

    @property
    def f_lineno(self) -> int:
        return self.span_at(self.f_lasti).line

    def span_at(self, offset: int) -> Span:
        lines = (line for start, end, line in self.f_code.co_lines() if start <= offset < end)
        return Span(self.f_code.co_filename, next(lines, None) or self.f_code.co_firstlineno)

    def point_at(self, position: int) -> None:
        self.f_lasti = self.graph.instructions[position].offset
        self._trace.step()

    def span_of(self, loop: PythonLoop) -> Span:
        offsets = [self.graph.instructions[at].offset for at in (loop.header, *self.graph.latches(loop))]
        lines = (line for low, high, line in self.f_code.co_lines() for at in offsets if low <= at < high)
        return Span(self.f_code.co_filename, min(filter(None, lines), default=self.f_code.co_firstlineno))

    def site_of(self, loop: PythonLoop) -> Hashable:
        return self.f_code, loop.header

    def running(self) -> Iterator[Activation]:
        """Those of the loops that it is in."""
        return (
            run
            for header, run in self._activations.items()
            if self.position - 1 in self.graph.loops[header].members
        )

    def has_looped(self) -> bool:
        return bool(self._activations)

    def has_handler(self) -> bool:
        return self.graph.cleans_up(self.position - 1)

    def may_catch(self) -> bool:
        managers = (getattr(each, "__self__", each) for each in self.stack if type(each) is MethodType)
        return self.graph.may_catch(self.position - 1) or any(
            type(each) is contextlib.suppress for each in managers
        )

    def run(self, thrown: Raised | None = None) -> Any:
        """Go on until the frame returns or yields, and give that value."""
        if self._trace.escaping:
            raise raising.overtaken()
        frames, handled = INTERPRETED.get(), self._trace.handled
        frames.append(self)
        self.is_suspended, self._scope = False, self._trace.scope
        try:
            if thrown is not None:
                self._unwind(thrown)
            if (parted := self._go(self.graph.end)) is not None:
                if not (ends := paths.follow(self, parted, self.graph.end)):
                    raise Raised(Unreachable())
                if escaped := ends.pop(self.graph.escape, None):
                    self._trace.escaping = Escaping(escaped.flag, escaped.stack[-1], self.f_code)
                    if not ends:
                        self._trace.handled = handled
                        return None
                self._resume_from(*ends.popitem())
            return self.stack.pop()
        finally:
            frames.pop()

    def advance(self, position: int, path: Path, limit: int) -> Paths:
        self._resume_from(position, path)
        parted = self._go(limit)
        return {self.position: self._path()} if parted is None else parted

    def _path(self) -> Path:
        return Path(self.variables, [self._trace.handled, *self.stack], self.stored)

    def _resume_from(self, position: int, path: Path) -> None:
        self._trace.handled, *self.stack = path.stack
        self.position, self.variables, self.stored = position, list(path.variables), list(path.stored)

    def _go(self, limit: int) -> Paths | None:
        instructions, ranks = self.graph.instructions, self.graph.ranks
        while True:
            if self.stack and type(self.stack[-1]) is Deferred:
                self.stack[-1] = optionals.narrowed(self.stack[-1])
            instruction = instructions[self.position]
            self.position, self.f_lasti, self._limit = self.position + 1, instruction.offset, limit
            try:
                outcome = getattr(self, "_" + instruction.name)(instruction)
                if self._trace.escaping:
                    return self._pass_on(self._trace.escaping, instruction)
                if outcome is not None:
                    return None if outcome is True else outcome
            except Raised as raised:
                if self._trace.escaping:
                    raise raising.overtaken() from None
                self._unwind(raised, instruction)
            except UndecidedError as error:
                raise unknown(self._trace.b.integer(error.value)) from None
            except (Error, RecursionError, MemoryError):
                raise
            except Exception as error:  # a refusal, which no handler of the traced code may see
                ours = reworded(error) or unsupported(f"this use of Python ({type(error).__name__}: {error})")
                raise ours.with_traceback(error.__traceback__) from None
            if ranks[self.position] >= limit:
                return None

    def _unwind(self, raised: Raised, instruction: Instruction | None = None) -> None:
        """Go to the handler of the present instruction, or else pass the exception on."""
        handler, handled = (
            (instruction or self.graph.instructions[self.position - 1]).handler,
            self._trace.handled,
        )
        if handled and raised.error is not handled.error and raised.error.__context__ is None:
            raised.error.__context__ = handled.error
        if not any(code is self.f_code for code, _ in raised.frames[-1:]):
            raised.frames.append((self.f_code, self.f_lineno))
        is_conditional = self._trace.scope is not self._scope or type(raised.error) is Unreachable
        escapes = is_conditional and raising.is_users(raised) and raising.may_escape()
        if escapes and handler is None:
            self.stack, self.position = [raising.as_pending(raised)], self.graph.escape
            self._trace.handled = None
            return
        if handler is None or (is_conditional and not escapes and not self.may_catch()):  # a fault ends all
            raise raised
        if not raised.is_catchable:
            why = f"a body that may never run raises {raised.error!r}, which traced code cannot handle"
            raise raised.reworded or refusal(why, "test for that before the body, or mend its cause")
        self._trace.caught[id(raised.error)] = raised
        del self.stack[handler.depth :]
        self.stack += [NULL] * handler.pads + [exceptions.seen(raised.error)]
        self.position = handler.target

    def _pass_on(self, escaping: Escaping, instruction: Instruction) -> Paths:
        """Go on only if the function that this instruction has called did not raise."""
        if instruction.target is not None or instruction.name in ("send", "yield"):
            raise raising.overtaken()
        escaping.take()
        path, error = self._path(), raising.passing([(self.f_code, self.f_lineno)], escaping.error)
        if handler := instruction.handler:
            target, stack = handler.target, [*path.stack[: 1 + handler.depth], *[NULL] * handler.pads, error]
        else:
            target, stack = self.graph.escape, [None, error]
        sides: list[Paths] = [{self.position: path}, {target: path._replace(stack=stack)}]
        condition: Any = escaping.flag is not True and self._trace.b.op("not", escaping.flag)
        if self.graph.ranks[target] < self.graph.ranks[self.position]:
            sides, condition = sides[::-1], escaping.flag
        return paths.fork(self, condition, sides[0], sides[1], self.position - 1, self._limit)

    # Branches

    def _return(self, instruction: Instruction) -> None:
        self.stack, self.position = self.stack[-1:], self.graph.end

    def _jump(self, instruction: Instruction) -> None:
        assert instruction.target is not None
        self.position = instruction.target

    def _jump_if(self, instruction: Instruction) -> Paths | None:
        holds = call(operator.truth, self.stack.pop())
        if type(holds) is not bool:
            targets = [instruction.target or 0, self.position]
            return self._branch(holds.node, targets if instruction.argument else targets[::-1])
        if holds is instruction.argument:
            self._jump(instruction)
        return None

    def _branch(self, condition: Any, targets: list[int]) -> Paths:
        return paths.branch(self, condition, targets, self._path(), self.position - 1, self._limit)

    def _yield(self, instruction: Instruction) -> Paths | bool | None:
        if self.consume is None:
            if self._trace.scope is not self._scope:
                raise unsupported("a `yield` under a run-time condition", "append the items to a list")
            self.is_suspended = True
            return True
        stops = self.consume(self.stack.pop())
        self.stack.append(None)
        if type(stops) is Tracer:
            rest, end = (
                {self.position: self._path()},
                {self.graph.end: self._path()._replace(stack=[None, None])},
            )
            return paths.fork(
                self, self._trace.b.op("not", stops.node), rest, end, self.position - 1, self._limit
            )
        if stops:
            self._return(instruction)
        return None

    # Loops

    def _iterator_of(self, loop: PythonLoop) -> Any:
        header = self.graph.instructions[loop.header]
        return self.stack[-header.argument[0]] if header.name == "next" else None

    def _enter(self, instruction: Instruction) -> Paths | None:
        self._activations[instruction.argument] = Activation(self._trace.scope)
        if (iterator := self._iterator_of(self.graph.loops[instruction.argument])) is not None:
            if iteration.is_native(iterator):
                self._heap.changing(iterator)
        return self._repeat(instruction)

    def _repeat(self, instruction: Instruction) -> Paths | None:
        loop = self.graph.loops[instruction.argument]
        path = self._path()
        after = loops.begin_turn(self, loop, self._activations[loop.header], path, self._iterator_of(loop))
        self._resume_from(loop.header, path)
        return after

    def _next(self, instruction: Instruction) -> Paths | None:
        iterator, header = self.stack[-instruction.argument[0]], self.position - 1
        run = self._activations.get(header) or self._activations.setdefault(
            header, Activation(self._trace.scope)
        )
        is_guarded = self._trace.scope is not run.scope
        if is_guarded or run.left is not None:
            self._heap.reclaim(iterator)
        has_item = loops.has_item(run, iterator) if type(iterator) is Counted else True
        if type(has_item) is not bool:
            assert instruction.target is not None
            return paths.fork(
                self,
                has_item,
                {header: self._path()},
                {instruction.target: self._path()},
                header,
                self._limit,
            )
        item = (
            MISSING
            if not has_item
            else iterator.take()
            if type(iterator) is Counted
            else iteration.advance(iterator)
        )
        if is_guarded:
            self._heap.spend(iterator)
        if item is MISSING:
            self._jump(instruction)
        else:
            self.stack.append(item)
        return None

    def _end_for(self, instruction: Instruction) -> None:
        del self.stack[len(self.stack) - instruction.argument :]
        self._jump(instruction)
