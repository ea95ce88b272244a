"""Write IR as if it had mutable variables; labels get their values as each construct closes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Const, Label, Scope, Statement, Value
from samebits.ir.ops import OPS, Form
from samebits.ir.types import BOOL, I64, U32, Type
from samebits.source import Span

if TYPE_CHECKING:
    from samebits.backends.faults import FailedAssert
    from samebits.errors import Error

Operand = Value | int | float


@dataclass(eq=False, slots=True)
class SsaVariable:
    """A name for whichever value was last written to it. All its values must have one type."""

    name: str = ""


Bindings = dict[SsaVariable, Value]


@dataclass(slots=True)
class _OpenLabel:
    at_entry: Bindings
    arrivals: list[tuple[nodes.Jump, Bindings]] = field(default_factory=list)


class Builder:
    """Appends statements to a body. While `reachable` is false they are dropped.

    A Python number stands for a constant of the type that its place needs.
    """

    def __init__(self) -> None:
        self.body: Body = []
        self.span: Span | None = None  # stamped on each new statement
        self.reachable = True
        self._bindings: Bindings = {}
        self._open: dict[Label, _OpenLabel] = {}

    def add(self, statement: Statement) -> None:
        if self.reachable:
            statement.span = statement.span or self.span
            self.body.append(statement)

    def finish(self) -> Body:
        self.leave()
        return self.body

    # Variables

    def variable(self, initial: Value, name: str = "") -> SsaVariable:
        variable = SsaVariable(name)
        self.write(variable, initial)
        return variable

    def write(self, variable: SsaVariable, value: Value) -> None:
        self._bindings[variable] = value

    def is_set(self, variable: SsaVariable) -> bool:
        """Whether every path to here has written the variable."""
        return variable in self._bindings

    def read(self, variable: SsaVariable) -> Value:
        return self._bindings[variable]

    def forget(self, variable: SsaVariable) -> None:
        """End a variable's life, so that no label carries it further."""
        self._bindings.pop(variable, None)

    # Values

    def apply(self, op: str, args: tuple[Value, ...], type_: Type) -> Value:
        result = Value(type_)
        self.add(nodes.Apply(result, op, args))
        return result

    def op(self, name: str, *operands: Operand) -> Value:
        form = OPS[name].form
        typed = operands[1:] if form is Form.SELECT else operands
        type_ = next(operand.type for operand in typed if isinstance(operand, Value))
        args = tuple(as_value(operand, type_) for operand in operands)
        return self.apply(name, args, BOOL if form is Form.TEST else type_)

    def cast(self, value: Value, type_: Type) -> Value:
        return value if value.type is type_ else self.apply("cast", (value,), type_)

    def bitcast(self, value: Value, type_: Type) -> Value:
        return value if value.type is type_ else self.apply("bitcast", (value,), type_)

    def query(self, name: str, axis: int = 0) -> Value:
        result = Value(I64)
        self.add(nodes.Query(result, name, axis))
        return result

    def extent(self, buffer: Buffer, axis: int) -> Value:
        known = buffer.shape[axis]
        if known is not None:
            return Const.of(I64, known)
        result = Value(I64)
        self.add(nodes.Extent(result, buffer, axis))
        return result

    def load(self, buffer: Buffer, index: Sequence[Operand]) -> Value:
        result = Value(buffer.type)
        self.add(nodes.Load(buffer, _as_i64(index), result))
        return result

    def store(self, buffer: Buffer, index: Sequence[Operand], value: Operand) -> None:
        self.add(nodes.Store(buffer, _as_i64(index), as_value(value, buffer.type)))

    def atomic(self, op: str, buffer: Buffer, index: Sequence[Operand], *operands: Operand) -> Value | None:
        result = Value(buffer.type) if buffer.type.is_integer else None
        args = tuple(as_value(operand, buffer.type) for operand in operands)
        self.add(nodes.Atomic(buffer, _as_i64(index), op, args, result))
        return result

    def fetch(self, op: str, buffer: Buffer, index: Sequence[Operand], *operands: Operand) -> Value:
        """An atomic's old value. Only passes may ask for that of a float add, which rounds."""
        old = Value(buffer.type)
        args = tuple(as_value(operand, buffer.type) for operand in operands)
        self.add(nodes.Atomic(buffer, _as_i64(index), op, args, old))
        return old

    def collective(self, scope: Scope, kind: str, *args: Value, combiner: str = "") -> Value:
        result = Value(U32 if kind == "ballot" else args[0].type)
        self.add(nodes.Collective(result, scope, kind, args, combiner))
        return result

    def check(
        self,
        condition: Operand,
        message: str,
        operands: Sequence[Operand] = (),
        explain: Callable[[FailedAssert], Error] | None = None,
    ) -> None:
        """Add an `Assert`."""
        self.add(nodes.Assert(as_value(condition, BOOL), message, _as_i64(operands), explain))

    # Control flow

    def jump(self, label: Label, values: Iterable[Value] = ()) -> None:
        """Leave the construct that has `label`. `values` fill those that the label was opened with."""
        if self.reachable:
            jump = nodes.Jump(label, list(values))
            self.add(jump)
            self._open[label].arrivals.append((jump, dict(self._bindings)))
            self.reachable = False

    def leave(self) -> None:
        """End the thread."""
        self.add(nodes.Return())
        self.reachable = False

    @contextmanager
    def block(self, label: Label | None = None) -> Iterator[Label]:
        block = nodes.Block(label or Label(), [])
        with self._construct(block), self.arm(block, block.body):
            yield block.label

    @contextmanager
    def branch(
        self, condition: Value, label: Label | None = None, *, expected: bool = False
    ) -> Iterator[nodes.If]:
        """Open an `If`, whose two bodies are then each written inside `arm`."""
        branch = nodes.If(label or Label(), condition, [], [], expected)
        with self._construct(branch):
            yield branch
            for body in branch.bodies():
                if not body:
                    with self.arm(branch, body):
                        pass

    @contextmanager
    def arm(self, construct: nodes.Construct, body: Body) -> Iterator[None]:
        """Write one body of an open construct, starting from the variables as they were before it."""
        outer, self.body = self.body, body
        reachable = self.reachable
        self._bindings = dict(self._open[construct.label].at_entry)
        yield
        self.jump(construct.label)
        self.body, self.reachable = outer, reachable

    @contextmanager
    def when(self, condition: Value, *, expected: bool = False) -> Iterator[None]:
        with self.branch(condition, expected=expected) as branch, self.arm(branch, branch.then):
            yield

    @contextmanager
    def unless(self, condition: Value, *, expected: bool = False) -> Iterator[None]:
        with self.branch(condition, expected=expected) as branch, self.arm(branch, branch.otherwise):
            yield

    @contextmanager
    def loop(self, *carried: SsaVariable, loop: nodes.Loop | None = None) -> Iterator[Label]:
        """Repeat until a jump to the label. `carried` must hold every variable that the body writes.

        A ready-made `loop` brings values of its own, and its body must end with `repeat`.
        """
        loop = loop or nodes.Loop(Label(), Label(), [], [])
        live = [variable for variable in carried if self.is_set(variable)]
        with self._construct(loop), self.arm(loop, loop.body):
            for variable in live:
                loop.initial.append(self.read(variable))
                loop.head.values.append(Value(self.read(variable).type, variable.name))
                self.write(variable, loop.head.values[-1])
            yield loop.label
            if self.reachable:
                self.repeat(loop, [])
            last = loop.body[-1] if loop.body else None
            if isinstance(last, nodes.Jump) and last.target is loop.head:
                last.values += [self.read(variable) for variable in live]

    def repeat(self, loop: nodes.Loop, values: Iterable[Value]) -> None:
        self.add(nodes.Jump(loop.head, list(values)))
        self.reachable = False

    @contextmanager
    def count(self, start: Operand, stop: Operand, step: Operand, *carried: SsaVariable) -> Iterator[Value]:
        """Loop over an i64 range. The step must be positive, and `stop + step` must not wrap."""
        counter = self.variable(as_value(start, I64))
        with self.loop(counter, *carried) as done:
            position = self.read(counter)
            with self.unless(self.op("lt", position, stop)):
                self.forget(counter)
                self.jump(done)
            yield position
            self.write(counter, self.op("add", position, step))

    @contextmanager
    def _construct(self, construct: nodes.Construct) -> Iterator[None]:
        self.add(construct)
        opened = self._open[construct.label] = _OpenLabel(self._bindings)
        yield
        del self._open[construct.label]
        self.reachable = bool(opened.arrivals)
        self._bindings = _merge(construct.label, opened) if opened.arrivals else opened.at_entry


def _merge(label: Label, opened: _OpenLabel) -> Bindings:
    """The variables after a label. One that some jump lacks is unset; one that changed rides the jumps."""
    merged: Bindings = {}
    for variable, first in opened.arrivals[0][1].items():
        values = [bindings[variable] for _, bindings in opened.arrivals if variable in bindings]
        if len(values) < len(opened.arrivals):
            continue
        visible = isinstance(first, Const) or opened.at_entry.get(variable) is first
        if visible and all(value == first for value in values):
            merged[variable] = first
            continue
        merged[variable] = Value(first.type, variable.name)
        label.values.append(merged[variable])
        for (jump, _), value in zip(opened.arrivals, values, strict=True):
            jump.values.append(value)
    return merged


def as_value(operand: Operand, type_: Type) -> Value:
    return operand if isinstance(operand, Value) else Const.of(type_, operand)


def _as_i64(operands: Sequence[Operand]) -> tuple[Value, ...]:
    return tuple(as_value(operand, I64) for operand in operands)
