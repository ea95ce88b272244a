"""Fold lines that lie side by side, for CPUs: sweep a few rows at a time, in the order of memory.

A group is one vector, and takes a *panel* of neighbouring lines, a *strip* of `LANES` after another. Each
line has a binary counter, as in `tiles.py`, of blocks of `ROWS` terms.
"""

import samebits as sb
from samebits.ops.fold.kernels.folds import locate, unflatten

LANES = 16
ROWS = 8
PANEL_BYTES = 4096
_LEVELS = 11
MOST_ROWS = ROWS << _LEVELS - 1  # in a chunk that is folded by the tree


@sb.func
def _column(first, strip, width):
    """The last strip overlaps the one before it, so that no load needs a mask."""
    return min(first + strip * LANES, width - LANES) + sb.local_id()


@sb.func
def _term(fold, operands, line, position, stop, is_whole: sb.Const):
    if is_whole or position < stop:
        return fold.term(operands, locate(operands, line, position), position)
    return fold.neutral


@sb.func
def _sweep(fold, operands, stack, outer, first, strips, width, start, stop, done, is_whole: sb.Const):
    """Take in one more block of each line of a panel."""
    position, top = start + done * ROWS, sb.ctz(~done) if fold.by_tree else 0
    for strip in range(strips):
        line, slot = (*outer, _column(first, strip, width)), strip * LANES + sb.local_id()
        terms = tuple(_term(fold, operands, line, position + k, stop, is_whole) for k in range(ROWS))
        if fold.by_tree:
            total = fold.tree(terms)
            for level in range(top):
                total = fold.combine(stack[level, slot], total)
        else:
            total = stack[0, slot] if done else fold.empty
            for term in terms:
                total = fold.combine(total, term)
        stack[top, slot] = total


@sb.kernel(bounds="unchecked")
def reduce_columns(fold: sb.Const, operands, totals, length, span, tasks):
    """`totals[*line, chunk]` folds `span` terms. The last axis of the lines has at least `LANES`."""
    *leading, width, chunks = totals.shape
    panel = PANEL_BYTES // max(fold.dtype.itemsize, 4)
    stack = sb.shared((_LEVELS if fold.by_tree else 1, panel), fold.type)
    for task in range(sb.group_id(), tasks, sb.num_groups()):
        chunk, *outer, first = unflatten(task, (chunks, *leading, sb.cdiv(width, panel)))
        first *= panel
        strips = sb.cdiv(min(panel, width - first), LANES)
        start, stop = chunk * span, min(chunk * span + span, length)
        whole, blocks = (stop - start) // ROWS, sb.cdiv(stop - start, ROWS)
        for done in range(whole):
            _sweep(fold, operands, stack, outer, first, strips, width, start, stop, done, True)
        if whole < blocks:
            _sweep(fold, operands, stack, outer, first, strips, width, start, stop, whole, False)
        for strip in range(strips):
            column, slot = _column(first, strip, width), strip * LANES + sb.local_id()
            total, waiting = fold.neutral, blocks if fold.by_tree else 1
            while waiting:
                total = fold.combine(stack[sb.ctz(waiting), slot], total)
                waiting &= waiting - 1
            if column >= first + strip * LANES:
                totals[(*outer, column, chunk)] = total
