"""The fused optimisers, and the operations of `GradScaler`.

A fused step takes the very operations of the optimiser's loop over single tensors, and rounds after each. So
`fused=`, `foreach=` and neither give the same bits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from samebits.ir.types import F64
from samebits.torch.layouts import mapped
from samebits.torch.lowerings.core.axes import reshaped
from samebits.torch.lowerings.core.promotion import Scalar, Tensor, cast, is_tensor, widened
from samebits.torch.lowerings.elementwise.arithmetic import (
    add,
    addcdiv,
    addcmul,
    div,
    lerp,
    maximum,
    mul,
    power,
    where,
)
from samebits.torch.lowerings.table import aten, every_form, lowers
from samebits.torch.lowerings.tensors.reductions import reduced
from samebits.tracing.core.tracer import WEAK, Tracer

Tensors = Sequence[Tensor]
Update = Callable[..., None]


def _lowers_update(packet: Any, varying: Sequence[str] = ()) -> Callable[[Update], Update]:
    """For a function that stores into its first arguments. The functional form gives those as its results."""

    def register(update: Update) -> Update:
        for op in (form for form in every_form(packet) if not form._schema.is_mutable):
            count = len(op._schema.returns)
            meta = partial(lambda count, *args, **options: args[:count], count)
            lowers(op, meta=meta, varying=varying)(partial(_on_copies, update, count))
        return update

    return register


def _on_copies(update: Update, count: int, *args: Any, **options: Any) -> Any:
    copies = mapped(lambda x: cast(x, x.type), args[:count], Tracer)
    update(*copies, *args[count:], **options)
    return copies


def _rounded(lowering: Callable[..., Tensor], x: Tensor, *args: Tensor | Scalar, **options: Scalar) -> Tensor:
    """An operation as PyTorch would run it alone."""
    return cast(lowering(x, *args, **options), x.type)


def _root(x: Tensor) -> Tensor:
    return cast(np.sqrt(widened(x)), x.type)


def _number(value: Tensor | Scalar) -> Scalar:
    """As `.item()` gives it."""
    return Tracer(reshaped(cast(value, F64), ()).node, WEAK) if is_tensor(value) else value


def _store(target: Tensor, value: Tensor, found_inf: Tensor | None) -> None:
    """`GradScaler` skips a step whose gradients are not all finite."""
    target[...] = value if found_inf is None else where(_number(found_inf) == 1, target, value)


def _gradient(grad: Tensor, maximize: bool, grad_scale: Tensor | None, found_inf: Tensor | None) -> Tensor:
    """What the step follows. A scaled gradient is restored in place, as `GradScaler.unscale_` would."""
    if grad_scale is not None:
        _store(
            grad, _rounded(mul, grad, cast(1 / _number(grad_scale), grad_scale.type).reshape(())), found_inf
        )
    return -grad if maximize else grad


def _adam(
    is_decoupled: bool,
    params: Tensors,
    grads: Tensors,
    means: Tensors,
    squares: Tensors,
    largest_squares: Tensors,
    steps: Tensors,
    *,
    lr: Tensor | Scalar,
    beta1: Scalar,
    beta2: Scalar,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> None:
    """One count of steps may serve all the parameters."""
    lr = _number(lr)
    for at, (param, step) in enumerate(zip(params, cycle(steps))):
        grad, value = _gradient(grads[at], maximize, grad_scale, found_inf), param
        if weight_decay and is_decoupled:
            value = _rounded(mul, param, 1 - lr * weight_decay)
        elif weight_decay:
            grad = _rounded(add, grad, param, alpha=weight_decay)
        mean = _rounded(lerp, means[at], grad, 1 - beta1)
        square = _rounded(addcmul, _rounded(mul, squares[at], beta2), grad, grad, value=1 - beta2)
        _store(means[at], mean, found_inf)
        _store(squares[at], square, found_inf)
        if amsgrad:
            square = _rounded(maximum, largest_squares[at], square)
            _store(largest_squares[at], square, found_inf)
        bias1, bias2 = (1 - power(cast(beta, F64), cast(step, F64)) for beta in (beta1, beta2))
        divisor = _rounded(add, _rounded(div, _root(square), _number(np.sqrt(bias2))), eps)
        _store(param, _rounded(addcdiv, value, mean, divisor, value=-(lr / bias1)), found_inf)


for _packet, _is_decoupled in ((aten._fused_adam, False), (aten._fused_adamw, True)):
    _lowers_update(_packet, varying=("lr", "beta1", "beta2"))(partial(_adam, _is_decoupled))


@_lowers_update(aten._fused_sgd, varying=("lr",))
def sgd(
    params: Tensors,
    grads: Tensors,
    velocities: Tensors,
    *,
    weight_decay: float,
    momentum: float,
    lr: Tensor | Scalar,
    dampening: float,
    nesterov: bool,
    maximize: bool,
    is_first_step: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> None:
    for at, param in enumerate(params):
        grad = _gradient(grads[at], maximize, grad_scale, found_inf)
        if weight_decay:
            grad = _rounded(add, grad, param, alpha=weight_decay)
        if momentum:
            kept = _rounded(mul, velocities[at], momentum)
            velocity = grad if is_first_step else _rounded(add, kept, grad, alpha=1 - dampening)
            _store(velocities[at], velocity, found_inf)
            grad = _rounded(add, grad, velocity, alpha=momentum) if nesterov else velocity
        _store(param, _rounded(add, param, grad, alpha=-_number(lr)), found_inf)


@_lowers_update(aten._fused_adagrad, varying=("lr",))
def adagrad(
    params: Tensors,
    grads: Tensors,
    totals: Tensors,
    steps: Tensors,
    *,
    lr: Tensor | Scalar,
    lr_decay: float,
    weight_decay: float,
    eps: float,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> None:
    for param, scaled, total, step in zip(params, grads, totals, steps, strict=True):
        grad = _gradient(scaled, maximize, grad_scale, found_inf)
        if weight_decay:
            grad = _rounded(add, grad, param, alpha=weight_decay)
        _store(total, _rounded(addcmul, total, grad, grad), found_inf)
        rate = _number(lr) / (1 + (_number(step) - 1) * lr_decay)
        _store(
            param, _rounded(addcdiv, param, grad, _rounded(add, _root(total), eps), value=-rate), found_inf
        )


@_lowers_update(aten._amp_foreach_non_finite_check_and_unscale)
def unscale(grads: Tensors, found_inf: Tensor, inverse_scale: Tensor) -> None:
    for grad in grads:
        found_inf[...] = where(reduced("and", np.isfinite(widened(grad))), found_inf, 1)
        grad[...] = _rounded(mul, grad, reshaped(inverse_scale, ()))


@_lowers_update(aten._amp_update_scale)
def update_scale(
    scale: Tensor, successes: Tensor, found_inf: Tensor, growth: float, backoff: float, interval: int
) -> None:
    has_failed = _number(found_inf) != 0
    is_due = reshaped(successes, ()) + 1 == interval
    shrunk, grown = (cast(cast(scale, F64) * factor, scale.type) for factor in (backoff, growth))
    scale[...] = where(has_failed, shrunk, where(is_due & np.isfinite(grown), grown, scale))
    successes[...] = where(has_failed | is_due, 0, successes + 1)
