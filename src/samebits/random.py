"""Counter-based random numbers: each is a function of a seed and a counter, so threads share no state.

A counter is an integer, or a tuple of up to three such as `(particle, step, axis)`. The seed and the first
part count modulo 2^64, the other parts modulo 2^32. Outside a kernel any of them may be an integer array.
"""

import math
import reprlib
from typing import Any

import numpy as np

from samebits.errors import LaunchError
from samebits.frontend import Const
from samebits.frontend.builtins import library
from samebits.frontend.builtins.language import global_id
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.overloads import stored_items
from samebits.frontend.semantics.promotion import as_integer, convert
from samebits.frontend.semantics.values import (
    ScalarValue,
    Static,
    Thing,
    Tuple,
    describe,
    integer,
    type_named_by,
)
from samebits.ir.types import F32, F64, U32, U64, Type
from samebits.numerics import philox
from samebits.numerics.formats import DOUBLE, SINGLE
from samebits.runtime import devices, views
from samebits.runtime.array import Array, checked_dtype, is_array, place_of, view_of
from samebits.runtime.devices import DeviceLike
from samebits.runtime.kernel import kernel
from samebits.source import caller_span

__all__ = ["bits", "normal", "uniform"]

_INPUTS = {
    "the seed": U64,
    "the counter": U64,
    "the counter's second part": U32,
    "the counter's third part": U32,
}
_COUNTER_FIX = "pass an integer, or a tuple of up to three such as (particle, step, axis)"
_DTYPE_FIX = "pass sb.f32 or sb.f64"
_FORMATS = {F32: SINGLE, F64: DOUBLE}
_F64 = Static(np.float64)


def bits(seed: Any, counter: Any, *, device: DeviceLike = None) -> Any:
    """64 random bits, as a u64: words 0 and 1 of Philox 4x32-10, with the seed as its key.

    >>> print(hex(sb.random.bits(0, 0)))
    0xe169c58d6627e8d5
    """
    return _draw(bits, seed, counter, U64.dtype, device)


def uniform(seed: Any, counter: Any, dtype: Any = np.float64, *, device: DeviceLike = None) -> Any:
    """An f32 or f64 in [0, 1), made from the top of `bits`.

    >>> u = sb.random.uniform(42, np.arange(5))
    >>> print(u[3] == sb.random.uniform(42, 3))  # a number depends only on the seed and its counter
    True
    """
    return _draw(uniform, seed, counter, _float_dtype(dtype), device)


def normal(seed: Any, counter: Any, dtype: Any = np.float64, *, device: DeviceLike = None) -> Any:
    """A standard normal f32 or f64, independent of `bits` and `uniform` at the same counter.

    >>> z = sb.random.normal(42, np.arange(10_000))
    >>> print(f"{abs(z.mean()):.1f} {z.std():.1f}")
    0.0 1.0
    """
    return _draw(normal, seed, counter, _float_dtype(dtype), device)


# Inside a kernel


def _words(emit: Emitter, seed: Thing, counter: Thing) -> Thing:
    parts = stored_items(emit, counter, "a counter") if isinstance(counter, Tuple) else (counter,)
    if not 1 <= len(parts) <= 3:
        raise emit.error(f"a counter cannot have {len(parts)} parts", _COUNTER_FIX)
    inputs = []
    for (role, type_), thing in zip(_INPUTS.items(), (seed, *parts, integer(0), integer(0)), strict=False):
        scalar = as_integer(emit, thing, role)
        is_negative = scalar.literal and scalar.literal.number < 0
        inputs.append(
            ScalarValue(emit.cast(convert(emit, scalar, type_.signed if is_negative else type_), type_))
        )
    return emit.call(philox.block, inputs, {})


def _format(emit: Emitter, dtype: Thing) -> Thing:
    type_ = type_named_by(dtype.object) if isinstance(dtype, Static) else None
    if type_ is None or type_ not in _FORMATS:
        raise emit.error(f"a random number cannot have the type {type_ or describe(dtype)}", _DTYPE_FIX)
    return Static(_FORMATS[type_])


