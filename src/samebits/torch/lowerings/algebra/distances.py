"""Distances between all pairs of points. They come from the differences, however many points there are."""

from __future__ import annotations

import math

import numpy as np

from samebits.torch.lowerings.core.axes import filled, gathered
from samebits.torch.lowerings.core.promotion import Tensor, widened
from samebits.torch.lowerings.elementwise.arithmetic import power, sign
from samebits.torch.lowerings.table import aten, lowers
from samebits.torch.lowerings.tensors.indexing import scattered
from samebits.torch.lowerings.tensors.reductions import norm, total
from samebits.tracing.core.tracer import lift


def _differences(one: Tensor, other: Tensor) -> Tensor:
    return widened(one)[..., :, None, :] - widened(other)[..., None, :, :]


@lowers(aten._cdist_forward.default, aten._euclidean_dist.default)
def cdist(one: Tensor, other: Tensor, order: float = 2.0, compute_mode: int | None = None) -> Tensor:
    differences = _differences(one, other)
    return norm(differences, order, -1) if differences.size else total(differences, -1)


@lowers(
    aten._cdist_backward.default, meta=lambda grad, one, *_: one.new_empty(*grad.shape[:-1], one.shape[-1])
)
def cdist_backward(grad: Tensor, one: Tensor, other: Tensor, order: float, distances: Tensor) -> Tensor:
    differences = _differences(one, other)
    grad, distances, sizes = widened(grad)[..., None], widened(distances)[..., None], abs(differences)
    if order == 2:
        slopes = differences / distances
    elif order in (0, 1):
        slopes = sign(differences) * order
    elif math.isinf(order):
        slopes = sign(differences) * (sizes == distances)
    else:
        slopes = sign(differences) * power(sizes / distances, order - 1)
    return total(np.where((sizes == 0) | (distances == 0), 0, grad * slopes), -2)


def _pairs(points: Tensor) -> list[Tensor]:
    return [lift(indices) for indices in np.triu_indices(points.shape[0], 1)]


@lowers(aten._pdist_forward.default)
def pdist(points: Tensor, order: float = 2.0) -> Tensor:
    return gathered(cdist(points, points, order), _pairs(points))


@lowers(aten._pdist_backward.default)
def pdist_backward(grad: Tensor, points: Tensor, order: float, distances: Tensor) -> Tensor:
    zeros = filled([points.shape[0]] * 2, 0, grad.type)
    grad, distances = (widened(scattered(zeros, _pairs(points), each, "put")) for each in (grad, distances))
    return cdist_backward(grad + grad.T, points, points, order, distances + distances.T)
