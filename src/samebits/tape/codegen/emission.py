"""Write a template as the IR of a kernel, or as a reader or a writer for the kernels of `sb.ops`."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from samebits.frontend.builtins import library
from samebits.frontend.semantics import values as things
from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Buffer, Const, Label, Program, Space, Value
from samebits.ir.types import BOOL, F64, I64, U32, Type
from samebits.ir.validate import validate
from samebits.tape.buffers.bindings import Binding
from samebits.tape.buffers.templates import BY_RECIPROCAL, RECIPROCAL_ONE, Template, TemplateTerm
from samebits.tape.codegen.faults import explain
from samebits.tape.fusion.terms import TermKind
from samebits.tape.ir import functions
from samebits.tape.ir.faults import Fault
from samebits.tape.ir.nodes import Check

_TREE_LEVELS = 32
_HAS_EFFECT = -1


def argument_types(template: Template, bindings: Sequence[Binding]) -> list[Type]:
    types = {
        each.argument: type_ for each, type_ in zip(bindings, template.blanks, strict=True) if each.scale
    }
    return [*template.parameters, *(types[number] for number in range(len(types)))]


def program_of(template: Template, bindings: tuple[Binding, ...], faults: Sequence[Fault]) -> Program:
    """It takes the arrays, the run-time scalars and the blanks' arguments. Asserts number the `faults`."""
    return (
        _program(template, bindings, faults)
        if may_fault(template)
        else _faultless_program(template, bindings)
    )


def may_fault(template: Template) -> bool:
    return any(step.kind is TermKind.FAULT for step in template.steps)


def report(b: Builder, check: Check, value: Value, element: Value, details: Sequence[Value]) -> None:
    """Write the fault of a check."""
    words = (b.bitcast(b.cast(x, F64), I64) if x.type.is_float else b.cast(x, I64) for x in (value, *details))
    b.check(False, "a check of the tape", (0, element, *words), functools.partial(explain, [check.fault]))


def parameters_of(arrays: Sequence[Type], scalars: Sequence[Type]) -> tuple[list[Buffer], list[Value]]:
    buffers = [Buffer(f"array{number}", type_, (None,)) for number, type_ in enumerate(arrays)]
    return buffers, [Value(type_, f"scalar{number}") for number, type_ in enumerate(scalars)]


def _program(template: Template, bindings: tuple[Binding, ...], faults: Sequence[Fault] = ()) -> Program:
    b, (buffers, scalars) = Builder(), parameters_of(template.allocations, argument_types(template, bindings))
    emitter = TemplateEmitter(b, template, bindings, buffers, scalars, faults)
    extents = [emitter.blank(blank) for blank in template.extents]
    is_alone = template.is_serial or not template.rank
    rank = 1 if is_alone else min(template.rank, 3)
    if is_alone:
        emitter.nest(extents)
    else:
        first, *emitter.positions = (b.query("global_id", axis) for axis in range(rank))
        for extent in reversed(extents):  # the launch's first axis stands for all the leading ones
            emitter.positions.insert(0, b.op("mod", first, extent))
            first = b.op("floordiv", first, extent)
        emitter.positions.insert(0, first)
        emitter.emit(template.roots)
    program = Program(
        "fused",
        (*buffers, *scalars),
        b.finish(),
        rank,
        (1,) * (rank - len(template.tile)) + template.tile if is_alone or template.tile else None,
        "raise" if faults else "unchecked",
        keeps_axis_order=True,
    )
    validate(program)
    return program


_faultless_program = functools.lru_cache(maxsize=1024)(_program)


@functools.lru_cache(maxsize=1024)
def function_of(template: Template, bindings: tuple[Binding, ...]) -> object:
    """A reader or a writer. Its operands are an array that it does not use, and then as for a kernel."""
    variables = [root for root in template.roots if template.steps[root].kind is TermKind.VARIABLE]

    def emitter_at(emit: Builder, operands: Any, at: Any) -> TemplateEmitter:
        given, count = operands.items[1:], len(template.allocations)
        arrays, scalars = [each.buffer for each in given[:count]], [each.value for each in given[count:]]
        emitter = TemplateEmitter(emit, template, bindings, arrays, scalars)
        emitter.positions = [each.value for each in at.items]
        return emitter

    def function(emit: Builder, operands: Any, *elements: Any) -> things.Thing:
        emitters = [emitter_at(emit, operands, at) for at in elements[::2]]
        if not variables:
            found = tuple(map(things.ScalarValue, emitters[0].emit(template.roots)))
            return found[0] if len(found) == 1 else things.Tuple(found)
        for emitter, parts in zip(emitters, elements[1::2], strict=True):
            emitter.prepare(template.roots, zip(variables, (each.value for each in parts.items), strict=True))
        for emitter in emitters:
            emitter.emit(template.roots)
        return things.NONE

    library.register(function, function)
    return function


