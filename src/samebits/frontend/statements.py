"""Lower the statements of one function."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from samebits.errors import CompileError
from samebits.frontend import arithmetic, indexing
from samebits.frontend.conformance import conform
from samebits.frontend.expressions import Expressions
from samebits.frontend.intrinsics import UNNAMED
from samebits.frontend.ranges import Counter, SureCounter, known_range
from samebits.frontend.syntax import assigned_in
from samebits.frontend.values import NONE, Array, Range, Scalar, Static, Thing, Tuple, describe
from samebits.frontend.variables import RESULT
from samebits.ir.nodes import Const, Label

_LONGEST_NESTED_CHAIN = 16  # an `if` with more clauses is laid out flat, so that its length costs no depth


class Statements(Expressions):
    """One pass over one function. A statement that fails is noted and skipped."""

    failed = False
    _exit: Label | None = None  # where a helper's `return` goes
    _loop: tuple[Label, ...] = ()  # where `break` and `continue` go

    def run(self, arguments: dict[str, Thing], *, launched: bool) -> Thing:
        """Lower the body, as a kernel's if it is `launched`, and give its result."""
        emit, tree, call = self.emit, self.source.tree, self.emit.span
        with emit.exit_point() as end:
            self._exit = None if launched else end
            for parameter in ast.iter_child_nodes(tree.args):
                if isinstance(parameter, ast.arg):
                    self._receive(parameter, arguments[parameter.arg], launched)
            self._statements(tree.body)
            if emit.reachable and not self.failed:
                emit.span = self.span(tree)
                self._finish(NONE)
        emit.span = call
        if launched or self.failed:
            return NONE
        if not emit.reachable:
            raise emit.error(f"`{self.source.name}` never returns", "give its loop a way out")
        result = self.variables.read(RESULT)
        self.variables.forget_all()
        return result

    def _receive(self, parameter: ast.arg, thing: Thing, launched: bool) -> None:
        name, declared = parameter.arg, self.source.signature.parameters.get(parameter.arg)
        self.emit.span = self.span(parameter)
        is_default = declared and isinstance(thing, Static) and thing.object is declared.default
        if (
            name in self.source.annotations
            and parameter is not self.source.tree.args.vararg
            and not is_default
        ):
            thing = conform(self.emit, thing, self.source.annotations[name], f"`{name}`", launched=launched)
        self.variables.write(name, thing, promote=name not in self.names.replaced)

    def _statements(self, body: Sequence[ast.stmt]) -> None:
        emit = self.emit
        for node in body:
            if not emit.reachable:
                return
            emit.span = self.span(node)
            checkpoint = emit.checkpoint()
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
                self.failed = True
                emit.note(error)
                emit.roll_back(checkpoint)

    def _expression(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):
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
        thing = self.evaluate(node.value)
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
        emit, symbol = self.emit, self.symbol(node.op)
        if isinstance(node.target, ast.Name):
            old = self.evaluate(node.target)
            if isinstance(old, Array) and not old.ndim:
                why = f"`{node.target.id}` is a 0-D array, and this would leave its element as it was"
                raise emit.error(why, f"update `{node.target.id}[()]`, or a variable that is read from that")
            return self._bind(node.target, arithmetic.binary(emit, symbol, old, self.evaluate(node.value)))
        place = self._place(node.target)
        old = indexing.fetch(emit, place)
        indexing.store(emit, place, arithmetic.binary(emit, symbol, old, self.evaluate(node.value)))

    def _bind(self, target: ast.expr, thing: Thing) -> None:
        emit, statement = self.emit, self.emit.span
        if isinstance(target, ast.Name):
            if isinstance(thing, Array) and thing.buffer.name == UNNAMED.get(thing.buffer.space):
                thing.buffer.name = target.id
            self.variables.write(target.id, thing, promote=target.id in self.names.promoted)
        else:
            indexing.store(emit, self._place(target), thing)
            emit.span = statement

    def _place(self, target: ast.expr) -> Array:
        """The element or row that a target names. The current span becomes the target's."""
        emit = self.emit
        emit.span = self.span(target)
        if not isinstance(target, ast.Subscript):
            raise emit.error(
                "a kernel cannot assign to an attribute", "assign to a variable or an array element"
            )
        owner = self.evaluate(target.value)
        if not isinstance(owner, Array):
            fix = (
                "build a new tuple, or use sb.local" if isinstance(owner, Tuple) else "pass an array argument"
            )
            raise emit.error(f"only arrays can be assigned into, and this is {describe(owner)}", fix)
        return indexing.locate(emit, owner, self.evaluate(target.slice))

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
        with emit.branch(condition) as branch:
            for body, statements in zip(branch.bodies(), (node.body, node.orelse), strict=True):
                with emit.arm(branch, body):
                    self._statements(statements)

    def _flat_chain(self, clauses: list[ast.If]) -> None:
        emit = self.emit
        with emit.exit_point() as done:
            for clause in clauses:
                condition = self.condition(clause.test)
                emit.span = self.span(clause.test)
                if not isinstance(condition, Const):
                    with emit.when(condition):
                        self._statements(clause.body)
                        emit.jump(done)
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
        self.variables.forget_all()
        self.variables.write(RESULT, result)
        emit.jump(self._exit)

    # Loops

    def _while(self, node: ast.While) -> None:
        emit = self.emit
        self._refuse_else(node)
        with self.variables.loop(node, assigned_in(node)) as done:
            condition = self.condition(node.test)
            emit.span = self.span(node.test)
            if not isinstance(condition, Const):
                with emit.unless(condition):
                    emit.jump(done)
            elif not condition.bits:
                emit.jump(done)
            self._turn(node, done)

    def _for(self, node: ast.For) -> None:
        emit = self.emit
        self._refuse_else(node)
        sequence, header = self.evaluate(node.iter), self.span(node.iter)
        emit.span = header
        if isinstance(sequence, Range):
            numbers = known_range(sequence)
            # The passes know only loops that test first, so a loop keeps that form where it can.
            is_sure = numbers and self.variables.rely_on(node, assigned_in(node))
            counter = SureCounter(emit, numbers) if numbers and is_sure else Counter(emit, sequence)
            with self.variables.loop(node, assigned_in(node), counter.variable) as done:
                self.destructure(node.target, Scalar(counter.enter(done), sequence.weak), self._bind)
                self._turn(node, done)
                emit.span = header
                counter.advance(done)
            return
        items = indexing.items_of(emit, sequence)
        with emit.exit_point() as done:
            for item in items:
                if emit.reachable:
                    emit.span = header
                    self.destructure(node.target, item, self._bind)
                    self._turn(node, done)

    def _turn(self, loop: ast.For | ast.While, done: Label) -> None:
        if not self.emit.reachable:
            return
        with self.emit.exit_point() as next_turn:
            outer, self._loop = self._loop, (done, next_turn)
            self._statements(loop.body)
            self._loop = outer

    def _jump(self, node: ast.Break | ast.Continue) -> None:
        self.emit.jump(self._loop[isinstance(node, ast.Continue)])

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
