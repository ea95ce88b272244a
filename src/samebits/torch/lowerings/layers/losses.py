"""The losses that are operators of their own. A total is the tree over the elements in C order."""

from __future__ import annotations

import numpy as np

from samebits.errors import LaunchValueError
from samebits.ir.types import I64
from samebits.tape.ir.faults import Complaint
from samebits.torch.lowerings.core.axes import clamped, gathered, in_range, indices_along, positions
from samebits.torch.lowerings.core.promotion import Scalar, Tensor, as_floats, cast, converted, widened
from samebits.torch.lowerings.table import aten, lowers
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Tracer

NONE, MEAN, SUM = range(3)
_LEAST_LOGARITHM, _LEAST_VARIANCE = -100, 1e-12  # in the binary cross entropy, as in PyTorch
_NO_PROBABILITY = Complaint(
    LaunchValueError,
    "the binary cross entropy was given {value}{element}, which is not between 0 and 1",
    "apply a sigmoid first, or use binary_cross_entropy_with_logits",
)


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    if reduction == NONE:
        return losses
    return losses.sum() / losses.size if reduction == MEAN else losses.sum()


def _through(grad: Tensor, slopes: Tensor, reduction: int) -> Tensor:
    grad = cast(grad, slopes.type)
    return slopes * (grad / slopes.size if reduction == MEAN else grad)


def _weighted(x: Tensor, weight: Tensor | None) -> Tensor:
    return x if weight is None else x * cast(weight, x.type)


def _errors(x: Tensor, target: Tensor) -> Tensor:
    x, target = as_floats(x, target)
    return x - target


