"""Cut a graph's steps into pieces, each of which becomes one program.

One program for a whole model would be planned again for each new length, and would hold every activation
until it ends. So a graph is cut where a changing size enters, and before a product, where little could be
fused anyway. Equal layers then give equal pieces, which share their plans.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

from samebits.torch.eager.buckets import Buckets
from samebits.torch.graphs.steps import Part, Step, symbolics_in
from samebits.torch.layouts import Layout
from samebits.torch.lowerings import table

_PRODUCTS = frozenset(
    "linear mm addmm bmm baddbmm convolution convolution_backward attention attention_backward".split()
)
_MOVERS = table.aten.cat.default, table.aten.clone.default
# From either of these on, a piece ends at the next product. Smaller ones would wait for the host.
_MANY_BYTES, _MANY_STEPS = 1 << 20, 64
_MOST_STEPS = 256


def partition(
    steps: Sequence[Step], layouts: Sequence[Layout], example: Callable[[Any], Any]
) -> Iterator[list[Step]]:
    """`example` replaces each `Symbolic` by a typical value. A step that is not fusable stands alone."""
    piece = _OpenPiece()
    lengths = _growing_sizes(steps)
    for step in steps:
        symbols = _symbols_of([*step.operands, *step.new])
        new = [example(part.layout) for part in step.new]
        is_padded = bool(symbols & lengths) and _makes_a_mask(step)
        is_growing = is_padded or _takes_any_length(step, symbols - piece.symbols)
        is_plain = all(each.is_dense for each in new) and not _conflicts(step, {}, set())
        if is_growing or not (step.fusable and is_plain):
            yield from filter(None, (piece.steps, [step._replace(fusable=False, is_padded=is_padded)]))
            piece = _OpenPiece()
            continue
        if piece.steps and not piece.takes(step, symbols, layouts):
            yield piece.steps
            piece = _OpenPiece()
        piece.add(step, symbols, sum(prod(each.shape) * each.dtype.itemsize for each in new))
    if piece.steps:
        yield piece.steps


def _symbols_of(parts: Sequence[Part]) -> set[Any]:
    layouts = [part.layout for part in parts]
    return {symbol for each in symbolics_in(layouts) for symbol in each.expression.free_symbols}


def _is_float_array(part: Part) -> bool:
    return part.layout.dtype.is_floating_point and bool(part.layout.shape)


def _consumed_sizes(step: Step) -> set[Any]:
    return _symbols_of(step.operands) - _symbols_of(step.new)


def _growing_sizes(steps: Sequence[Step]) -> set[Any]:
    """The lengths of the caches that are attended to, and of what their masks are looked up in."""
    found: set[Any] = set()
    for step in reversed(steps):
        if step.op in table.PADDINGS or (found and found & _symbols_of(step.new) and _makes_a_mask(step)):
            found |= _consumed_sizes(step)
    return found


def _makes_a_mask(step: Step) -> bool:
    return step.fusable and Buckets.serve(step.op) and not any(map(_is_float_array, step.operands))


def _takes_any_length(step: Step, entering: set[Any]) -> bool:
    """Whether, if it runs alone, it mostly needs no plan for the new length of a cache."""
    if step.op in table.PADDINGS:
        return bool(_consumed_sizes(step))
    only_moves = step.op in _MOVERS and len({part.layout.dtype for part in step.operands}) == 1
    return only_moves and bool(entering)


class _OpenPiece:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.symbols: set[Any] = set()
        self._own: set[int] = set()
        self._read: dict[int, set[Part]] = {}  # the parts of each earlier buffer that it uses
        self._written: set[int] = set()
        self._bytes = 0
        self._is_a_mask = True

    def takes(self, step: Step, symbols: set[Any], layouts: Sequence[Layout]) -> bool:
        if (
            step.ordinal != self.steps[0].ordinal
            or not symbols <= self.symbols
            or len(self.steps) >= _MOST_STEPS
        ):
            return False
        if self.symbols and not symbols and self._is_a_mask and any(map(_is_float_array, step.new)):
            return False  # or it would be planned again for each token, with the mask
        is_large = self._bytes >= _MANY_BYTES or len(self.steps) >= _MANY_STEPS
        if table.stem_of(step.op) in _PRODUCTS and (self.symbols or is_large):
            return False
        own = [part for part in step.operands if part.buffer in self._own]
        if any(part.layout.dtype != layouts[part.buffer].dtype for part in own):
            return False
        return not _conflicts(step, self._read, self._written, self._own)

    def add(self, step: Step, symbols: set[Any], size: int) -> None:
        self.steps.append(step)
        self.symbols |= symbols
        self._bytes += size
        self._is_a_mask &= not any(map(_is_float_array, step.new))
        for part in step.operands:
            self._read.setdefault(part.buffer, set()).add(part)
        self._written.update(part.buffer for part in step.written)
        self._own.update(part.buffer for part in step.new)


def _conflicts(step: Step, read: dict[int, set[Part]], written: set[int], own: Any = ()) -> bool:
    """Whether a program would write one of its inputs, and have another in the same buffer."""
    operands = [part for part in step.operands if part.buffer not in own]
    changed = written | {part.buffer for part in step.written}
    return any(
        len(read.get(buffer, set()) | {part for part in operands if part.buffer == buffer}) > 1
        for buffer in changed.intersection(part.buffer for part in operands)
    )
