"""From a kernel's source and the types of its arguments to a validated program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from samebits.errors import CompileError
from samebits.frontend.python.captures import Captures
from samebits.frontend.python.definitions import KernelSource
from samebits.frontend.python.signature import (
    Argument,
    ArrayArg,
    ConstArg,
    RecordArg,
    ScalarArg,
    Shape,
    field_names,
)
from samebits.frontend.semantics.values import (
    ArrayValue,
    ComplexValue,
    Record,
    ScalarValue,
    Structured,
    Thing,
    Tuple,
    buffers_in,
)
from samebits.introspection import trees
from samebits.ir.float_mode import default_float_mode
from samebits.ir.nodes import Body, Bounds, Buffer, Program, Value, take_calls
from samebits.ir.validate import validate
from samebits.locking import COMPILER_LOCK

MAX_NESTING = 120  # of branches and loops, which later stages walk by recursion

_FLATTEN = "flatten it: assign parts to variables, and leave branches early with `return` or `continue`"


class Compiled(NamedTuple):
    program: Program
    captures: Captures
    fixed: tuple[tuple[int, int], ...] = ()  # each parameter and axis whose extent the program relies on


def compile_kernel(
    source: KernelSource,
    arguments: Sequence[Argument],
    rank: int,
    group_size: tuple[int, ...],
    bounds: Bounds,
    shapes: Sequence[Shape] = (),
) -> Compiled:
    """`arguments` has one description for each of the function's parameters, in their order.

    `shapes` has one for each of the program's. Without them, no argument can serve as a small array.
    """
    with COMPILER_LOCK:  # a program that never compiles a kernel need not load all this
        from samebits.frontend.lowering.calls import Compilation

    emit = Compilation(group_size, source.name, bounds)
    launched, source = source, emit.current(source)
    if (source.signature, source.const_parameters) != (launched.signature, launched.const_parameters):
        why = f"the code of `{source.name}` was replaced by code with other parameters"
        raise CompileError(why, source.span, "apply sb.kernel to the function again")
    emit.span = source.span
    parameters: list[Buffer | Value] = []

    def declare(name: str, argument: Argument) -> Thing:
        if isinstance(argument, ConstArg):
            if buffers_in(constant := emit.lift(argument.value, name)):
                why = f"`{name}` holds an array, which cannot be a compile-time constant"
                raise emit.error(why, "pass it to the kernel as an argument without that annotation")
            return constant
        if isinstance(argument, ArrayArg):
            parameters.append(
                buffer := Buffer.of(name, argument.type, (None,) * argument.ndim, span=source.span)
            )
            return ArrayValue(buffer)
        if isinstance(argument, ScalarArg) and argument.type.is_complex:
            parts = [Value(argument.type.part, f"{name}.{part}") for part in ("real", "imag")]
            parameters.extend(parts)
            return ComplexValue(*(ScalarValue(part, argument.weak) for part in parts))
        if isinstance(argument, ScalarArg):
            parameters.append(value := Value(argument.type, name))
            return ScalarValue(value, argument.weak, origin=argument.flags)
        if isinstance(argument, RecordArg):
            items = tuple(map(declare, field_names(name, argument.sort, argument.names), argument.items))
            sort = argument.sort
            return Record(items, sort, argument.names) if isinstance(sort, type) else Structured(items, sort)
        names = [trees.spelled(name, (key,)) for key in trees.item_keys(argument.sort, len(argument.items))]
        return Tuple(tuple(map(declare, names, argument.items)), argument.sort)

    try:
        pairs = zip(source.signature.parameters, arguments, strict=True)
        with COMPILER_LOCK, default_float_mode():  # even parsing a literal heeds the rounding mode
            things = {name: declare(name, argument) for name, argument in pairs}
            given = zip(parameters, shapes, strict=False)
            emit.shapes = {buffer: shape for buffer, shape in given if isinstance(buffer, Buffer)}
            emit.inline(source, things, launched=True)
            body = emit.finish()
            if emit.has_registers or emit.fixed:
                from samebits.frontend.registers import lower_registers

                lower_registers(emit, body)
    except RecursionError:
        raise CompileError(
            "this is nested too deeply to compile", emit.span._replace(caller=None), _FLATTEN
        ) from None
    except CompileError as error:
        raise error.with_traceback(None) from error.__cause__  # the compiler's own frames explain nothing
    _check_nesting(body, 0)
    own_group = group_size if emit.uses_group else None
    program = Program(source.name, tuple(parameters), body, rank, own_group, bounds, source.span)
    program.tables, program.calls = tuple(emit.tables), tuple(take_calls(body) if emit.has_calls else ())
    validate(program)
    fixed = sorted((parameters.index(buffer), axis) for buffer, axis in emit.fixed)
    return Compiled(program, emit.captures, tuple(fixed))


def _check_nesting(body: Body, depth: int) -> None:
    for statement in body:
        for inner in statement.bodies():
            if depth == MAX_NESTING:
                why = f"branches and loops are nested more than {MAX_NESTING} deep, with helpers inlined"
                raise CompileError(why, statement.span, _FLATTEN)
            _check_nesting(inner, depth + 1)
