"""RNNs, LSTMs and GRUs, in PyTorch's own operations. A layer has the bits of its cell, run step by step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from samebits.torch.lowerings.table import aten, composes

State = Sequence[Tensor]
# From the gates that the input gives, those that the state gives, and the state, to the next state.
Cell = Callable[[Tensor, Tensor, State], State]


def _plain(activation: Callable[[Tensor], Tensor], of_input: Tensor, of_state: Tensor, state: State) -> State:
    return (activation(of_input + of_state),)


def _lstm(of_input: Tensor, of_state: Tensor, state: State) -> State:
    admit, keep, candidate, emit = (of_input + of_state).chunk(4, -1)
    memory = keep.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * memory.tanh(), memory


def _gru(of_input: Tensor, of_state: Tensor, state: State) -> State:
    gated = 2 * state[0].shape[-1]
    (input_gates, fresh), (state_gates, recalled) = of_input.split(gated, -1), of_state.split(gated, -1)
    reset, keep = (input_gates + state_gates).sigmoid().chunk(2, -1)
    candidate = (fresh + reset * recalled).tanh()
    return ((state[0] - candidate) * keep + candidate,)


def _as_state(hidden: Tensor | State) -> State:
    return (hidden,) if isinstance(hidden, Tensor) else hidden


def _step(
    cell: Cell,
    x: Tensor,
    hidden: Tensor | State,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Any:
    state = _as_state(hidden)
    for each in state:
        if each.shape != (wanted := (x.shape[0], w_hh.shape[1])):
            raise RuntimeError(f"the state must have the shape {list(wanted)}, not {list(each.shape)}")
    state = cell(linear(x, w_ih, b_ih), linear(state[0], w_hh, b_hh), state)
    return state[0] if isinstance(hidden, Tensor) else tuple(state)


def _direction(
    cell: Cell,
    x: Tensor,
    sizes: Sequence[int],
    state: State,
    weights: Sequence[Tensor],
    has_biases: bool,
    is_reversed: bool,
) -> tuple[Tensor, State]:
    """`x` has the rows of each step in turn. A step with fewer rows leaves the others' states as they are."""
    w_ih, w_hh, *others = weights
    b_ih, b_hh, *projections = others if has_biases else (None, None, *others)
    order, outputs = -1 if is_reversed else 1, []
    for of_input in linear(x, w_ih, b_ih).split(list(sizes))[::order]:
        rows, is_whole = of_input.shape[0], of_input.shape[0] == state[0].shape[0]
        active = state if is_whole else [each[:rows] for each in state]
        output, *rest = cell(of_input, linear(active[0], w_hh, b_hh), active)
        outputs.append(linear(output, projections[0]) if projections else output)
        pairs = zip((outputs[-1], *rest), state, strict=True)
        state = [new if is_whole else torch.cat([new, old[rows:]]) for new, old in pairs]
    return torch.cat(outputs[::order]), state


def _layers(
    cell: Cell,
    x: Tensor,
    sizes: Sequence[int],
    hidden: Tensor | State,
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
) -> tuple[Tensor, ...]:
    directions, finals = 1 + is_bidirectional, []
    count = len(weights) // (layers * directions)
    for layer in range(layers):
        if layer and dropout and is_training:
            x = torch.dropout(x, dropout, True)
        outputs = []
        for at in range(layer * directions, (layer + 1) * directions):
            first, own = [each[at] for each in _as_state(hidden)], weights[at * count : (at + 1) * count]
            output, final = _direction(cell, x, sizes, first, own, has_biases, at % directions == 1)
            outputs.append(output)
            finals.append(final)
        x = torch.cat(outputs, -1)
    return x, *map(torch.stack, zip(*finals, strict=True))


def _packed(cell: Cell, data: Tensor, batch_sizes: Tensor, *options: Any) -> tuple[Tensor, ...]:
    return _layers(cell, data, batch_sizes.tolist(), *options)


def _padded(cell: Cell, x: Tensor, *options: Any) -> tuple[Tensor, ...]:
    *others, has_batch_first = options
    x = x.transpose(0, 1) if has_batch_first else x
    steps, batch, _ = x.shape
    rows, *finals = _layers(cell, x.flatten(0, 1), [batch] * steps, *others)
    y = rows.view(steps, batch, rows.shape[1])
    return y.transpose(0, 1) if has_batch_first else y, *finals


_CELLS: dict[str, Cell] = {
    "rnn_tanh": partial(_plain, torch.tanh),
    "rnn_relu": partial(_plain, torch.relu),
    "lstm": _lstm,
    "gru": _gru,
}
for _name, _cell in _CELLS.items():
    composes(getattr(aten, f"{_name}_cell").default)(partial(_step, _cell))
    composes(getattr(aten, _name).input)(partial(_padded, _cell))
    composes(getattr(aten, _name).data)(partial(_packed, _cell))
