"""The Fourier transforms of NumPy and SciPy."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from samebits.ir.types import BF16, F16, F32, F64
from samebits.ops.fft.recipes import COMPLEX, FROM_HALF, TO_HALF, recipe_for, table_for
from samebits.tape.ir.primitive import with_extent
from samebits.tape.ir.symbolic import is_static
from samebits.tape.primitives.fourier import Fourier
from samebits.tracing.core import extents
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.registry import call, rule
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Operand, Out, Tracer, integers, lift, result
from samebits.tracing.rules.arrays.shapes import along
from samebits.tracing.rules.elementwise import deliver

Norm = str | None
Wanted = Sequence[tuple[int, int | None]]  # axes, each with the length of its lines if the user gave one


class _Family(NamedTuple):
    kind: str  # of the transform along the last of the axes
    inverse: bool
    conjugates: bool = False  # the half spectrum, so that a transform of one direction serves for the other


_FAMILIES = {
    "fft": _Family(COMPLEX, inverse=False),
    "ifft": _Family(COMPLEX, inverse=True),
    "rfft": _Family(TO_HALF, inverse=False),
    "irfft": _Family(FROM_HALF, inverse=True),
    "hfft": _Family(FROM_HALF, inverse=False, conjugates=True),
    "ihfft": _Family(TO_HALF, inverse=True, conjugates=True),
}


def inexact(x: Operand) -> Tracer:
    x = lift(x)
    if x.type.is_complex or x.type in (F32, F64):
        return x
    return lift(x.astype(np.float32 if x.type in (F16, BF16) else np.float64))


def fitted(x: Any, axis: int, length: int) -> Any:
    """Cut to the length, or filled up with zeros."""
    x = along(x, axis, slice(length))
    if is_static([x.shape[axis]]) and x.shape[axis] == length:
        return x
    zeros = np.zeros_like(x, shape=with_extent(x.shape, axis, length - x.shape[axis]))
    return extents.with_shape(np.concatenate([x, zeros], axis), with_extent(x.shape, axis, length))


def scale_for(norm: Norm, length: int, inverse: bool) -> float:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'norm={norm!r} is not valid: choose "backward", "ortho" or "forward"')
    if norm == "ortho":
        return 1 / math.sqrt(length)
    return 1 / length if inverse != (norm == "forward") else 1.0


def checked_length(length: Any) -> int:
    if (count := operator.index(length)) < 1:
        raise ValueError(f"a transform needs at least one sample, not {count}")
    return count


def transformed(
    x: Any,
    axes: Sequence[int],
    kinds: Sequence[str],
    lengths: Sequence[int],
    scales: Sequence[float],
    inverse: bool,
) -> Any:
    """Along each of the axes in turn, which differ and count from the end."""
    for axis, kind, length in zip(axes, kinds, lengths, strict=True):
        x = fitted(x, axis, length // 2 + 1 if kind == FROM_HALF else length)
    tables = [lift(table_for(recipe, x.type.part.dtype)).node for recipe in map(recipe_for, kinds, lengths)]
    primitive = Fourier(tuple(axes), tuple(kinds), tuple(lengths), tuple(scales), inverse)
    return result(builder().primitive(primitive, x.node, *tables)[0])


def _transform(family: _Family, x: Any, wanted: Wanted, norm: Norm) -> Any:
    if not wanted:
        if family.kind != COMPLEX:
            raise ValueError("a real transform needs at least one axis")
        return x
    if family.kind == TO_HALF and x.type.is_complex:
        raise TypeError(f"this transform takes real numbers, not {x.dtype}")
    x, kinds = inexact(x), [*[COMPLEX] * (len(wanted) - 1), family.kind]
    sweeps = []
    for (axis, given), kind in zip(wanted, kinds, strict=True):
        usual = 2 * (x.shape[axis] - 1) if kind == FROM_HALF else x.shape[axis]
        length = checked_length(usual if given is None else given)
        sweeps.append((axis, kind, length, scale_for(norm, length, family.inverse)))
    if family.kind != FROM_HALF:
        sweeps.reverse()
    elif family.conjugates:
        x = np.conj(x)
    repeats_axis = len(dict(wanted)) < len(wanted)
    for run in [[sweep] for sweep in sweeps] if repeats_axis else [sweeps]:
        axes, run_kinds, lengths, scales = zip(*run, strict=True)
        x = transformed(x, axes, run_kinds, lengths, scales, family.inverse != family.conjugates)
    return np.conj(x) if family.conjugates and family.kind == TO_HALF else x


def one_axis(x: Tracer, n: Any, axis: Any) -> Wanted:
    if not -x.ndim <= (axis := operator.index(axis)) < x.ndim:
        raise IndexError(f"there is no axis {axis} in an array of {x.ndim} axes")
    return [(axis % x.ndim - x.ndim, n)]


def _several_axes(x: Tracer, s: Any, axes: Any) -> Wanted:
    """Without `axes`, the lengths `s` are those of the last axes. A length of -1 is the array's own."""
    axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes
    lengths = [None] * len(axes) if s is None else list(s)
    if len(lengths) != len(axes):
        raise ValueError(f"there are {len(lengths)} lengths for {len(axes)} axes")
    wanted = [one_axis(x, length, axis)[0] for length, axis in zip(lengths, axes, strict=True)]
    return [(axis, x.shape[axis] if length == -1 else length) for axis, length in wanted]


