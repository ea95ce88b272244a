"""Functions that NumPy writes in Python from simpler ones. Its own code is traced, so its steps are kept."""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any

import numpy as np

from samebits.tracing.registry import rule
from samebits.tracing.rules.creation import asarray
from samebits.tracing.state import current
from samebits.tracing.tracer import lift

_NAMES = """append array_split atleast_1d atleast_2d atleast_3d column_stack cross diff dsplit dstack
    expand_dims flip fliplr flipud fromfunction gradient hamming hanning
    hsplit hstack indices meshgrid
    put_along_axis resize rollaxis rot90 sinc split stack take_along_axis trapezoid unstack vsplit vstack"""


def _traced(function: Any, /, *args: Any, **keywords: Any) -> Any:
    return current().adopter.twin(inspect.unwrap(function))(*args, **keywords)


for _name in _NAMES.split():
    rule(getattr(np, _name))(partial(_traced, getattr(np, _name)))

rule(np.polynomial.polynomial.polyval)(partial(_traced, np.polynomial.polynomial.polyval))


@rule(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    x = asarray(x)
    y = np.zeros_like(x)
    for coefficient in lift(p):
        y = y * x + coefficient
    return y


@rule(np.kron)
def _kron(a: Any, b: Any) -> Any:
    ndim = max(lift(a).ndim, lift(b).ndim)
    a, b = (lift(each)[(None,) * (ndim - lift(each).ndim)] for each in (a, b))
    blocks = a[(slice(None), None) * ndim] * b[(None, slice(None)) * ndim]
    return blocks.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


@rule(np.ix_)
def _ix(*args: Any) -> tuple[Any, ...]:
    lines = [lift(np.flatnonzero(each) if each.dtype == bool else each) for each in map(lift, args)]
    return tuple(
        line.reshape((1,) * at + (-1,) + (1,) * (len(args) - 1 - at)) for at, line in enumerate(lines)
    )
