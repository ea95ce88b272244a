"""Loops on the tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from samebits.ir.types import I64
from samebits.torch.lowerings.core.promotion import Tensor, cast
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Tracer


def until_done(step: Callable[..., Sequence[Tensor]], is_done: Tensor, *state: Tensor) -> list[Tensor]:
    """Repeat `is_done, *state = step(turn, *state)`. An element that is done stays as it is.

    So no element's bits depend on how long the others take. `is_done` broadcasts to each part of the state.
    """
    b = builder()
    start = [each.node for each in (cast(0, I64), is_done, *state)]
    with b.nested():
        turn, was_done, *old = (Tracer(b.input(*node.form)) for node in start)
        has_ended, *new = step(turn, *old)
        kept = [np.where(was_done, *pair) for pair in zip(old, new, strict=True)]
        outputs: list[Tensor] = [~(was_done | has_ended).all(), turn + 1, was_done | has_ended, *kept]
        body = b.finish([each.node for each in outputs])
    return [Tracer(node) for node in b.while_loop((~is_done.all()).node, body, start)[2:]]


def swept(
    step: Callable[..., Tensor], start: Tensor, *inputs: Tensor, reverse: bool = False
) -> tuple[Tensor, Tensor]:
    """`state = step(state, *slices)` along the inputs' first axis. Gives the last state, and all of them."""
    b, nodes = builder(), [each.node for each in inputs]
    first = start.node
    with b.nested():
        state = Tracer(b.input(*first.form))
        state = step(state, *(Tracer(b.input(node.type, node.shape[1:])) for node in nodes))
        body = b.finish([state.node, state.node])
    last, history = b.sweep(body, [first], nodes, reverse)
    return Tracer(last), Tracer(history)