def _lower_bits(emit: Emitter, /, seed: Thing, counter: Thing) -> Thing:
    return emit.call(philox.bits, [_words(emit, seed, counter)], {})


def _lower_uniform(emit: Emitter, /, seed: Thing, counter: Thing, dtype: Thing = _F64) -> Thing:
    return emit.call(philox.uniform, [_words(emit, seed, counter), _format(emit, dtype)], {})


def _lower_normal(emit: Emitter, /, seed: Thing, counter: Thing, dtype: Thing = _F64) -> Thing:
    return emit.call(philox.normal, [_words(emit, seed, counter), _format(emit, dtype)], {})


library.register(_lower_bits, bits)
library.register(_lower_uniform, uniform)
library.register(_lower_normal, normal)


# Outside


@kernel(bounds="unchecked")
def _fill(out: Any, inputs: Any, draw: Const) -> None:
    """The launch's first axis stands for all of the array's but the last."""
    index: Any = (global_id(-1),)
    if out.ndim > 1:
        outer = global_id(0)
        for extent in out.shape[-2:0:-1]:
            outer, index = outer // extent, (outer % extent, *index)
        index = (outer, *index)
    seed, *counter = tuple(given[index] if isinstance(given, Array) else given for given in inputs)
    out[index] = bits(seed, counter) if draw is bits else draw(seed, counter, out.dtype)  # type: ignore


def _float_dtype(dtype: Any) -> np.dtype[Any]:
    parsed = checked_dtype(dtype)
    if views.element_type(parsed) not in _FORMATS:
        raise LaunchError(f"a random number cannot have the type {parsed}", caller_span(), _DTYPE_FIX)
    return parsed


def _integers(value: Any, role: str, type_: Type) -> views.View:
    if type(value) is int:
        if not type_.signed.lowest <= value <= type_.highest:
            fix = f"reduce it with `% 2**{type_.bits}`"
            raise LaunchError(f"{role} does not fit {type_.bits} bits", caller_span(), fix)
        return np.array(type_.wrap(value), type_.dtype)
    view = view_of(value, role)
    if view.dtype.kind not in "iu":
        what = f"an array of {view.dtype}" if is_array(value) else reprlib.repr(value)
        fix = "convert it with int(...) or .astype(np.int64)"
        raise LaunchError(f"{role} must be an integer or an array of them, not {what}", caller_span(), fix)
    return view


def _draw(draw: Any, seed: Any, counter: Any, dtype: np.dtype[Any], device: DeviceLike) -> Any:
    parts = counter if isinstance(counter, tuple) else (counter,)
    if not 1 <= len(parts) <= 3:
        raise LaunchError(f"a counter cannot have {len(parts)} parts", caller_span(), _COUNTER_FIX)
    given = seed, *parts
    arrays = list(map(_integers, given, _INPUTS, _INPUTS.values()))
    try:
        shape = np.broadcast_shapes(*(view.shape for view in arrays))
    except ValueError:
        why = (
            f"the seed and counter have the shapes {[view.shape for view in arrays]}, which do not broadcast"
        )
        raise LaunchError(why, caller_span(), "give each its own axis, as in (i[:, None], j)") from None
    places = list(map(place_of, given, arrays))
    chosen = devices.choose(
        device, {place: "counter" if at else "seed" for at, place in enumerate(places) if place}
    )

    extents = shape or (1,)
    inputs = []
    for view, place in zip(arrays, places, strict=True):
        spread = np.broadcast_to(view, extents, subok=True)
        inputs.append(Array(spread, place) if place else spread if view.ndim else view[()])
    foreign = [value for value in given if is_array(value) and not isinstance(value, np.ndarray | Array)]
    on_device = bool(foreign) or any(places)
    out: Any = (
        Array(views.allocate(chosen, extents, dtype), chosen.name) if on_device else np.empty(extents, dtype)
    )
    threads = (math.prod(extents[:-1]), extents[-1]) if len(extents) > 1 else extents
    _fill.launch(out, tuple(inputs), draw, threads=threads, device=chosen)
    if foreign:
        chosen.synchronize()  # their library may reuse the memory
    return out if shape else out[0]
