"""`scipy.spatial.distance.cdist`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.tracing.core import extents
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.registry import rule
from samebits.tracing.core.tracer import Operand, Out, lift
from samebits.tracing.rules.checks import folded, require
from samebits.tracing.rules.elementwise import deliver


def _cosine(u: Any, v: Any, total: Callable[[Any], Any]) -> Any:
    return 1 - np.clip(total(u * v) / (np.sqrt(total(u * u)) * np.sqrt(total(v * v))), -1, 1)


def _centred(u: Any, total: Callable[[Any], Any]) -> Any:
    return u - (total(u) / total(np.ones_like(u)))[..., None]


# Each takes two sets of points, and the weighted sum over their coordinates.
_METRICS: dict[str, Callable[[Any, Any, Callable[[Any], Any]], Any]] = {
    "euclidean": lambda u, v, total: np.sqrt(total(np.square(u - v))),
    "sqeuclidean": lambda u, v, total: total(np.square(u - v)),
    "cityblock": lambda u, v, total: total(abs(u - v)),
    "hamming": lambda u, v, total: total((u != v).astype(float)) / total(np.ones_like(u)),
    "cosine": _cosine,
    "correlation": lambda u, v, total: _cosine(_centred(u, total), _centred(v, total), total),
}
_MINKOWSKI = {1: "cityblock", 2: "euclidean", np.inf: "chebyshev"}


@rule("`scipy.spatial.distance.cdist`")
def _cdist(
    XA: Operand, XB: Operand, metric: Any = "euclidean", *, out: Out = None, p: Any = None, w: Any = None
) -> Any:
    a, b = lift(XA).astype(float), lift(XB).astype(float)
    if a.ndim != 2 or b.ndim != 2 or extents.differ(a.shape[1:], b.shape[1:]):
        raise ValueError(f"cdist takes two matrices with as many columns, not {a.shape} and {b.shape}")
    if w is not None:
        if extents.differ((w := lift(w)).shape, a.shape[1:]):
            raise ValueError("`w` must have one weight for each column")
        require(
            folded(~(w < 0)), "the weight {value}{element} is negative", "pass weights of zero or more", w
        )
    if p is not None and metric != "minkowski":
        raise TypeError(f"only the metric 'minkowski' takes `p`, and {metric!r} does not")
    u, v = a[:, None], b[None]

    def total(terms: Any) -> Any:
        return (terms if w is None else terms * w).sum(-1)

    if metric == "minkowski":
        if (p := 2.0 if p is None else float(p)) <= 0:
            raise ValueError("`p` must be greater than 0")
        metric = _MINKOWSKI.get(p, metric)
    if metric == "minkowski":
        distances = total(abs(u - v) ** p) ** (1 / p)
    elif metric == "chebyshev":
        gaps = np.fmax(abs(u - v), 0)  # SciPy passes over NaN here
        distances = gaps.max(-1, initial=0, where=True if w is None else w > 0)
    elif isinstance(metric, str) and metric in _METRICS:
        distances = _METRICS[metric](u, v, total)
    else:
        known = ", ".join(map(repr, [*_METRICS, "chebyshev", "minkowski"]))
        raise unsupported("this metric of `cdist`", f"choose from {known}, or write it with broadcasting")
    return deliver(distances.node, out, casting="no")
