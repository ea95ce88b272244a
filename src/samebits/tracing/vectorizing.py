"""NumPy's functions that call a function for each element or line. They run as `sb.vmap`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.tracing.control import vmap
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.registry import rule
from samebits.tracing.core.state import current, element_type
from samebits.tracing.core.tracer import Operand, Tracer, converted, lift
from samebits.tracing.rules.arrays.shapes import moveaxis
from samebits.tracing.rules.elementwise import over_selections


@rule(np.vectorize)
def _vectorize(pyfunc: Any, otypes: Any = None, *, excluded: Any = None, signature: str | None = None) -> Any:
    def vectorized(*args: Any, **keywords: Any) -> Any:
        if signature is not None:
            raise unsupported("`np.vectorize` with a signature", "use sb.vmap")
        given: dict[Any, Any] = {**dict(enumerate(args)), **keywords}
        varied = [key for key in given if key not in (excluded or ())]

        def function(*elements: Any) -> tuple[Any, ...]:
            chosen = given | dict(zip(varied, elements, strict=True))
            made = pyfunc(*map(chosen.get, range(len(args))), **{name: chosen[name] for name in keywords})
            return made if isinstance(made, tuple) else (made,)

        results = _for_each(*map(given.get, varied), function=function, otypes=otypes)
        return results[0] if len(results) == 1 else results

    return vectorized


@over_selections
def _for_each(*args: Any, function: Callable[..., tuple[Any, ...]], otypes: Any) -> tuple[Any, ...]:
    """As in NumPy, the function gets Python's numbers, after a call on NumPy's has found its types."""
    arrays: Any = np.broadcast_arrays(*map(lift, args))
    lines = [array.ravel() for array in arrays]
    if otypes is None:
        if not arrays[0].size:
            raise ValueError("np.vectorize needs `otypes` for arrays without elements")
        with current().body():
            otypes = [lift(each).dtype for each in function(*(line[0] for line in lines))]

    def lane(*elements: Any) -> tuple[Tracer, ...]:
        pairs = zip(function(*(element.item() for element in elements)), otypes, strict=True)
        return tuple(Tracer(converted(value, element_type(dtype), is_item=True)) for value, dtype in pairs)

    return tuple(each.reshape(arrays[0].shape) for each in vmap(lane)(*lines))


@rule(np.apply_along_axis)
def _apply_along_axis(func1d: Any, axis: int, arr: Operand, *args: Any, **keywords: Any) -> Any:
    lines = moveaxis(arr, axis, -1)
    others = lines.shape[:-1]
    if 0 in others:
        raise ValueError(f"an array of shape {lift(arr).shape} has no line along axis {axis}")
    made = vmap(lambda line: lift(func1d(line, *args, **keywords)))(
        lines.reshape(math.prod(others), lines.shape[-1])
    )
    added, start = made.ndim - 1, axis % lines.ndim
    made = made.reshape(others + made.shape[1:])
    return np.moveaxis(made, range(-added, 0), range(start, start + added))
