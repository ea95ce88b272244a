"""Make arrays."""

from __future__ import annotations

import math
import operator
import reprlib
from typing import Any, TypeVar, overload

import numpy as np

from samebits.backends.protocol import Accelerator
from samebits.errors import LaunchError
from samebits.ir.float_mode import default_float_mode
from samebits.runtime import copying, devices, views
from samebits.runtime.array import Array, checked_dtype, is_array, place_of, stored_dtype, stored_view_of
from samebits.runtime.devices import DeviceLike
from samebits.runtime.distributed import Distributed
from samebits.runtime.geometry import Size
from samebits.runtime.launch import HANDLER
from samebits.runtime.recorder import RECORDER
from samebits.source import caller_span

_MAX_AXES = 32

_Spread = TypeVar("_Spread", bound=Distributed)


def asarray(data: Any, dtype: Any = None, *, device: DeviceLike = None, copy: bool | None = None) -> Array:
    """`data` as an `sb.Array`. It shares the memory of an array of that dtype that the device can reach.

    `copy=True` never shares, and `copy=False` refuses to copy.

    >>> x = np.zeros(3)
    >>> view = sb.asarray(x, device="cpu")
    >>> x[1] = 5
    >>> view.tolist()
    [0.0, 5.0, 0.0]
    """
    dtype = None if dtype is None else stored_dtype(dtype)
    view = stored_view_of(data, "the data", dtype)
    dtype = view.dtype if dtype is None else dtype
    target = devices.device(place_of(data, view) if device is None else device)
    is_reachable = views.accelerator_of(view) is (None if target.on_host else target)
    is_made = not is_array(data) and RECORDER.get() is not None  # so each run of the plan must fill it
    if is_reachable and view.dtype == dtype and not copy and not is_made:
        is_same = isinstance(data, Array) and data._place == target.name
        return data if is_same else Array(view.view(), target.name, is_result=False)
    if copy is False:
        why = f"the data cannot become an array of {dtype} on {target} without a copy"
        raise LaunchError(why, caller_span(), "leave out copy=False")
    return Array(copying.copy_of(view, dtype, target), target.name, is_result=False)


def zeros(shape: Size, dtype: Any = np.float64, *, device: DeviceLike = None) -> Array:
    """An `sb.Array` filled with zeros.

    >>> sb.zeros((2, 3), sb.i32).tolist()
    [[0, 0, 0], [0, 0, 0]]
    """
    target = devices.device(device)
    array = Array(
        views.allocate(target, checked_shape(shape), stored_dtype(dtype)), target.name, is_result=False
    )
    if HANDLER.get():  # it must see the fill as a launch
        array.fill(0)
    elif isinstance(target, Accelerator):
        target.zero(array._value, array.nbytes)
    return array


def full(shape: Size, fill_value: Any, dtype: Any = None, *, device: DeviceLike = None) -> Array:
    """An `sb.Array` filled with one value. Without a dtype, it takes that of `fill_value`, as in NumPy.

    >>> sb.full((2, 2), 7).tolist()
    [[7, 7], [7, 7]]
    """
    dtype = stored_view_of(fill_value, "the fill value").dtype if dtype is None else stored_dtype(dtype)
    target = devices.device(device)
    array = Array(copying.new_view(target, checked_shape(shape), dtype), target.name, is_result=False)
    array.fill(fill_value)
    return array


@overload
def zeros_like(model: _Spread, dtype: Any = None, *, device: DeviceLike = None) -> _Spread: ...
@overload
def zeros_like(model: Any, dtype: Any = None, *, device: DeviceLike = None) -> Array: ...
def zeros_like(model: Any, dtype: Any = None, *, device: DeviceLike = None) -> Any:
    """Zeros with the shape of `model`, and by default with its dtype and on its device.

    >>> z = sb.zeros_like(sb.full(2, 7, sb.f32))
    >>> print(z.tolist(), z.dtype)
    [0.0, 0.0] float32
    """
    if isinstance(model, Distributed):
        return model._zeros_like(dtype, device)
    view = stored_view_of(model, "the model")
    place = place_of(model, view) if device is None else device
    return zeros(view.shape, view.dtype if dtype is None else dtype, device=place)


@default_float_mode()
def arange(
    start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: DeviceLike = None
) -> Array:
    """An `sb.Array` with the values of `np.arange`.

    >>> sb.arange(2, 10, 3).tolist()
    [2, 5, 8]
    """
    given: tuple[Any, ...] = (0, start, step) if stop is None else (start, stop, step)
    try:
        start, stop, step = (
            end.item() if is_array(end) or isinstance(end, np.generic) else end for end in given
        )
        is_whole = all(isinstance(end, int) for end in (start, stop, step))
        count = max(0, -((start - stop) // step) if is_whole else math.ceil((stop - start) / step))
        dtype = checked_dtype((np.int64 if is_whole else np.float64) if dtype is None else dtype)
        if dtype.kind == "b":
            raise ValueError("bools do not count")
        first, second = np.array([start if count else 0, start + step if count > 1 else 0], dtype)
    except (ArithmeticError, TypeError, ValueError) as error:
        fix = "pass finite numbers that fit a numeric dtype, and a step other than 0"
        raise LaunchError(f"there is no range {reprlib.repr(given)}: {error}", caller_span(), fix) from None
    target = devices.device(device)
    view = views.allocate(target, (count,), first.real.dtype)
    copying.fill_range(view, first.real, second.real, target)
    return Array(view, target.name).astype(dtype, copy=False)


def checked_shape(shape: Any) -> tuple[int, ...]:
    try:
        extents = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else (shape,)))
        if min(extents, default=0) >= 0 and len(extents) <= _MAX_AXES:
            return extents
    except TypeError:
        pass
    fix = f"pass an int that is not negative, or a tuple of up to {_MAX_AXES} of them"
    raise LaunchError(f"{reprlib.repr(shape)} is not a shape", caller_span(), fix)
