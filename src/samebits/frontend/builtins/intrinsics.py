"""The code behind the names in `language.py`. A lowering's parameters are named as the public ones are."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import repeat

from samebits.frontend.builtins import language
from samebits.frontend.builtins.library import Lowering
from samebits.frontend.semantics import accesses, values
from samebits.frontend.semantics.arrays import small_arrays
from samebits.frontend.semantics.arrays.small_arrays import Form
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.operations.indexing import Masked, assigned, constant_integer, locate, picked
from samebits.frontend.semantics.overloads import stored_items
from samebits.frontend.semantics.promotion import (
    as_complex,
    as_integer,
    as_scalar,
    computed_as,
    convert,
    convert_exactly,
    number_kind,
    operate,
    truth,
)
from samebits.frontend.semantics.sequences.iteration import as_lazy, items_of, iterate, lazy
from samebits.frontend.semantics.values import (
    ArrayValue,
    ComplexValue,
    ScalarKind,
    ScalarValue,
    Static,
    Thing,
    Tuple,
)
from samebits.ir import nodes
from samebits.ir.nodes import Buffer, Const, Scope, Space, Value
from samebits.ir.ops import OPS
from samebits.ir.types import BOOL, F16, F32, F64, I64, Type

UNNAMED = {Space.SHARED: "sb.shared(...)", Space.LOCAL: "sb.local(...)"}  # until assigned to a name

_COMBINERS = {"sum": "add", "prod": "mul"} | {name: name for name in ("min", "max", "and", "or", "xor")}
_SUM, _FALSE = Static("sum"), values.boolean(False)


def _as_type(emit: Emitter, dtype: Thing) -> Type:
    type_ = values.type_named_by(dtype.object) if isinstance(dtype, Static) else None
    if type_ is None:
        raise emit.error(
            f"{values.describe(dtype)} is not a type that kernels have", "pass one like sb.f32 or x.dtype"
        )
    return type_


# Ids


def _id(name: str, emit: Emitter, /, axis: Thing = values.NONE) -> Thing:
    emit.uses_group |= name not in ("global_id", "num_threads")
    rank = len(emit.group_size)

    def along(number: int) -> ScalarValue:
        return ScalarValue(
            Const.of(I64, emit.group_size[number]) if name == "group_size" else emit.query(name, number)
        )

    if isinstance(axis, Static) and axis.object is None:
        return along(0) if rank == 1 else Tuple(tuple(map(along, range(rank))))
    number = constant_integer(emit, axis, "an axis")
    if not -rank <= number < rank:
        raise emit.error(
            f"this launch is {rank}-D, and has no such axis",
            "count axes from 0, or launch with a longer tuple for `threads=`",
        )
    return along(number % rank)


def _id_in_subgroups(name: str, emit: Emitter, /) -> Thing:
    emit.uses_group = True
    return ScalarValue(emit.query(name))


# Memory


def _allocate(space: Space, emit: Emitter, /, shape: Thing, dtype: Thing) -> Thing:
    role = f"the shape of a {space.value} array"
    given = stored_items(emit, shape, role) if isinstance(shape, Tuple) else (shape,)
    extents = tuple(constant_integer(emit, extent, role) for extent in given)
    if not all(0 < extent < 1 << 32 for extent in extents) or len(extents) > 8:
        raise emit.error(f"{role} must be at most 8 positive 32-bit integers", "correct the shape")
    buffer = Buffer.of(UNNAMED[space], _as_type(emit, dtype), extents, space, emit.span)
    if space is Space.LOCAL:
        emit.add(nodes.Declare(buffer))
        emit.locals += (buffer,)
    else:
        emit.uses_group = True
    return ArrayValue(buffer)


def _atomic(op: str, emit: Emitter, /, array: Thing, index: Thing, *operands: Thing) -> Thing:
    name = f"`sb.atomic_{op}`"
    if not isinstance(array, ArrayValue):
        raise emit.error(
            f"{name} takes an array first, not {values.describe(array)}",
            f"pass the array and the index apart, as in sb.atomic_{op}(a, i, ...)",
        )
    buffer = array.buffer
    if buffer.space is Space.LOCAL:
        raise emit.error(
            f"{name} does not take a local array", "no other thread sees it, so use plain indexing"
        )
    if buffer.type.bits < 32:
        raise emit.error(
            f"{name} needs 32- or 64-bit elements, but `{buffer.name}` holds {buffer.type}",
            "use a wider type",
        )
    if array.type.is_complex and op not in ("add", "sub"):
        raise emit.error(
            f"{name} has no meaning for `{buffer.name}`, which holds {array.type}",
            "complex numbers have sb.atomic_add",
        )
    if buffer.type.is_float and op not in ("add", "sub", "min", "max"):
        raise emit.error(
            f"{name} needs integers, but `{buffer.name}` holds {buffer.type}",
            "floats have sb.atomic_add, sb.atomic_sub, sb.atomic_min and sb.atomic_max",
        )
    if buffer.type.is_float and buffer.space is Space.SHARED:
        raise emit.error(
            f"{name} on floats does not take a shared array", "use sb.group_reduce, or an argument"
        )
    place = locate(emit, array, index)
    if isinstance(place, Masked):
        raise emit.error(f"{name} takes no mask, and no array after a slice, in its index", "test with `if`")
    _, shape, elements = place = picked(emit, place)
    args: Iterator[Sequence[Value]]
    args = zip(*(assigned(emit, place, each) for each in operands), strict=True) if operands else repeat(())
    if op == "sub" and buffer.type.is_float:
        op, args = "add", ((emit.op("neg", *each),) for each in args)

    def update(run: Sequence[ArrayValue]) -> list[Value]:
        olds = [emit.atomic(op, buffer, at, *next(args)) for element in run for at in element.indices]
        return [old for old in olds if old]

    olds = accesses.each_run(emit, elements, update, gives_values=buffer.type.is_integer)
    return small_arrays.make(emit, Form(array.type, shape), olds) if olds else values.NO_RESULT


def _atomic_update(op: str, emit: Emitter, /, array: Thing, index: Thing, value: Thing) -> Thing:
    return _atomic(op, emit, array, index, value)


# Barriers and collectives


def barrier(scope: Scope, emit: Emitter, /) -> Thing:
    emit.uses_group |= scope < Scope.GRID
    emit.add(nodes.Barrier(scope))
    return values.NO_RESULT


def reduce(scope: Scope, emit: Emitter, /, v: Thing, op: Thing = _SUM) -> Thing:
    return _combine(emit, scope, "reduce", v, op)


def scan(scope: Scope, emit: Emitter, /, v: Thing, op: Thing = _SUM, exclusive: Thing = _FALSE) -> Thing:
    flag = truth(emit, exclusive)
    if not isinstance(flag, Const):
        raise emit.error("`exclusive` must be known while compiling", "pass True, False or an sb.Const")
    return _combine(emit, scope, "exclusive_scan" if flag.bits else "scan", v, op)


def _combine(emit: Emitter, scope: Scope, collective: str, v: Thing, op: Thing) -> Thing:
    emit.uses_group |= scope < Scope.GRID
    name = op.object if isinstance(op, Static) and isinstance(op.object, str) else ""
    if name not in _COMBINERS:
        raise emit.error(
            f"{repr(name) if name else values.describe(op)} is not a way to combine values",
            f"pass one of {', '.join(map(repr, _COMBINERS))}",
        )
    if values.is_complex(v):
        if name != "sum":
            raise emit.error(
                f"threads can sum complex numbers, but not combine them by {name!r}",
                "combine `.real`, `.imag` or `abs`; sb.ops.prod multiplies the elements of a complex array",
            )
        return _on_parts(emit, v, lambda part: _combine(emit, scope, collective, part, op))
    scalar = as_scalar(emit, v, "the value of a collective")
    kind = number_kind(emit, [scalar]) if name in ("sum", "prod") else computed_as(scalar.kind)
    if kind.type.kind not in OPS[_COMBINERS[name]].kinds:
        raise emit.error(
            f"{name!r} combines integers or bools, not {values.describe(scalar)}", "compare or cast it first"
        )
    if scope is Scope.GRID and name in ("sum", "prod") and kind.type.is_integer and kind.type.bits < 64:
        kind = ScalarKind(I64)  # as in sb.ops
    value = convert(emit, scalar, kind.type)
    return ScalarValue(emit.collective(scope, collective, value, combiner=_COMBINERS[name]), kind.weak)


def _on_parts(emit: Emitter, v: Thing, collective: Callable[[ScalarValue], Thing]) -> Thing:
    (z,) = as_complex(emit, [v], "the value of a collective")
    return ComplexValue(*values.scalars_in(Tuple(tuple(map(collective, z.parts)))))


def _ballot(emit: Emitter, /, cond: Thing) -> Thing:
    emit.uses_group = True
    return ScalarValue(emit.collective(Scope.SUBGROUP, "ballot", truth(emit, cond)))


def _shuffle(emit: Emitter, /, v: Thing, lane: Thing) -> Thing:
    emit.uses_group = True
    if values.is_complex(v):
        return _on_parts(emit, v, lambda part: _shuffle(emit, part, lane))
    scalar = as_scalar(emit, v, "the value of a shuffle")
    source = convert(emit, as_integer(emit, lane, "a lane"), I64)
    value = convert(emit, scalar, scalar.type)
    return ScalarValue(emit.collective(Scope.SUBGROUP, "shuffle", value, source), scalar.weak)


# Bits


def _on_integers(op: str, emit: Emitter, *args: Thing) -> Thing:
    scalars = [as_integer(emit, arg, f"an argument of `sb.{op}`") for arg in args]
    return operate(emit, op, number_kind(emit, scalars), scalars)


def _one_integer(op: str, emit: Emitter, /, v: Thing) -> Thing:
    return _on_integers(op, emit, v)


def _two_integers(op: str, emit: Emitter, /, a: Thing, b: Thing) -> Thing:
    return _on_integers(op, emit, a, b)


def _rotate(op: str, emit: Emitter, /, v: Thing, count: Thing) -> Thing:
    scalar, distance = (as_integer(emit, arg, f"an argument of `sb.{op}`") for arg in (v, count))
    turned = emit.op(op, convert(emit, scalar, scalar.type), emit.cast(distance.value, scalar.type))
    return ScalarValue(turned, scalar.weak)


def _fma(emit: Emitter, /, a: Thing, b: Thing, c: Thing) -> Thing:
    scalars = [as_scalar(emit, arg, "an argument of `sb.fma`") for arg in (a, b, c)]
    kind = number_kind(emit, scalars)
    if not kind.type.is_float:
        return operate(emit, "add", kind, (operate(emit, "mul", kind, scalars[:2]), scalars[2]))
    return operate(emit, "fma", kind, scalars)


def _bitcast(emit: Emitter, /, v: Thing, dtype: Thing) -> Thing:
    scalar, target = as_scalar(emit, v, "the value of `sb.bitcast`"), _as_type(emit, dtype)
    source = scalar.type
    if scalar.weak and source.is_float:  # a weak value takes the width that is asked for
        source = target if target.is_float else {16: F16, 32: F32}.get(target.bits, F64)
    elif scalar.weak:
        source = target.signed if scalar.literal and scalar.literal.number < 0 else target.unsigned
    if source.bits != target.bits or BOOL in (source, target) or target.is_complex:
        raise emit.error(
            f"`sb.bitcast` needs two real number types of one width, not {source} and {target}",
            "cast the value to a type of that width first",
        )
    return ScalarValue(emit.bitcast(convert(emit, scalar, source), target))


def _cdiv(emit: Emitter, /, count: Thing, size: Thing) -> Thing:
    tuples = [stored_items(emit, part, "`sb.cdiv`") for part in (count, size) if isinstance(part, Tuple)]
    if tuples:
        if len(tuples[0]) != len(tuples[-1]):
            raise emit.error("`sb.cdiv` got tuples of different lengths", "give one size for each count")
        counts, sizes = (p.items if isinstance(p, Tuple) else (p,) * len(tuples[0]) for p in (count, size))
        return Tuple(tuple(map(partial(_cdiv, emit), counts, sizes)))
    scalars = [as_integer(emit, part, "an argument of `sb.cdiv`") for part in (count, size)]
    kind = number_kind(emit, scalars)
    a, b = (convert_exactly(emit, scalar, kind.type) for scalar in scalars)
    inexact = emit.cast(emit.op("ne", emit.op("mod", a, b), 0), kind.type)
    return ScalarValue(emit.op("add", emit.op("floordiv", a, b), inexact), kind.weak)


def _unroll(emit: Emitter, /, sequence: Thing) -> Thing:
    if as_lazy(sequence):
        return lazy(emit, lambda: iterate(emit, sequence))
    return Tuple(items_of(emit, sequence))


_IDS = ("global_id", "local_id", "group_id", "group_size", "num_groups", "num_threads")
_UPDATES = [op for op, operands in nodes.ATOMICS.items() if operands == 1]

_BY_NAME: dict[str, Lowering] = {
    **{name: partial(_id, name) for name in _IDS},
    **{name: partial(_id_in_subgroups, name) for name in ("lane_id", "subgroup_id")},
    "shared": partial(_allocate, Space.SHARED),
    "local": partial(_allocate, Space.LOCAL),
    **{f"atomic_{op}": partial(_atomic_update, op) for op in _UPDATES},
    "atomic_load": lambda emit, /, array, index: _atomic("load", emit, array, index),
    "atomic_cas": lambda emit, /, array, index, expected, value: _atomic(
        "cas", emit, array, index, expected, value
    ),
    "barrier": partial(barrier, Scope.GROUP),
    "group_reduce": partial(reduce, Scope.GROUP),
    "group_scan": partial(scan, Scope.GROUP),
    "grid_sync": partial(barrier, Scope.GRID),
    "grid_reduce": partial(reduce, Scope.GRID),
    "grid_scan": partial(scan, Scope.GRID),
    "subgroup_barrier": partial(barrier, Scope.SUBGROUP),
    "subgroup_reduce": partial(reduce, Scope.SUBGROUP),
    "subgroup_scan": partial(scan, Scope.SUBGROUP),
    "subgroup_ballot": _ballot,
    "subgroup_shuffle": _shuffle,
    **{op: partial(_one_integer, op) for op in ("popcount", "clz", "ctz", "reverse_bits")},
    **{op: partial(_two_integers, op) for op in ("mulhi", "add_sat", "sub_sat")},
    **{op: partial(_rotate, op) for op in ("rotl", "rotr")},
    "fma": _fma,
    "bitcast": _bitcast,
    "cdiv": _cdiv,
    "unroll": _unroll,
}

LOWERINGS: dict[object, Lowering] = {getattr(language, name): code for name, code in _BY_NAME.items()}
