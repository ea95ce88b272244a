"""Reduce and scan lines that run through all ranks, by the tree of one process.

A rank cuts its stretch of a line into aligned blocks, which are subtrees, and only their totals travel: at
most two for each level. Operands here have the lines along axis 0.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits.backends.protocol import Device
from samebits.dist.team import Team
from samebits.ir.evaluate import meaning
from samebits.ir.float_mode import default_float_mode
from samebits.ops.calls import Call
from samebits.ops.fold import folding, reductions
from samebits.ops.fold.kernels.folds import Fold, fold_of
from samebits.ops.replay import replayed
from samebits.runtime import devices
from samebits.runtime.array import Array
from samebits.runtime.launch import handled_by
from samebits.runtime.views import View, element_type

_IR_OPS = {"sum": "add", "prod": "mul"}


class Subtree(NamedTuple):
    start: int
    size: int  # the line's last block may reach past its end
    total: bytes  # of each line; these pickle several times as fast as an array


def blocks_of(fold: Fold, own: range, length: int) -> list[range]:
    """The positions of this rank's blocks. A fold in any order needs but one."""
    if not fold.by_tree:
        return [own] if own else []
    blocks, start = [], own.start
    stop = 1 << (length - 1).bit_length() if own.stop == length else own.stop
    while start < own.stop:
        size = 1 << (stop - start).bit_length() - 1
        size = min(size, start & -start) if start else size
        blocks.append(range(start, start + size))
        start += size
    return blocks


def reduce_lines(
    team: Team, call: Call, fold: Fold, operands: Sequence[View], own: range, length: int
) -> View:
    """The totals, on the host and in the fold's type. `own` is the positions that the operands hold."""
    if fold.serial:
        terms = _after_earlier_ranks(team, call, fold, operands)
        last = call.scratch((1, *terms.shape[1:]), fold.dtype)
        folding.reduce_into(call, fold_of(fold.op, fold.dtype, serial=True), (terms,), (0,), last)
        return team.broadcast(_hand_on(team, call.read(last)[0, ...]), team.size - 1)
    totals = _totals(call, fold, operands, own, length)
    with default_float_mode():
        *rest, total = (block.total for block in team.merge_all(totals, functools.partial(_joined, fold)))
        for left in reversed(rest):
            total = _combiner(fold)(left, total)
    return np.frombuffer(total, fold.dtype).reshape(operands[0].shape[1:])


def scan_lines(
    team: Team,
    call: Call,
    fold: Fold,
    x: View,
    target: View,
    own: range,
    length: int,
    exclusive: bool,
    reverse: bool,
) -> None:
    """`x` and `target` have two axes."""
    if reverse:
        x, target, own = x[::-1], target[::-1], range(length - own.stop, length - own.start)
    if fold.serial:
        terms = _after_earlier_ranks(team, call, fold, (x,), reverse)
        folding.scan_into(call, fold_of(fold.op, fold.dtype, serial=True), (terms,), (0,), terms)
        _hand_on(team, call.read(terms[-1]), reverse)
        call.copy(target, terms[:-1] if exclusive else terms[1:])
        return
    # Nothing comes after the line's last block, so its total is of no use.
    totals = _totals(call, fold, (x,), own, length, skip_last=True)
    with default_float_mode():
        before = team.merge_before(totals, functools.partial(_joined, fold), reverse=reverse) or []
        preceding = [each.total for each in reversed(before)]
        for total in totals[: len(blocks_of(fold, own, length)) - 1]:
            before = _joined(fold, before, [total])
            preceding += [each.total for each in reversed(before)]
    if own:
        rows = np.frombuffer(b"".join(preceding), fold.dtype).reshape(len(preceding), x.shape[1])
        table = call.copy_of(rows) if preceding else None
        _block_scanner(fold)(*_arrays(call, x, table, target), own.start, length, exclusive, call.device)


@functools.lru_cache(maxsize=256)
def _block_scanner(fold: Fold) -> Callable[..., Any]:
    @replayed
    def scan(x: Any, table: Any, out: Any, start: int, length: int, exclusive: bool, device: Device) -> Any:
        """`table` has, for one block after another, the totals of the blocks before it, the nearest first."""
        call = Call("scan", device, out, x=x, table=table)
        x, table = call.inputs
        target = call.result(x.shape, out.dtype, strided=True)
        for block in blocks_of(fold, range(start, start + len(x)), length):
            preceding = None
            if block.start:
                count = block.start.bit_count() if fold.by_tree else 1
                preceding, table = table[:count, 0] if x.shape[1] == 1 else table[:count].T, table[count:]
            part = slice(block.start - start, block.stop - start)
            options: dict[str, Any] = {"exclusive": exclusive, "preceding": preceding}
            folding.scan_into(call, fold, (x[part],), (0,), target[part], **options)
        return call.finish(target)

    return scan


