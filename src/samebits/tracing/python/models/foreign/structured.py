"""A structured array from outside the trace. It stands for itself, and each field is an input of the tape."""

from __future__ import annotations

import operator
from typing import Any

from samebits.tracing.core.refusals import unsupported
from samebits.tracing.python.models.calls import call
from samebits.tracing.python.models.foreign import libraries


def fields_of(array: Any) -> dict[str, Any]:
    return {name: libraries.field(array, name) for name in _dtype_of(array).names}


def _dtype_of(array: Any) -> Any:
    return libraries.replay(getattr, array, "dtype")


def assign(array: Any, key: Any, value: Any) -> None:
    if type(key) is str:
        call(operator.setitem, libraries.field(array, key), ..., value)
    elif type(key) is not tuple and libraries.has_fields(value) and _dtype_of(value) == _dtype_of(array):
        for name, field in fields_of(array).items():
            call(operator.setitem, field, key, libraries.field(value, name))
    else:
        raise unsupported("this assignment to a structured array", "assign a field, as in a['x'][i] = value")
