"""Make a function of traced values work on real ones too."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.runtime.array import is_array, view_of
from samebits.runtime.devices import DeviceLike
from samebits.source import caller_span
from samebits.tape.ir.complexes import only_real
from samebits.tracing import DynamicInt, Tracer
from samebits.tracing.core.refusals import CompileTypeError
from samebits.tracing.core.selection import Selection
from samebits.tracing.core.state import CURRENT
from samebits.tracing.core.tracer import ArrayLike, lift
from samebits.tracing.function import Jit
from samebits.tracing.rules.elementwise import result_type

_Function = Callable[..., Any]


def numeric(count: int, harmless: _Function = lambda *args: ()) -> Callable[[_Function], _Function]:
    """The first `count` arguments are data, and arrive as tracers. Outside a trace, it is jitted.

    `harmless(*args)` has a value that cannot fault for each leading argument that is taken element by
    element. Those may then be selections by a mask: that value stands where the mask selects nothing.
    """

    def decorate(function: _Function) -> _Function:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def lifted(*args: Any) -> Any:
            fills = harmless(*args) if any(type(each) is Selection for each in args) else ()
            model = next((each for each in args[: len(fills)] if type(each) is Selection), None)
            if model is None or not all(map(model.fits, args[: len(fills)])):
                return function(*map(lift, args[:count]), *args[count:])
            points = [model.masked(model.spread(each), fill) for each, fill in zip(args, fills, strict=False)]
            return model.like(lifted(*points, *args[len(points) :]))

        jitted = Jit(lifted, native=True)

        @functools.wraps(function)
        def public(*args: Any, device: DeviceLike = None, **keywords: Any) -> Any:
            if keywords or not count <= len(args) <= len(signature.parameters):
                try:
                    args = signature.bind(*args, **keywords).args
                except TypeError as error:
                    fix = f"call it with ({', '.join(signature.parameters)})"
                    raise CompileTypeError(f"`{function.__name__}`: {error}", caller_span(), fix) from None
            if CURRENT.get() is None:
                args = *map(_as_data, args[:count], signature.parameters), *args[count:]
            return jitted(*args, device=device)

        option = inspect.Parameter("device", inspect.Parameter.KEYWORD_ONLY, default=None)
        vars(public)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), option])
        return public

    return decorate


def _as_data(value: Any, name: str) -> Any:
    """So that a new int or list needs no new trace. NumPy's dates become seconds since 1970."""
    if type(value) is int:
        return DynamicInt(value) if abs(value) < 2**63 else float(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "M":
        return np.subtract(value, np.datetime64(0, "s")) / np.timedelta64(1, "s")
    is_ready = isinstance(value, float | np.number | ArrayLike) or is_array(value)
    return value if is_ready else view_of(value, f"`{name}`")


def float_type(*values: Tracer) -> np.dtype[Any]:
    """NumPy's promotion, with f64 for integers."""
    dtype: np.dtype[Any] = np.dtype(result_type(*values))
    if dtype.kind == "c":
        raise only_real()
    return np.dtype(np.float64) if dtype.kind in "biu" else dtype
