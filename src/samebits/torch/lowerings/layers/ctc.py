"""Connectionist temporal classification, by Graves's forward and backward recursions.

The states of a sequence are its labels, with a blank before, between and after them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from samebits.ir.types import I64
from samebits.torch.lowerings.core.axes import expanded, filled, flat, gathered, in_range, positions
from samebits.torch.lowerings.core.loops import swept
from samebits.torch.lowerings.core.promotion import Tensor, cast, widened
from samebits.torch.lowerings.elementwise.arithmetic import where
from samebits.torch.lowerings.table import aten, composes, lowers
from samebits.torch.lowerings.tensors.indexing import scattered
from samebits.torch.lowerings.tensors.movement import constant_pad
from samebits.torch.lowerings.tensors.reductions import scanned
from samebits.tracing.rules.checks import require

_NONE, _MEAN = range(2)


def _most_labels(log_probs: Any, targets: Any) -> int:
    """More labels than times have no path, so joined targets need room for only one more than that."""
    return targets.shape[1] if targets.ndim == 2 else min(targets.shape[0], log_probs.shape[0] + 1)


class _Lattice:
    """What both recursions need. The axes are time, sequence and state."""

    def __init__(
        self, log_probs: Tensor, targets: Tensor, times: Tensor, lengths: Tensor, blank: int
    ) -> None:
        (steps, batch, classes), room = log_probs.shape, _most_labels(log_probs, targets)
        if not 0 <= blank < classes or not times.shape == lengths.shape == (batch,):
            raise ValueError(
                f"the blank must be below {classes}, and there must be {batch} lengths of each kind"
            )
        times, lengths, fix = cast(times, I64), cast(lengths, I64), "pass the lengths without the padding"
        ends = lengths if targets.ndim == 2 else scanned("sum", lengths, 0)
        require(
            (times >= 0) & (times <= steps), "an input length of {value} does not fit{element}", fix, times
        )
        is_held = (lengths >= 0) & (ends <= targets.shape[-1])
        require(is_held, "a target length of {value} does not fit{element}", fix, lengths)
        shape = steps, batch, 2 * room + 1
        self.states, self.last = positions(shape, 2), 2 * np.minimum(lengths, room)[:, None]
        self.is_running = positions(shape, 0) < times[:, None]
        starts = positions((batch,), 0) * room if targets.ndim == 2 else ends - lengths
        is_label = (self.states % 2 == 1) & (self.states < self.last)
        places = np.clip(starts[:, None] + self.states // 2, 0, targets.size)
        labels = gathered(constant_pad(cast(flat(targets), I64), [0, 1]), [places])
        labels = in_range(np.where(is_label, labels, blank), classes)
        self.may_skip = labels != constant_pad(labels, [2, 0], blank)[:, :-2]
        self.indices = [positions(shape, 0), positions(shape, 1), labels]
        self.scores = gathered(widened(log_probs), self.indices)

    def paths(self, is_backward: bool) -> tuple[Tensor, Tensor]:
        """The log probability of all paths into each state, or out of it: at the end, and at each time."""

        def moved(x: Tensor, distance: int) -> Tensor:
            padded = constant_pad(x, [distance, distance], -math.inf)
            return padded[:, 2 * distance :] if is_backward else padded[:, : -2 * distance]

        def advance(old: Tensor, scores: Tensor, is_running: Tensor) -> Tensor:
            if is_backward:
                skipped = moved(np.where(self.may_skip, old, -math.inf), 2)
            else:
                skipped = np.where(self.may_skip, moved(old, 2), -math.inf)
            return np.where(is_running, scores + np.logaddexp(np.logaddexp(old, moved(old, 1)), skipped), old)

        start = where(self.states == (self.last if is_backward else 0), cast(0, self.scores.type), -math.inf)
        return swept(
            advance, expanded(start, self.scores.shape[1:]), self.scores, self.is_running, reverse=is_backward
        )


def _ctc_meta(log_probs: torch.Tensor, targets: torch.Tensor, *others: object) -> tuple[torch.Tensor, ...]:
    steps, batch, _ = log_probs.shape
    return log_probs.new_empty(batch), log_probs.new_empty(
        batch, steps, 2 * _most_labels(log_probs, targets) + 1
    )


@lowers(aten._ctc_loss.Tensor, meta=_ctc_meta)
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    times: Tensor,
    lengths: Tensor,
    blank: int = 0,
    zero_infinity: bool = False,
) -> tuple[Tensor, Tensor]:
    lattice = _Lattice(log_probs, targets, times, lengths, blank)
    final, forward = lattice.paths(is_backward=False)
    final, rows = constant_pad(final, [1, 0], -math.inf), positions(lattice.last.shape, 0)
    in_label, in_blank = (gathered(final, [rows, lattice.last + k])[:, 0] for k in range(2))
    return -np.logaddexp(in_label, in_blank), forward.swapaxes(0, 1)


@lowers(aten._ctc_loss_backward.Tensor, meta=lambda grad, log_probs, *others: torch.empty_like(log_probs))
def ctc_loss_backward(
    grad: Tensor,
    log_probs: Tensor,
    targets: Tensor,
    times: Tensor,
    lengths: Tensor,
    losses: Tensor,
    forward: Tensor,
    blank: int,
    zero_infinity: bool = False,
) -> Tensor:
    """As in PyTorch, it is the gradient of the logits whose `log_softmax` was given."""
    lattice, losses = _Lattice(log_probs, targets, times, lengths, blank), widened(losses)[:, None]
    both = widened(forward).swapaxes(0, 1) + lattice.paths(is_backward=True)[1]
    shares: Tensor = np.where(lattice.scores == -math.inf, 0, np.exp(both + losses - lattice.scores))
    expected = scattered(filled(log_probs.shape, 0, shares.type), lattice.indices, shares, "add")
    counts = lattice.is_running & (losses != math.inf) if zero_infinity else lattice.is_running
    return np.where(counts, (np.exp(widened(log_probs)) - expected) * widened(grad)[:, None], 0)


@composes(aten.ctc_loss.IntList, aten.ctc_loss.Tensor)
def composed_ctc_loss(
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    times: torch.Tensor | Sequence[int],
    lengths: torch.Tensor | Sequence[int],
    blank: int = 0,
    reduction: int = _MEAN,
    zero_infinity: bool = False,
) -> torch.Tensor:
    """The lengths become tensors, so that other lengths need no other program."""
    place, batched = log_probs.device, log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1)
    counts = [torch.as_tensor(each, device=place).reshape(-1) for each in (times, lengths)]
    if any(each.is_floating_point() for each in counts):
        raise RuntimeError("ctc_loss: the lengths must be integers")
    losses = aten._ctc_loss.Tensor(batched, targets.to(place), *counts, blank, zero_infinity)[0]
    losses = losses.masked_fill(losses == math.inf, 0) if zero_infinity else losses
    if reduction == _NONE:
        return losses.reshape(log_probs.shape[1:-1])
    return (losses / counts[1].clamp_min(1)).mean() if reduction == _MEAN else losses.sum()