def find_in_lines(team: Team, call: Call, x: View, own: range, *, largest: bool) -> View:
    """The positions of `argmin` or `argmax`, on the host."""
    best = None
    if own:
        searches = (reductions.max, reductions.argmax) if largest else (reductions.min, reductions.argmin)
        values, positions = (f(Array(x, call.device.name), 0, device=call.device).numpy() for f in searches)
        best = (
            values.astype(np.float32) if element_type(x.dtype).kind == "h" else values,
            positions + own.start,
        )

    def better(left: Any, right: Any) -> Any:
        if not (left and right):
            return left or right
        with default_float_mode():
            is_no_better = right[0] <= left[0] if largest else right[0] >= left[0]
            stays = is_no_better | np.isnan(left[0])
        return tuple(np.where(stays, *pair) for pair in zip(left, right, strict=True))

    found: Any = team.merge_all(best, better)
    return np.asarray(found[1])


def _totals(
    call: Call, fold: Fold, operands: Sequence[View], own: range, length: int, *, skip_last: bool = False
) -> list[Subtree]:
    blocks = [block for block in blocks_of(fold, own, length) if not skip_last or block.stop < length]
    if not blocks:
        return []
    ends = tuple(block.stop - own.start for block in blocks)
    totals = _block_reducer(fold)(ends, call.device, *_arrays(call, *operands)).numpy()
    return [Subtree(block.start, len(block), totals[at].tobytes()) for at, block in enumerate(blocks)]


@functools.lru_cache(maxsize=256)
def _block_reducer(fold: Fold) -> Callable[..., Any]:
    @replayed
    def reduce(ends: tuple[int, ...], device: Device, a: Any, b: Any = None) -> Any:
        call = Call("reduce", device, a=a, b=b)
        totals = call.result((len(ends), *a.shape[1:]), fold.dtype)
        for at, (start, stop) in enumerate(itertools.pairwise((0, *ends))):
            parts = [view[start:stop] for view in call.inputs if view is not None]
            folding.reduce_into(call, fold, parts, (0,), totals[at : at + 1])
        return call.finish(totals)

    return reduce


def _arrays(call: Call, *given: View | None) -> list[Array | None]:
    return [None if view is None else Array(view, call.device.name) for view in given]


def _joined(fold: Fold, left: list[Subtree], right: list[Subtree]) -> list[Subtree]:
    """The blocks of two stretches that touch, with all siblings made one."""
    blocks = left.copy()
    for block in right:
        while blocks and (not fold.by_tree or _are_siblings(blocks[-1], block)):
            start, size, total = blocks.pop()
            block = Subtree(start, size + block.size, _combiner(fold)(total, block.total))
        blocks.append(block)
    return blocks


def _are_siblings(left: Subtree, right: Subtree) -> bool:
    return left.size == right.size and left.start % (2 * left.size) == 0


@functools.lru_cache(maxsize=256)
def _combiner(fold: Fold) -> Callable[[bytes, bytes], bytes]:
    """To be called under `default_float_mode`."""
    type_ = element_type(fold.dtype)
    if type_.is_complex:
        return functools.partial(_combine_in_a_kernel, fold)
    combine = meaning(_IR_OPS.get(fold.op, fold.op), type_, type_)
    return lambda left, right: combine(
        np.frombuffer(left, fold.dtype), np.frombuffer(right, fold.dtype)
    ).tobytes()


def _combine_in_a_kernel(fold: Fold, left: bytes, right: bytes) -> bytes:
    """The IR's ops are real, so only the fold itself can say how complex totals combine."""
    pair = np.frombuffer(left + right, fold.dtype).reshape(2, -1)
    with handled_by(None):
        totals: Array = _block_reducer(fold.of_totals)((2,), devices.device("cpu"), Array(pair, "cpu"))
        return totals.tobytes()


def _after_earlier_ranks(
    team: Team, call: Call, fold: Fold, operands: Sequence[View], reverse: bool = False
) -> View:
    """For a serial fold: the total so far, which this waits for, and then this rank's terms."""
    terms = call.scratch((len(operands[0]) + 1, *operands[0].shape[1:]), fold.dtype)
    if terms[1:].size:
        alone = [view[..., None] for view in operands]
        reader = fold_of(fold.op, fold.dtype, fold.read)
        folding.reduce_into(call, reader, alone, (terms.ndim,), terms[1:, ..., None])
    source = team.rank + (1 if reverse else -1)
    call.copy(terms[:1], team.receive(source) if 0 <= source < team.size else np.asarray(fold.empty))
    return terms


def _hand_on(team: Team, total: View, reverse: bool = False) -> View:
    if 0 <= (target := team.rank + (-1 if reverse else 1)) < team.size:
        team.send(total, target)
    return total