@lowers(aten.mse_loss.default)
def mse_loss(x: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    return _reduced(np.square(_errors(x, target)), reduction)


@lowers(aten.mse_loss_backward.default)
def mse_loss_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return _through(grad, 2 * _errors(x, target), reduction)


@lowers(aten.huber_loss.default)
def huber_loss(x: Tensor, target: Tensor, reduction: int = MEAN, delta: float = 1.0) -> Tensor:
    size = abs(_errors(x, target))
    return _reduced(np.where(size < delta, 0.5 * size * size, delta * (size - 0.5 * delta)), reduction)


@lowers(aten.huber_loss_backward.default)
def huber_loss_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    return _through(grad, np.clip(_errors(x, target), -delta, delta), reduction)


@lowers(aten.smooth_l1_loss.default)
def smooth_l1_loss(x: Tensor, target: Tensor, reduction: int = MEAN, beta: float = 1.0) -> Tensor:
    size = abs(_errors(x, target))
    return _reduced(np.where(size < beta, 0.5 * size * size / beta, size - 0.5 * beta), reduction)


@lowers(aten.smooth_l1_loss_backward.default)
def smooth_l1_loss_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    errors = _errors(x, target)
    return _through(grad, np.where(abs(errors) < beta, errors / beta, np.sign(errors)), reduction)


def _softplus(x: Tensor) -> Tensor:
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


@lowers(aten.soft_margin_loss.default)
def soft_margin_loss(x: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    x, target = as_floats(x, target)
    return _reduced(_softplus(-x * target), reduction)


@lowers(aten.soft_margin_loss_backward.default)
def soft_margin_loss_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    x, target = as_floats(x, target)
    return _through(grad, -target / (1 + np.exp(x * target)), reduction)


def _probabilities(x: Tensor) -> Tensor:
    return Tracer(builder().check(x.node, ((x >= 0) & (x <= 1)).node, _NO_PROBABILITY))


@lowers(aten.binary_cross_entropy.default)
def binary_cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = MEAN
) -> Tensor:
    x, target = map(_probabilities, as_floats(x, target))
    of_true, of_false = (np.maximum(each, _LEAST_LOGARITHM) for each in (np.log(x), np.log1p(-x)))
    return _reduced(_weighted((target - 1) * of_false - target * of_true, weight), reduction)


@lowers(aten.binary_cross_entropy_backward.default)
def binary_cross_entropy_backward(
    grad: Tensor, x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = MEAN
) -> Tensor:
    x, target = as_floats(x, target)
    return _through(
        grad, _weighted((x - target) / np.maximum((1 - x) * x, _LEAST_VARIANCE), weight), reduction
    )


@lowers(aten.binary_cross_entropy_with_logits.default)
def binary_cross_entropy_with_logits(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    x, target = as_floats(x, target)
    of_true = _softplus(-x)
    if pos_weight is not None:
        of_true = of_true * ((cast(pos_weight, x.type) - 1) * target + 1)
    return _reduced(_weighted((1 - target) * x + of_true, weight), reduction)


def _class_axis(x: Tensor) -> int:
    return min(x.ndim - 1, 1)


def _beside(x: Tensor, per_sample: Tensor) -> Tensor:
    """Made to broadcast along the classes of `x`."""
    axis = _class_axis(x)
    return per_sample.reshape(*x.shape[:axis], 1, *x.shape[axis + 1 :])


def _at_class(x: Tensor, classes: Tensor) -> Tensor:
    return gathered(x, indices_along(classes, _class_axis(x), x.shape))


def _classes_of(x: Tensor) -> Tensor:
    return positions(x.shape, _class_axis(x))


def _class_weights(x: Tensor, weight: Tensor | None, classes: Tensor) -> Tensor:
    return cast(1 if weight is None else gathered(weight, [classes]), widened(x).type)


@lowers(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def nll_loss(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    is_counted = cast(target, I64) != ignore_index
    classes = _beside(x, in_range(np.where(is_counted, target, 0), x.shape[_class_axis(x)]))
    weights = np.where(_beside(x, is_counted), _class_weights(x, weight, classes), 0)
    losses = np.where(_beside(x, is_counted), -widened(_at_class(x, classes)) * weights, 0).squeeze(
        _class_axis(x)
    )
    if reduction == NONE:
        return losses, weights.sum() if x.ndim == 1 else cast(0, x.type)
    return losses.sum() / weights.sum() if reduction == MEAN else losses.sum(), weights.sum()


@lowers(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def nll_loss_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> Tensor:
    """It sums the weights again, since the total that was saved may have been rounded to 16 bits."""
    target, grad = _beside(x, cast(target, I64)), widened(grad)
    is_counted = target != ignore_index
    weights = np.where(is_counted, _class_weights(x, weight, clamped(target, x.shape[_class_axis(x)])), 0)
    grad = _beside(x, grad) if reduction == NONE else grad / weights.sum() if reduction == MEAN else grad
    return np.where(_classes_of(x) == target, np.where(is_counted, -grad * weights, 0), 0)


def _margins(x: Tensor, target: Tensor, margin: Scalar) -> tuple[Tensor, Tensor]:
    """By how much each wrong class comes too close to the right one."""
    x, margin = converted(x.type, x.reshape(-1, x.shape[-1] if x.ndim else 1), margin)
    classes = _beside(x, in_range(target, x.shape[1]))
    return np.where(_classes_of(x) == classes, 0, np.maximum(margin - _at_class(x, classes) + x, 0)), classes


@lowers(aten.multi_margin_loss.default)
def multi_margin_loss(
    x: Tensor,
    target: Tensor,
    p: Scalar = 1,
    margin: Scalar = 1,
    weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    margins, classes = _margins(x, target, margin)
    terms = (margins if p == 1 else np.square(margins)) * _class_weights(x, weight, classes)
    return _reduced((terms.sum(1) / terms.shape[1]).reshape(target.shape), reduction)


@lowers(aten.multi_margin_loss_backward.default, meta=lambda grad, x, *options: x.new_empty(x.shape))
def multi_margin_loss_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    p: Scalar,
    margin: Scalar,
    weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    margins, classes = _margins(x, target, margin)
    slopes = (np.sign(margins) if p == 1 else 2 * margins) * _class_weights(x, weight, classes)
    slopes = np.where(_classes_of(margins) == classes, -slopes.sum(1, keepdims=True), slopes)
    divisor = margins.size if reduction == MEAN else margins.shape[1]
    return (slopes * (widened(grad).reshape(-1, 1) / divisor)).reshape(x.shape)


def _label_margins(x: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each row, label and class: by how much the class comes too near. A row's labels end at a -1."""
    x, target = np.atleast_2d(widened(x)), np.atleast_2d(target)
    is_listed = np.cumsum(target == -1, 1) == 0
    labels = in_range(np.where(is_listed, target, 0), x.shape[1])
    is_label = (labels[..., None] == positions(x.shape, 1)) & is_listed[..., None]
    margins = 1 - gathered(x, indices_along(labels, 1, x.shape))[..., None] + x[:, None]
    counts = is_listed[..., None] & ~is_label.any(1, keepdims=True) & (margins > 0)
    return np.where(counts, margins, 0), counts, is_label


@lowers(aten.multilabel_margin_loss_forward.default)
def multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    margins, _, is_label = _label_margins(x, target)
    losses = (margins.sum((1, 2)) / margins.shape[2]).reshape(x.shape[:-1])
    return _reduced(losses, reduction), is_label.any(1).reshape(target.shape)


@lowers(aten.multilabel_margin_loss_backward.default, meta=lambda grad, x, *others: x.new_empty(x.shape))
def multilabel_margin_loss_backward(
    grad: Tensor, x: Tensor, target: Tensor, reduction: int, is_target: Tensor
) -> Tensor:
    margins, counts, is_label = _label_margins(x, target)
    rows, _, classes = margins.shape
    slopes = counts.sum(1) - (is_label * counts.sum(2, keepdims=True)).sum(1)
    scale = cast(grad, margins.type).reshape(-1, 1) / (classes * rows if reduction == MEAN else classes)
    return (cast(slopes, margins.type) * scale).reshape(x.shape)
