"""What all of linear algebra asks of its operands: their types, their shapes, and finite elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from samebits.ir.types import C64, C128, F32, F64, Type
from samebits.tape.ir.primitive import Primitive, with_extent
from samebits.tracing.core import extents
from samebits.tracing.core.refusals import LaunchLinAlgError
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Operand, Tracer, lift
from samebits.tracing.rules.checks import require


def numpy_type(*operands: Operand) -> Type:
    """That of a result of `np.linalg`, where integers count as f64."""
    types = [lift(each).type for each in operands]
    for type_ in types:
        if type_.kind == "h":
            raise TypeError(f"np.linalg takes no arrays of {type_.dtype}")
    is_single = all(type_.part is F32 for type_ in types)
    return _float_type(is_single, any(type_.is_complex for type_ in types))


def scipy_type(*operands: Operand) -> Type:
    """That of a result of `scipy.linalg`, where whatever f32 holds exactly counts as f32."""
    types = [lift(each).type for each in operands]
    is_single = all(type_.part is F32 or type_.size <= 2 for type_ in types)
    return _float_type(is_single, any(type_.is_complex for type_ in types))


def _float_type(is_single: bool, is_complex: bool) -> Type:
    return (C64 if is_single else C128) if is_complex else (F32 if is_single else F64)


def doubled(type_: Type) -> Type:
    """The type in which `np.linalg` works, whatever that of its result."""
    return C128 if type_.is_complex else F64


def matrices(a: Operand) -> Tracer:
    a = lift(a)
    if a.ndim < 2:
        raise np.linalg.LinAlgError(f"an array of shape {a.shape} is not a matrix, or a stack of them")
    return a


def square_matrices(a: Operand) -> Tracer:
    a = matrices(a)
    if extents.differ(a.shape[-1:], a.shape[-2:-1]):
        raise np.linalg.LinAlgError(f"the last two axes of the shape {a.shape} are not a square matrix")
    n = extents.tightest(*a.shape[-2:])
    return extents.with_shape(a, (*a.shape[:-2], n, n))  # type: ignore[no-any-return]


def with_rows(x: Any, rows: int) -> Any:
    return extents.with_shape(x, with_extent(x.shape, -2, rows))


def require_finite(*operands: Operand) -> None:
    """SciPy's `check_finite`."""
    for each in map(lift, operands):
        if each.dtype.kind not in "biu":
            why = "array must not contain infs or NaNs{element}"
            require(np.isfinite(each), why, "mend the input, or pass check_finite=False")


def require_of_each(ok: Operand, why: str, fix: str, value: Operand | None = None) -> None:
    """A `LinAlgError` that names the first matrix of the batch for which `ok` is false."""
    require(ok, why + "{element}", fix, value, LaunchLinAlgError)


def called(primitive: Primitive, *operands: Operand) -> list[Any]:
    nodes = builder().primitive(primitive, *(lift(each).node for each in operands))
    return [Tracer(node) for node in nodes]
