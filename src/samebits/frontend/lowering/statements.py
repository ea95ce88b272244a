"""Lower the statements of one function."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, ClassVar, NamedTuple

from samebits.errors import CompileError
from samebits.frontend.builtins.intrinsics import UNNAMED
from samebits.frontend.lowering.expressions import Expressions
from samebits.frontend.lowering.loops import LoopVariables
from samebits.frontend.lowering.variables import RESULT
from samebits.frontend.python.definitions import default_of
from samebits.frontend.python.syntax import assigned_in
from samebits.frontend.semantics.conformance import conform
from samebits.frontend.semantics.joins import use
from samebits.frontend.semantics.operations import indexing
from samebits.frontend.semantics.sequences import iteration
from samebits.frontend.semantics.sequences.ranges import Counter, SureCounter, known_range
from samebits.frontend.semantics.values import (
    HELD_ELSEWHERE,
    MAX_ELEMENTS,
    NONE,
    UNNAMED_ARRAY,
    ArrayValue,
    Compound,
    Number,
    Range,
    ScalarValue,
    Static,
    Structured,
    Thing,
    Tuple,
    arrays_behind,
    describe,
    integer,
    is_0d,
    standing_for,
)
from samebits.ir.nodes import Const, Label, Value
from samebits.ir.types import F32, I64

_LONGEST_NESTED_CHAIN = 16  # an `if` with more clauses is laid out flat, so that its length costs no depth


class Consumer(NamedTuple):
    """A `for` statement, as the helper that yields its items sees it."""

    variables: LoopVariables
    site: Hashable
    assigned: Sequence[str]
    take: Callable[[Thing, Hashable], None]  # lowers a turn for an item, and for the place that yields it


class Statements(Expressions):
    """One pass over one function. A statement that fails is noted and skipped."""

    _exit: Label | None = None  # where a helper's `return` goes
    _loop: tuple[Label, ...] = ()  # where `break` and `continue` go
    _turns: tuple[Hashable, ...] = ()  # which turn it is of each unrolled loop around
    _lent: frozenset[Hashable] = frozenset()  # the 0-d arrays among the arguments

    def run(self, arguments: dict[str, Thing], *, launched: bool) -> Thing:
        """Lower the body, as a kernel's if it is `launched`, and give its result."""
        emit, tree, call = self.emit, self.source.tree, self.emit.span
        with self.variables.exit_point() as end:
            self._exit = None if launched else end
            for parameter in ast.iter_child_nodes(tree.args):
                if isinstance(parameter, ast.arg):
                    self._receive(parameter, arguments[parameter.arg], launched)
            self._statements(tree.body)
            if emit.reachable and not self.variables.failed:
                emit.span = self.span(tree)
                self._finish(NONE)
        emit.span = call
        if launched or self.variables.failed:
            return NONE
        if not emit.reachable:
            raise emit.error(f"`{self.source.name}` never returns", "give its loop a way out")
        return self.variables.read(RESULT)

    def _receive(self, parameter: ast.arg, thing: Thing, launched: bool) -> None:
        name, source = str(parameter.arg), self.source
        self.emit.span = self.span(parameter)
        is_default = isinstance(thing, Static) and thing.object is default_of(source.plain, name)
        is_starred = name == getattr(source.tree.args.vararg, "arg", None)
        if name in source.annotations and not is_starred and not is_default:
            thing = conform(self.emit, thing, source.annotations[name], f"`{name}`", launched=launched)
        self._lent |= arrays_behind(thing)
        self.variables.write(parameter.arg, thing)

    def _statements(self, body: Sequence[ast.stmt]) -> None:
        emit = self.emit
        for node in body:
            if not emit.reachable:
                return
            emit.span = self.span(node)
            checkpoint, bindings = emit.checkpoint(), self.variables.bindings
            try:
                emit.spend()
                lower = self._STATEMENTS.get(type(node))
                if lower is None:
                    raise self.refuse(node)
                lower(self, node)
                for name in self.names.dying.get(node, ()):  # or every later branch would carry it along
                    self.variables.forget(name)
            except CompileError as error:
                if emit.gave_up:
                    raise emit.first_error or error from None
                emit.note(error)
                emit.roll_back(checkpoint)
                self.variables.recover(bindings, self._assigned(node))

    def _assigned(self, statement: ast.stmt) -> Sequence[str]:
        return assigned_in(statement)

    def _yield(self, node: ast.Yield) -> None:
        raise self.refuse(node)

    def _expression(self, node: ast.Expr) -> None:
        if isinstance(node.value, ast.Yield):
            self._yield(node.value)
        elif not isinstance(node.value, ast.Constant):
            result = self.evaluate(node.value, for_effect=True)
            if isinstance(result, Static) and callable(result.object):
                raise self.emit.error(f"this names {describe(result)}, but does not call it", "add `()`")

    def _assert(self, node: ast.Assert) -> None:
        text = node.msg.value if isinstance(node.msg, ast.Constant) else node.msg and ast.unparse(node.msg)
        if isinstance(node.msg, ast.Name) and isinstance(named := self.evaluate(node.msg), Static):
            text = named.object
        message = f"the assertion `{ast.unparse(node.test)}` failed" + (f": {text!s}" if text else "")
        self.emit.require(self.condition(node.test), message)

    # Assignment

    def _assign(self, node: ast.Assign) -> None:
        thing = self.evaluate(node.value, may_round=True)
        for target in node.targets:
            self.destructure(target, thing, self._bind)

    def _annotated(self, node: ast.AnnAssign) -> None:
        if node.value:
            thing, note = self.evaluate(node.value), self.evaluate(node.annotation)
            if not isinstance(note, Static):
                raise self.emit.error(f"{describe(note)} is not a type", "annotate with one like sb.f32")
            self._bind(
                node.target, conform(self.emit, thing, note.object, f"`{self.span(node.target).text()}`")
            )

    def _augmented(self, node: ast.AugAssign) -> None:
        emit = self.emit
        if isinstance(node.target, ast.Name):
            old = self.evaluate(node.target)
            if is_0d(old):
                why = f"`{node.target.id}` is a 0-D array, and this would leave its element as it was"
                raise emit.error(why, f"update `{node.target.id}[()]`, or a variable that is read from that")
            new = self.combine(old, node.op, node.value, in_place=True)
            if isinstance(old, Number) and arrays_behind(old):
                new = self._updated_0d(node.target.id, self.symbol(node.op), old, new)
            return self._bind(node.target, new)
        place = self._place(node.target)
        if isinstance(place, indexing.Masked):
            return indexing.update(emit, place, self.symbol(node.op), self.evaluate(node.value))
        old = indexing.fetch(emit, place)
        new = self.combine(old, node.op, node.value, in_place=True)
        if new is not place:  # a view has been changed in place
            indexing.store(emit, place, new)

    def _updated_0d(self, name: str, symbol: str, old: Number, new: Thing) -> Thing:
        """NumPy changes a 0-d array in place. A new number does as well only if nothing else holds it."""
        arrays = arrays_behind(old)
        others = [state.thing for other, state in self.variables.bindings.items() if other != name]
        if arrays & {HELD_ELSEWHERE, *self._lent, *arrays_behind(Tuple(tuple(others)))}:
            effect = "also change it for another variable or function that may hold it"
        elif not (isinstance(new, Number) and new.type is old.type):
            effect = f"keep it {describe(old)}, though the result is {describe(new)}"
        else:
            return standing_for(new, arrays)
        raise self.emit.error(
            f"`{name}` may be a 0-d array, and NumPy's `{symbol}=` would {effect}",
            f"write `{name} = {name} {symbol} ...` for a new number; to change it in place, make an array "
            "of one element, as with np.zeros(1)",
        )

    def _bind(self, target: ast.expr, thing: Thing) -> None:
        emit, statement = self.emit, self.emit.span
        if isinstance(target, ast.Name):
            if isinstance(thing, ArrayValue) and thing.buffer.name in (UNNAMED_ARRAY, *UNNAMED.values()):
                thing.buffer.name = target.id
            self.variables.write(target.id, thing)
        else:
            place = self._place(target)
            use(emit, thing, as_f32=isinstance(place, ArrayValue) and place.buffer.type is F32)
            indexing.store(emit, place, thing)
            emit.span = statement

    def _place(self, target: ast.expr) -> indexing.Place:
        """The element or row that a target names. The current span becomes the target's."""
        emit = self.emit
        emit.span = self.span(target)
        if not isinstance(target, ast.Subscript):
            raise emit.error(
                "a kernel cannot assign to an attribute",
                "make a new record with `dataclasses.replace(r, name=value)` or a named tuple's `_replace`; "
                "to change an array that it holds, write `r.name[...]`",
            )
        owner = self.evaluate(target.value)
        if not isinstance(owner, ArrayValue | Structured):
            fix = (
                "make it an array, with np.array(...)"
                if isinstance(owner, Tuple)
                else "pass an array argument"
            )
            raise emit.error(f"only arrays can be assigned into, and this is {describe(owner)}", fix)
        return indexing.locate(emit, owner, self.index(target.slice))

    # Branches

    def _if(self, node: ast.If) -> None:
        emit, clauses = self.emit, [node]
        while len(rest := clauses[-1].orelse) == 1 and isinstance(rest[0], ast.If):
            clauses.append(rest[0])
        if len(clauses) > _LONGEST_NESTED_CHAIN:
            return self._flat_chain(clauses)
        condition = self.condition(node.test)
        if isinstance(condition, Const):
            return self._statements(node.body if condition.bits else node.orelse)
        emit.span = self.span(node.test)
        self.variables.branch(
            condition, partial(self._statements, node.body), partial(self._statements, node.orelse)
        )

    def _flat_chain(self, clauses: list[ast.If]) -> None:
        def take(clause: ast.If) -> None:
            self._statements(clause.body)
            self.variables.jump(done)

        with self.variables.exit_point() as done:
            for clause in clauses:
                condition = self.condition(clause.test)
                self.emit.span = self.span(clause.test)
                if not isinstance(condition, Const):
                    self.variables.branch(condition, partial(take, clause), lambda: None)
                elif condition.bits:
                    return self._statements(clause.body)
            self._statements(clauses[-1].orelse)

    def _return(self, node: ast.Return) -> None:
        self._finish(self.evaluate(node.value) if node.value else NONE)

    def _finish(self, result: Thing) -> None:
        emit = self.emit
        if self._exit is None:
            if not (isinstance(result, Static) and result.object is None):
                raise emit.error("a kernel cannot return a value", "write it to an array argument")
            return emit.leave()
        if "return" in self.source.annotations:
            result = conform(emit, result, self.source.annotations["return"], "the result")
        if not iteration.as_lazy(result):  # a generator reads the variables later
            self.variables.forget_all()
        self.variables.write(RESULT, result)
        self.variables.jump(self._exit)

    # Loops

    def _while(self, node: ast.While) -> None:
        emit = self.emit
        self._refuse_else(node)
        for done in self.variables.loop(self._site(node), self._assigned(node)):
            condition = self.condition(node.test)
            emit.span = self.span(node.test)
            if not isinstance(condition, Const):
                with emit.unless(condition):
                    self.variables.jump(done)
            elif not condition.bits:
                self.variables.jump(done)
            self._turn(node, done)

    def _for(self, node: ast.For) -> None:
        self._refuse_else(node)
        sequence = self.evaluate(node.iter)
        self.emit.span = self.span(node.iter)
        if isinstance(sequence, Compound):
            sequence = iteration.opened(self.emit, sequence)
        if steps := iteration.take_range(self.emit, sequence):
            self._range_loop(node, steps)
        elif walk := iteration.take_walk(self.emit, sequence):
            self._range_loop(node, Range(Const(I64, 0), walk.length, Const(I64, 1), weak=False), walk.item_at)
        elif generate := iteration.take_generator(self.emit, sequence):
            self._generated_loop(node, generate)
        else:
            self._unrolled(node, self._site(node), partial(iteration.iterate, self.emit, sequence))

    def _range_loop(
        self, node: ast.For, steps: Range, item_at: Callable[[Value], Thing] | None = None
    ) -> None:
        """A short loop is unrolled if a shape in it is not known otherwise, as that of `row[:k]` is not."""
        emit, restart, earlier = self.emit, self.variables.restart_point(), self.emit.first_error
        met = emit.run_time_shapes
        self._counted(node, steps, item_at)
        if earlier or not emit.first_error or emit.run_time_shapes == met:
            return
        numbers = known_range(iteration.fixed_range(emit, steps))
        if numbers is None or numbers[MAX_ELEMENTS:]:
            return

        def items() -> Iterator[Thing]:
            for number in takewhile(lambda _: not emit.first_error, numbers):
                position = Const.of(I64, number)
                yield (
                    item_at(position) if item_at else integer(number) if steps.weak else ScalarValue(position)
                )

        restart()
        self._unrolled(node, (self._site(node), "unrolled"), items)

    def _generated_loop(self, node: ast.For, generate: Callable[[Consumer], None]) -> None:
        def take(item: Thing, place: Hashable) -> None:
            self.emit.span = self.span(node.iter)
            self.destructure(node.target, item, self._bind)
            self._turns = (*outer, place)
            self._turn(node, done)
            self._turns = outer

        outer = self._turns
        with self.variables.exit_point() as done:
            generate(Consumer(self.variables, self._site(node), self._assigned(node), take))

    def _counted(self, node: ast.For, steps: Range, item_at: Callable[[Value], Thing] | None) -> None:
        emit, variables, assigned, numbers = (
            self.emit,
            self.variables,
            self._assigned(node),
            known_range(steps),
        )
        # The passes know only loops that test first, so a loop keeps that form where it can.
        is_sure = bool(numbers) and variables.rely_on(node, assigned)
        counter = SureCounter(emit, numbers) if numbers and is_sure else Counter(emit, steps)
        never_skipped = bool(numbers) and not is_sure
        for done in variables.loop(self._site(node), assigned, counter.variable, never_skipped=never_skipped):
            leave = partial(variables.jump, done)
            position = counter.enter(leave)
            item = item_at(position) if item_at else ScalarValue(position, steps.weak)
            self.destructure(node.target, item, self._bind)
            self._turn(node, done)
            emit.span = self.span(node.iter)
            counter.advance(leave)

    def _unrolled(self, node: ast.For, site: Hashable, items: Callable[[], Iterator[Thing]]) -> None:
        outer = self._turns
        for number, item, done in self.variables.unrolled_loop(site, self._assigned(node), items):
            self.destructure(node.target, item, self._bind)
            self._turns = (*outer, number)
            self._turn(node, done)
            self._turns, self.emit.span = outer, self.span(node.iter)

    def _site(self, loop: ast.For | ast.While) -> Hashable:
        return loop, self._turns

    def _turn(self, loop: ast.For | ast.While, done: Label) -> None:
        if not self.emit.reachable:
            return
        with self.variables.exit_point() as next_turn:
            outer, self._loop = self._loop, (done, next_turn)
            self._statements(loop.body)
            self._loop = outer

    def _jump(self, node: ast.Break | ast.Continue) -> None:
        self.variables.jump(self._loop[isinstance(node, ast.Continue)])

    def _refuse_else(self, loop: ast.For | ast.While) -> None:
        if loop.orelse:
            raise self.emit.error(
                "`else` after a loop is not part of the kernel language",
                "set a flag ahead of `break`, and test it after the loop",
            )

    _STATEMENTS: ClassVar[dict[type[ast.stmt], Callable[[Statements, Any], None]]] = {
        ast.Expr: _expression,
        ast.Pass: lambda self, node: None,
        ast.Assert: _assert,
        ast.Assign: _assign,
        ast.AnnAssign: _annotated,
        ast.AugAssign: _augmented,
        ast.If: _if,
        ast.Return: _return,
        ast.While: _while,
        ast.For: _for,
        ast.Break: _jump,
        ast.Continue: _jump,
    }
