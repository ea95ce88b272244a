"""PyTorch's choice of types, as explicit casts.

Once all operands have one type, a tracer's operators keep it, and a Python number yields to it. So a lowering
converts its operands here, and then writes its formula with operators. f16 and bf16 are computed in f32, and
the result is rounded once, by whoever called the lowering.
"""

from __future__ import annotations

from functools import reduce
from typing import Any, TypeAlias

import torch

from samebits.ir.types import BOOL, COMPLEX_OF, F32, F64, I64, U8, U64, Type
from samebits.tape.ir.primitive import Form
from samebits.torch import layouts
from samebits.torch.lowerings.table import numpy_dtype, results
from samebits.tracing.core.state import builder, element_type
from samebits.tracing.core.tracer import WEAK, Tracer, lift

# A tensor is a tracer, on which NumPy's functions work too. NumPy's stubs know nothing of that.
Tensor: TypeAlias = Any
# A Python number, or a weak tracer if it is known only at run time.
Scalar: TypeAlias = Any

TORCH_DTYPES = {type_: layouts.TORCH_DTYPES[type_.dtype] for type_ in Type}
_CATEGORIES = {"b": 0, "i": 1, "u": 1, "h": 2, "f": 2, "c": 3}


def type_of(dtype: torch.dtype) -> Type:
    return element_type(numpy_dtype(dtype))


def result_form() -> Form:
    """The type and the shape of the operation's first result."""
    layout = results()[0]
    assert layout
    return Form(type_of(layout.dtype), layout.shape)


def default_float() -> Type:
    return type_of(torch.get_default_dtype())


def is_tensor(value: object) -> bool:
    return type(value) is Tracer and value.kind is not WEAK


def is_inexact(type_: Type) -> bool:
    return type_.is_float or type_.is_complex


def common_type(*values: Tensor | Scalar) -> Type:
    """`torch.result_type`: numbers and tensors without axes count only if they are of a higher category."""
    ranks: tuple[list[Type], ...] = [], [], []
    for value in values:
        if is_tensor(value):
            ranks[0 if value.ndim else 1].append(value.type)
        elif value is not None:
            ranks[2].append(_type_of_number(value))
    return reduce(_yielding, [reduce(promote_types, types) for types in reversed(ranks) if types])


def promote_types(one: Type, other: Type) -> Type:
    return one if one is other else type_of(torch.promote_types(TORCH_DTYPES[one], TORCH_DTYPES[other]))


def _type_of_number(number: Scalar) -> Type:
    type_ = _lifted(number).type
    if type_.is_complex:
        return COMPLEX_OF[working_type(default_float())]
    return default_float() if type_.is_float else type_ if type_ is BOOL else I64


def _yielding(weaker: Type, stronger: Type) -> Type:
    if _CATEGORIES[weaker.kind] <= _CATEGORIES[stronger.kind]:
        return stronger
    return COMPLEX_OF[working_type(stronger)] if stronger.is_float else weaker


def float_type(*values: Tensor | Scalar) -> Type:
    """The result of a function such as `sin` or `/`, which makes floats of integers."""
    type_ = common_type(*values)
    return type_ if is_inexact(type_) else default_float()


def working_type(type_: Type) -> Type:
    return F32 if type_.kind == "h" else type_


def _lifted(value: Tensor | Scalar) -> Tracer:
    if type(value) is int and value > I64.highest:
        return Tracer(builder().constant(value, U64), WEAK)
    return lift(value)


def cast(value: Tensor | Scalar, to: Type | torch.dtype) -> Tensor:
    """A new tensor. Integers wrap, and a complex number that becomes real loses its imaginary part."""
    b, node, type_ = builder(), _lifted(value).node, to if isinstance(to, Type) else type_of(to)
    if node.type.is_complex and not type_.is_complex and type_ is not BOOL:
        node = b.parts(node)[0]
    if node.type is F64 and type_.kind == "h":  # as PyTorch does, by way of f32
        node = b.cast(node, F32)
    if node.type.is_float and type_ is U8:  # likewise, so that -1.0 becomes 255
        node = b.cast(node, I64)
    return Tracer(b.cast(node, type_))


def widened(x: Tensor) -> Tensor:
    """In the type in which it is computed with."""
    return cast(x, working_type(x.type))


def converted(type_: Type, *values: Tensor | Scalar) -> list[Tensor]:
    """In the type in which a result of `type_` is computed. None stays None."""
    return [None if value is None else cast(value, working_type(type_)) for value in values]


def promoted(*values: Tensor | Scalar) -> list[Tensor]:
    """The operands of `+` or `where`."""
    return converted(common_type(*values), *values)


def as_floats(*values: Tensor | Scalar) -> list[Tensor]:
    """The operands of `/` or `atan2`."""
    return converted(float_type(*values), *values)


def op(name: str, *operands: Tensor | Scalar) -> Tensor:
    """A row of the IR's op table, such as "fma". The tensors have one type, which Python's numbers take."""
    return Tracer(builder().op(name, *(each.node if type(each) is Tracer else each for each in operands)))


def function(name: str, *operands: Tensor) -> Tensor:
    """One of the tape's math functions, such as "erf", which NumPy lacks."""
    return Tracer(builder().apply(name, [each.node for each in operands], operands[0].type))
