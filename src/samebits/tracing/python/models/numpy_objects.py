"""NumPy's objects that are neither arrays nor functions, and its handling of floating-point errors."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import numpy as np

from samebits.introspection.guards import MISSING
from samebits.runtime.array import is_array
from samebits.tape.ir.symbolic import is_static
from samebits.tracing.core import registry
from samebits.tracing.core.refusals import float_errors_refused, unsupported
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import ArrayLike, lift
from samebits.tracing.python import followed
from samebits.tracing.python.models import natives
from samebits.tracing.python.models.calls import call, model, model_each, model_named
from samebits.tracing.python.models.foreign import libraries
from samebits.tracing.python.models.stdlib import attributes, output
from samebits.tracing.python.state.values import as_sequence
from samebits.tracing.rules.arrays import creation


@model(type(np.mgrid).__getitem__)
def _grid(grid: Any, key: Any) -> Any:
    current().step()
    return natives.ours(creation.grid, not attributes.load(grid, "sparse"), key)


@model(type(np.r_).__getitem__)
def _joined(joiner: Any, key: Any) -> Any:
    current().step()
    return natives.ours(creation.joined, int(current().heap.fixed(joiner) is np.c_), key)


@model(type(np.s_).__getitem__)
def _key(maker: Any, key: Any) -> Any:
    return (key,) if attributes.load(maker, "maketuple") and type(key) is not tuple else key


@model(np.vectorize.__call__)
def _vectorized(function: Any, /, *args: Any, **keywords: Any) -> Any:
    options = {
        name: attributes.load(function, name) for name in ("pyfunc", "otypes", "excluded", "signature")
    }
    return call(natives.ours(registry.call, np.vectorize, **options), *args, **keywords)


@model_named("numpy.lib._polynomial_impl.poly1d.__call__")
def _polynomial(function: Any, polynomial: Any, x: Any) -> Any:
    return call(np.polyval, attributes.load(polynomial, "_coeffs"), x)


def _converting(function: Any, value: Any, /, *args: Any, **options: Any) -> Any:
    """`np.asarray` and the like, which take any object that can give an array."""
    value = as_sequence(value)
    if not isinstance(value, ArrayLike | np.generic) and not is_array(value):
        if (method := attributes.method(value, "__array__")) is not MISSING:
            value = call(method)
    return natives.ours(functools.partial(registry.call, function), value, *args, **options)


model_each(_converting, np.array, np.asarray, np.ascontiguousarray)


def _splitting(function: Any, ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    """A loop makes the list, if only a run can count its items."""
    cuts = indices_or_sections
    if isinstance(cuts, ArrayLike) and not is_static(lift(cuts).shape) and type(axis) is int and not axis:
        return call(followed.split, ary, cuts)
    return natives.ours(functools.partial(registry.call, function), ary, cuts, axis)


model_each(_splitting, np.split, np.array_split)


def _require_quiet(modes: dict[str, Any]) -> None:
    if any(mode in ("raise", "call", "log") for mode in modes.values()):
        raise float_errors_refused()


@model(np.errstate)
def _errstate(**modes: Any) -> Any:
    """Compiled code gives no warnings, so there is nothing to set."""
    _require_quiet(modes)
    return current().heap.born(_Quiet())


class _Quiet:
    def __enter__(self) -> None: ...

    def __exit__(self, *error: Any) -> None: ...

    def __call__(self, function: Any) -> Any:
        return function


model(_Quiet.__exit__)(_Quiet.__exit__)
model(_Quiet.__call__)(_Quiet.__call__)


def call_with_errstate(wrapper: Any, /, *args: Any, **keywords: Any) -> Any:
    """A function that `np.errstate` has decorated."""
    cells = zip(wrapper.__code__.co_freevars, current().heap.fixed(wrapper).__closure__, strict=True)
    closed = {name: cell.cell_contents for name, cell in cells}
    _require_quiet({name: getattr(closed["self"], f"_{name}") for name in ("all", *np.geterr())})
    return call(current().heap.pin(closed["func"]), *args, **keywords)


@model(np.seterr)
def _seterr(all: Any = None, **modes: Any) -> Any:
    _require_quiet(modes | {"all": all})
    before = libraries.replay(np.geterr)
    output.later(np.seterr, all, **modes)
    return before


model_each(libraries.replay, np.geterr)
model(np.set_printoptions)(
    lambda *args, **options: output.later(np.set_printoptions, *args, **options) and None
)


# Programs silence NumPy's warnings in this way too.


@model(warnings.catch_warnings.__enter__)
def _catch_warnings(catcher: Any) -> None:
    if attributes.load(catcher, "_record"):
        raise unsupported("recording warnings", "record them around the call")
    attributes.store(catcher, "_real", real := output.later(warnings.catch_warnings))
    output.later(warnings.catch_warnings.__enter__, real)


@model(warnings.catch_warnings.__exit__)
def _stop_catching(catcher: Any, *error: Any) -> None:
    output.later(warnings.catch_warnings.__exit__, attributes.load(catcher, "_real"), None, None, None)


def _filter(function: Any, action: str, /, *args: Any, **options: Any) -> None:
    if action == "error":
        raise float_errors_refused()
    output.later(function, action, *args, **options)


model_each(_filter, warnings.simplefilter, warnings.filterwarnings)