def _parts(step: TemplateTerm) -> tuple[Sequence[int], Sequence[int], Sequence[int]]:
    """The arguments that come before a step, the variables that it binds, and the arguments inside it."""
    args = step.args
    if step.kind is TermKind.LOOP:
        state = 2 + step.data
        return (args[0], *args[state : state + step.data]), args[1:state], args[state + step.data :]
    if step.kind is TermKind.TREE:
        return args[:2], args[2:3], args[3:]
    return (args[:1], (), args[1:]) if step.kind is TermKind.BRANCH else (args, (), ())


class TemplateEmitter:
    def __init__(
        self,
        b: Builder,
        template: Template,
        bindings: Sequence[Binding],
        buffers: list[Buffer],
        scalars: list[Value],
        faults: Sequence[Fault] = (),
    ) -> None:
        self._b, self._template, self._steps, self._bindings = b, template, template.steps, bindings
        self._buffers, self._scalars, self._faults = buffers, scalars, faults
        self.positions: list[Value] = []
        self._values: dict[int, Any] = {}  # of the steps in view; a list for one with several results
        self._free: list[frozenset[int]] = []  # the variables that each step depends on
        for number, step in enumerate(self._steps):
            free = frozenset().union(*(self._free[arg] for arg in step.args)).difference(_parts(step)[1])
            own = {TermKind.VARIABLE: [number], TermKind.STORE: [_HAS_EFFECT], TermKind.FAULT: [_HAS_EFFECT]}
            self._free.append(free.union(own.get(step.kind, ())))

    def blank(self, number: int, start: Value | None = None) -> Value:
        """Plus `start`, which is added before the base so that neighbours share that sum."""
        b, (base, scale, argument), type_ = self._b, self._bindings[number], self._template.blanks[number]
        if scale:
            value = self._scalars[len(self._template.parameters) + argument]
            if type_ is not I64:
                return value
            value = b.op("mul", value, scale)
            start = b.op("add", start, value) if start else value
        return b.op("add", start, Const.of(I64, base)) if start else Const(type_, base % (1 << 64))

    def nest(self, extents: Sequence[Value]) -> None:
        """Visit every position in C order."""
        if not extents:
            self.emit(self._template.roots)
            return
        with self._b.count(0, extents[0], 1) as position:
            self.positions.append(position)
            self.nest(extents[1:])

    def _certain(self, roots: Iterable[int]) -> set[int]:
        """The steps not yet in view that evaluating these is sure to evaluate."""
        found, waiting = set(), list(roots)
        while waiting:
            if (number := waiting.pop()) not in found and number not in self._values:
                found.add(number)
                waiting += _parts(self._steps[number])[0]
        return found

    def emit(self, roots: Sequence[int]) -> list[Any]:
        """Stores come last, so a thread may write where it reads."""
        for number in sorted(self._certain(roots), key=lambda n: (self._steps[n].kind is TermKind.STORE, n)):
            if number not in self._values:
                self._values[number] = self._step(self._steps[number])
        return [self._values[root] for root in roots]

    def prepare(self, roots: Sequence[int], bound: Iterable[tuple[int, Value]]) -> None:
        """Emit all that comes before the roots' stores."""
        self._values.update(bound)
        self.emit([arg for root in roots for arg in self._steps[root].args])

    def inside(self, roots: Sequence[int], bound: Iterable[tuple[int, Value]] = ()) -> list[Any]:
        outer, self._values = self._values, self._values | dict(bound)
        values, self._values = self.emit(roots), outer
        return values

    def _step(self, step: TemplateTerm) -> Any:
        b, (before, variables, inner) = self._b, _parts(step)
        args = [self._values[arg] for arg in before]
        if variables:
            changing = {*variables, _HAS_EFFECT}
            self.emit([number for number in self._certain(inner) if self._free[number].isdisjoint(changing)])
        match step.kind:
            case TermKind.CONSTANT:
                return self.blank(step.data)
            case TermKind.PARAMETER:
                return self._scalars[step.data]
            case TermKind.LINEAR:
                return self._linear(
                    step.data[0], zip([*args, *self.positions], step.data[2] + step.data[1], strict=True)
                )
            case TermKind.APPLY if step.data in ("wrap_up", "wrap_down"):
                return self._wrapped(*args, is_up=step.data == "wrap_up")
            case TermKind.APPLY if step.data == BY_RECIPROCAL:
                return self._quotient(*args)
            case TermKind.APPLY:
                return functions.apply(b, step.data, args, step.type)
            case TermKind.LOAD:
                return b.load(self._buffers[step.data], args)
            case TermKind.STORE:
                return self._store(*step.data, *args)
            case TermKind.FAULT:
                with b.unless(args[0], expected=True):
                    b.check(False, "a check of the tape", args[1:], functools.partial(explain, self._faults))
                    b.leave()  # a loop that has run off its array might never end
                return None
            case TermKind.PICK:
                return args[0][step.data]
            case TermKind.BRANCH:
                return self._branch(args[0], inner[: step.data[1]], inner[step.data[1] :], step.data[0])
            case TermKind.LOOP:
                is_sweep = any(self._steps[number].kind is TermKind.STORE for number in inner)
                return self._loop(args[0], args[1:], variables, inner, is_sweep and self._template.keeps_pace)
        assert step.kind is TermKind.TREE
        return self._tree(step, *args)

    def _wrapped(self, index: Value, period: Value, *, is_up: bool) -> Value:
        b = self._b
        if isinstance(period, Const):
            return b.op("mod", index, period)
        if is_up:
            return b.op("select", b.op("lt", index, 0), b.op("add", index, period), index)
        return b.op("select", b.op("lt", index, period), index, b.op("sub", index, period))

    def _quotient(self, index: Value, reciprocal: Value) -> Value:
        b = self._b
        if isinstance(reciprocal, Const):  # the passes know more about a division
            return b.op("floordiv", index, -(-RECIPROCAL_ONE // reciprocal.integer))
        return b.cast(b.op("mulhi", b.cast(index, U32), b.cast(reciprocal, U32)), I64)

    def _linear(self, addend: int, scaled: Iterable[tuple[Value, Any]]) -> Value:
        b, total = self._b, None
        for value, factor in scaled:
            if factor != (0,):
                scale = factor[0] if isinstance(factor, tuple) else self.blank(factor)
                term = value if factor == (1,) else b.op("mul", value, scale)
                total = b.op("add", total, term) if total else term
        return self.blank(addend, total)

    def _store(
        self, allocation: int, op: str, address: Value, value: Value, mask: Value | None = None
    ) -> None:
        if mask:
            with self._b.when(mask):
                self._store(allocation, op, address, value)
        elif op in ("put", "set"):
            self._b.store(self._buffers[allocation], [address], value)
        else:
            self._b.atomic(op, self._buffers[allocation], [address], value)

    def _branch(
        self, condition: Value, then: Sequence[int], otherwise: Sequence[int], count: int
    ) -> list[Value]:
        self.emit(list(self._certain(then) & self._certain(otherwise)))
        b, label = self._b, Label([Value(self._steps[number].type) for number in then[len(then) - count :]])
        with b.branch(condition, label) as branch:
            for body, side in zip(branch.bodies(), (then, otherwise), strict=True):
                with b.arm(branch, body):
                    b.jump(label, self.inside(side)[len(side) - count :])
        return label.values

    def _loop(
        self, head: Value, initial: list[Value], variables: Sequence[int], inner: Sequence[int], waits: bool
    ) -> list[Value]:
        b, is_counted = self._b, head.type is not BOOL
        turn, *state = (b.variable(value) for value in (Const(I64, 0) if is_counted else head, *initial))
        with b.loop(turn, *state) as done:
            current = [b.read(variable) for variable in (turn, *state)]
            with b.unless(b.op("lt", current[0], head) if is_counted else current[0]):
                b.forget(turn)
                b.jump(done)
            again, *following = self.inside(inner, zip(variables, current, strict=True))[-len(current) :]
            if waits:
                b.add(nodes.Barrier(nodes.Scope.GROUP))
            b.write(turn, b.op("add", current[0], 1) if is_counted else again)
            for variable, value in zip(state, following, strict=True):
                b.write(variable, value)
        results = [b.read(variable) for variable in state]
        for variable in state:
            b.forget(variable)
        return results

    def _tree(self, step: TemplateTerm, count: Value, last: Value) -> Value:
        levels = count.integer.bit_length() if isinstance(count, Const) else _TREE_LEVELS
        counter = TreeCounter(self._b, step.data, step.type, levels)
        with self._b.count(0, count, 1) as position:
            counter.push(position, self.inside(step.args[3:], [(step.args[2], position)])[0])
        return counter.total(count, last)


class TreeCounter:
    """A binary counter: after n terms, level k holds the total of 2**k of them wherever n has bit k."""

    def __init__(self, b: Builder, op: str, type_: Type, levels: int) -> None:
        self._b, self._op = b, op
        self._stack = Buffer("totals", type_, (levels,), Space.LOCAL)
        b.add(nodes.Declare(self._stack))

    def push(self, position: Value, term: Value) -> None:
        b, total = self._b, self._b.variable(term)
        top = b.op("ctz", b.op("not", position))
        with b.count(0, top, 1, total) as level:
            b.write(total, b.op(self._op, b.load(self._stack, [level]), b.read(total)))
        b.store(self._stack, [top], b.read(total))
        b.forget(total)

    def total(self, count: Value, last: Value) -> Value:
        """Of so many terms, and then `last`. The counter may then start again."""
        b = self._b
        total, waiting = b.variable(last), b.variable(count)
        with b.loop(total, waiting) as done:
            left = b.read(waiting)
            with b.unless(b.op("ne", left, 0)):
                b.forget(waiting)
                b.jump(done)
            b.write(total, b.op(self._op, b.load(self._stack, [b.op("ctz", left)]), b.read(total)))
            b.write(waiting, b.op("and", left, b.op("sub", left, 1)))
        result = b.read(total)
        b.forget(total)
        return result