def scipy_axes(x: Tracer, s: Any, axes: Any) -> Wanted:
    """SciPy also takes one number for either, refuses a repeated axis, and raises only `ValueError`."""
    try:
        wanted = _several_axes(x, *(each if each is None else integers(each) for each in (s, axes)))
    except IndexError as error:
        raise ValueError(str(error)) from None
    if len(dict(wanted)) < len(wanted):
        raise ValueError(f"axes={axes} repeats an axis")
    return wanted


def check_scipy_options(workers: Any, plan: Any = None) -> None:
    """The device's own workers do the work, and the input is never overwritten."""
    if plan is not None:
        raise unsupported("a transform's `plan=`", "leave it out")
    if workers is not None and operator.index(workers) == 0:
        raise ValueError("workers must not be zero")


def _numpy_result(family: _Family, a: Tracer, wanted: Wanted, norm: Norm, out: Out) -> Any:
    made = _transform(family, a, wanted, norm)
    if family.kind == FROM_HALF and a.type is F16 and len(wanted) == 1:
        made = made.astype(np.float16)
    return made if out is None else deliver(made.node, out)


def _numpy_line(
    family: _Family, /, a: Operand, n: Any = None, axis: Any = -1, norm: Norm = None, out: Out = None
) -> Any:
    return _numpy_result(family, a := lift(a), one_axis(a, n, axis), norm, out)


def _numpy_lines(family: _Family, usual_axes: Any) -> Callable[..., Any]:
    def transform(
        a: Operand, s: Any = None, axes: Any = usual_axes, norm: Norm = None, out: Out = None
    ) -> Any:
        return _numpy_result(family, a := lift(a), _several_axes(a, s, axes), norm, out)

    return transform


def _scipy_line(
    family: _Family,
    /,
    x: Operand,
    n: Any = None,
    axis: Any = -1,
    norm: Norm = None,
    overwrite_x: Any = False,
    workers: Any = None,
    *,
    plan: Any = None,
) -> Any:
    check_scipy_options(workers, plan)
    return _transform(family, x := lift(x), one_axis(x, n, axis), norm)


def _scipy_lines(family: _Family, usual_axes: Any) -> Callable[..., Any]:
    def transform(
        x: Operand,
        s: Any = None,
        axes: Any = usual_axes,
        norm: Norm = None,
        overwrite_x: Any = False,
        workers: Any = None,
        *,
        plan: Any = None,
    ) -> Any:
        check_scipy_options(workers, plan)
        return _transform(family, x := lift(x), scipy_axes(x, s, axes), norm)

    return transform


def _fftpack_line(
    family: _Family, /, x: Operand, n: Any = None, axis: Any = -1, overwrite_x: Any = False
) -> Any:
    return _scipy_line(family, x, n, axis)


def _fftpack_lines(family: _Family, usual_axes: Any) -> Callable[..., Any]:
    def transform(x: Operand, shape: Any = None, axes: Any = usual_axes, overwrite_x: Any = False) -> Any:
        return _scipy_lines(family, usual_axes)(x, shape, axes)

    return transform


for _name, _family in _FAMILIES.items():
    rule(getattr(np.fft, _name))(partial(_numpy_line, _family))
    rule(f"`scipy.fft.{_name}`")(partial(_scipy_line, _family))
    if _family.kind == COMPLEX:
        rule(f"`scipy.fftpack.{_name}`")(partial(_fftpack_line, _family))
    for _suffix, _axes in ("2", (-2, -1)), ("n", None):
        rule(f"`scipy.fft.{_name}{_suffix}`")(_scipy_lines(_family, _axes))
        if not _family.conjugates:
            rule(getattr(np.fft, _name + _suffix))(_numpy_lines(_family, _axes))
        if _family.kind == COMPLEX:
            rule(f"`scipy.fftpack.{_name}{_suffix}`")(_fftpack_lines(_family, _axes))

for _name in "fftfreq", "rfftfreq", "fftshift", "ifftshift":
    rule(f"`scipy.fft.{_name}`")(partial(call, getattr(np.fft, _name)))
