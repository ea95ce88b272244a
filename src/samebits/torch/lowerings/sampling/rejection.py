"""Distributions that are sampled by rejection. Each attempt has a counter of its own, within one draw."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from samebits import random
from samebits.ir.types import F64, Type
from samebits.torch.lowerings.core.loops import until_done
from samebits.torch.lowerings.core.promotion import Tensor, cast, function
from samebits.torch.lowerings.table import aten, draw, lowers
from samebits.torch.lowerings.tensors.reductions import total
from samebits.tracing.core.registry import call
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Tracer
from samebits.tracing.rules.checks import require

_PLACE_BITS = 44  # of the counter's first part. The attempt's number lies above them.
_LEAST_REJECTED_RATE = 10


def _attempts(distribution: Any, model: Tensor) -> Callable[[Tensor | int], Tensor]:
    seed, (place, *count) = draw(model.shape)
    return lambda attempt: call(distribution, seed, (place + (attempt << _PLACE_BITS), *count))


def _least_normal(type_: Type) -> Tensor:
    return cast(Tracer(builder().filled(1 << type_.fraction_bits, type_, ())), F64)


def _gamma(shape: Tensor) -> Tensor:
    """Marsaglia and Tsang's method. A shape below 1 is raised by 1, and the sample is then scaled down."""
    normal, uniform = _attempts(random.normal, shape), _attempts(random.uniform, shape)
    d = np.where(shape < 1, shape + 1, shape) - 1 / 3

    def attempt(turn: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
        z = normal(turn + 1)
        v = (1 + z / np.sqrt(9 * d)) ** 3
        return np.log(1 - uniform(turn + 1)) < z * z / 2 + d * (1 - v + np.log(v)), d * v

    (sample,) = until_done(attempt, ~((shape > 0) & np.isfinite(shape)), shape)
    return np.where(shape < 1, sample * function("power", 1 - uniform(0), 1 / shape), sample)


@lowers(aten._standard_gamma.default, meta=lambda shape, *_, **options: shape.new_empty(shape.shape))
def standard_gamma(shape: Tensor, *generator: object, **options: object) -> Tensor:
    return np.maximum(_gamma(cast(shape, F64)), _least_normal(shape.type))


@lowers(aten._sample_dirichlet.default, meta=lambda shape, *_, **options: shape.new_empty(shape.shape))
def dirichlet(concentrations: Tensor, *generator: object, **options: object) -> Tensor:
    type_ = concentrations.type
    samples = np.maximum(_gamma(cast(concentrations, F64)), _least_normal(F64))
    return np.clip(
        samples / total(samples, -1, True), _least_normal(type_), 1 - 0.5 / (1 << type_.fraction_bits)
    )


@lowers(aten.poisson.default)
def poisson(rate: Tensor, *generator: object, **options: object) -> Tensor:
    """A low rate counts exponential waits. A high one takes Hörmann's transformed rejection, PTRS."""
    rate = cast(rate, F64)
    rate = require(rate >= 0, "a Poisson rate cannot be {value}{element}", "clamp the rates at 0", rate)
    first, second = _attempts(random.uniform, rate), _attempts(random.uniform, rate)
    b = 0.931 + 2.53 * np.sqrt(rate)
    a = -0.059 + 0.02483 * b

    def wait(turn: Tensor, count: Tensor, time: Tensor) -> tuple[Tensor, ...]:
        time = time - np.log(1 - first(turn))
        return time >= rate, cast(turn, F64), time

    def attempt(turn: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        u, v = first(turn) - 0.5, second(turn)
        margin = 0.5 - abs(u)
        count = np.floor((2 * a / margin + b) * u + rate + 0.43)
        is_squeezed = (margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        height = np.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b))
        is_under = height <= count * np.log(rate) - rate - function("lgamma", count + 1)
        return is_squeezed | (count >= 0) & ((margin >= 0.013) | (v <= margin)) & is_under, count

    is_low = rate < _LEAST_REJECTED_RATE
    few, _ = until_done(wait, ~is_low, np.zeros_like(rate), np.zeros_like(rate))
    (many,) = until_done(attempt, ~(~is_low & np.isfinite(rate)), rate)
    return np.where(is_low, few, many)


@lowers(aten.binomial.default, meta=lambda *args, **options: torch.add(*args[:2]))
def binomial(trials: Tensor, chance: Tensor, *generator: object, **options: object) -> Tensor:
    """Counts the rarer outcome: by the waits between them if they are few, and else by Hörmann's BTRS."""
    trials, chance = np.broadcast_arrays(cast(trials, F64), cast(chance, F64))
    first, second = _attempts(random.uniform, trials), _attempts(random.uniform, trials)
    p = np.minimum(chance, 1 - chance)
    spread, mode = np.sqrt(trials * p * (1 - p)), np.floor((trials + 1) * p)
    b = 1.15 + 2.53 * spread
    a = -0.0873 + 0.0248 * b + 0.01 * p

    def wait(turn: Tensor, count: Tensor, used: Tensor) -> tuple[Tensor, ...]:
        used = used + np.floor(np.log(1 - first(turn)) / np.log1p(-p)) + 1
        return used > trials, cast(turn, F64), used

    def log_chance(k: Tensor) -> Tensor:
        return k * np.log(p / (1 - p)) - function("lgamma", k + 1) - function("lgamma", trials - k + 1)

    def attempt(turn: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        u, v = first(turn) - 0.5, second(turn)
        margin = 0.5 - abs(u)
        count = np.floor((2 * a / margin + b) * u + trials * p + 0.5)
        height = np.log(v * (2.83 + 5.1 / b) * spread / (a / (margin * margin) + b))
        return (count >= 0) & (count <= trials) & (height <= log_chance(count) - log_chance(mode)), count

    is_ordinary, is_low = (p > 0) & (trials > 0) & np.isfinite(trials), trials * p < _LEAST_REJECTED_RATE
    few, _ = until_done(wait, ~(is_ordinary & is_low), np.zeros_like(p), np.zeros_like(p))
    (many,) = until_done(attempt, ~is_ordinary | is_low, trials * p)
    count = np.where(is_low, few, many)
    return np.where(chance > 0.5, trials - count, count)
