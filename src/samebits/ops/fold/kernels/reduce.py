"""Fold chunks of lines into their totals."""

import samebits as sb
from samebits.ops.fold.kernels.folds import locate, unflatten
from samebits.ops.fold.kernels.tiles import after_stack

SHORT = 32

# One stream of reads gets a CPU core two thirds of what memory can give it. So a long stretch is read as a
# *braid*: a few vectors from each of its strands in turn.
_STRANDS = 4
SHORTEST_BRAID = 32  # blocks


@sb.func
def _transposed(fold, tiling, terms):
    """Sum pairs of lanes, then pairs of those, while each step also packs two vectors into one.

    Of n vectors, lane i ends with the total that n neighbouring lanes held of vector i % n.
    """
    if len(terms) == tiling.run:
        return fold.tree(terms)
    half = len(terms) // 2
    first, second = _transposed(fold, tiling, terms[:half]), _transposed(fold, tiling, terms[half:])
    bit, lane = half // tiling.run, tiling.lane()
    kept, given = (second, first) if lane & bit else (first, second)
    return fold.combine(kept, sb.subgroup_shuffle(given, lane ^ bit))


@sb.func
def _across(fold, tiling, total, bits):
    for bit in bits:
        total = fold.combine(total, sb.subgroup_shuffle(total, tiling.lane() ^ bit))
    return total


@sb.func
def _tree_total(fold, tiling, terms):
    """The total of a team's terms, in every lane."""
    if tiling.lanes == 1:
        return fold.tree(terms)
    packed = 0 if len(terms) == tiling.run else tiling.count_bits
    bits = tiling.lane_bits[packed:] + tiling.lane_bits[:packed]
    return _across(fold, tiling, _transposed(fold, tiling, terms), bits)


@sb.func
def _braid_total(fold, tiling, operands, line, start, blocks):
    """`blocks` is a power of two. By the tree, each lane counts the totals of one strand."""
    each, bits, split = tiling.count // _STRANDS, tiling.lane_bits, sb.ctz(tiling.count // _STRANDS)
    stride, total = blocks * each * tiling.vector, fold.neutral
    stack = sb.local(tiling.levels, fold.type) if fold.by_tree else None
    for step in range(blocks):
        firsts = tuple(start + strand * stride + step * each * tiling.vector for strand in range(_STRANDS))
        terms = ()
        for first in firsts:
            terms += tiling.load(fold, operands, (*line, first), first, each)
        if fold.by_tree:
            within = bits[tiling.count_bits :] + bits[:split]
            total = _across(fold, tiling, _transposed(fold, tiling, terms), within)
            for level in range(sb.ctz(~step)):
                total = fold.combine(stack[level], total)
            stack[sb.ctz(~step)] = total
        else:
            total = fold.combine(total, fold.tree(terms))
    return _across(fold, tiling, total, bits[split : tiling.count_bits]) if fold.by_tree else total


@sb.func
def _take(fold, tiling, stack, done, total, terms):
    """Take in one vector or one block, and give the running total that a fold without a stack has."""
    if fold.by_tree:
        lowest = 0 if len(terms) == tiling.run else tiling.count_bits
        tiling.push(fold, stack, done, lowest, _tree_total(fold, tiling, terms))
        return total
    if fold.any_order:
        return fold.combine(total, fold.tree(terms))
    for term in terms:
        total = fold.combine(total, term)
    return total


@sb.func
def span_total(fold, tiling, operands, line, start, length, braids: sb.Const = False):
    """The total of `length` terms from `start`, in every lane of the team."""
    stack = None
    if fold.by_tree and tiling.lanes > 1:
        teams = sb.group_size() // tiling.lanes
        stack = sb.shared((teams, tiling.levels), fold.type)[
            sb.local_id() // tiling.lanes if teams > 1 else 0
        ]
    elif fold.by_tree:
        stack = sb.local(tiling.levels, fold.type)
    total = fold.empty if fold.serial else fold.neutral
    done = sb.i64(0)
    while braids and length // tiling.block - done // tiling.count >= SHORTEST_BRAID:
        level = 63 - sb.clz(length // tiling.vector - done)
        blocks = 1 << level - tiling.count_bits
        braid = _braid_total(fold, tiling, operands, line, start + done * tiling.vector, blocks)
        if fold.by_tree:
            tiling.push(fold, stack, done, level, braid)
        else:
            total = fold.combine(total, braid)
        done += 1 << level
    while done * tiling.vector < length:
        position, left = start + done * tiling.vector, length - done * tiling.vector
        at = locate(operands, line, position)
        if done % tiling.count == 0 and tiling.is_unbroken(operands, line, at, tiling.block, left):
            block = tiling.load(fold, operands, at, position, tiling.count)
            total = _take(fold, tiling, stack, done, total, block)
            done += tiling.count
        else:
            rest = tiling.load_ragged(fold, operands, line, at, position, left)
            total = _take(fold, tiling, stack, done, total, rest)
            done += tiling.ragged_count(line, at)
        if tiling.paced:
            sb.barrier()
    if fold.by_tree:
        (total,) = after_stack(fold, stack, done, (total,))
        tiling.settle()
    elif tiling.lanes > 1:
        total = sb.subgroup_reduce(total, fold.op)
    return total


@sb.func
def thread_total(fold, operands, line, start, length):
    """By the tree, the length must be under `SHORT`: each of its bits is an aligned block."""
    if not fold.by_tree:
        total = fold.empty
        for position in range(start, start + length):
            total = fold.combine(total, fold.term(operands, (*line, position), position))
        return total
    total = fold.neutral
    for size in (1, 2, 4, 8, 16):
        if length & size:
            first = start + (length & -2 * size)
            terms = fold.terms(operands, (*line, first), first, tuple(range(size)))
            total = fold.combine(fold.tree(terms), total)
    return total if length else fold.empty


@sb.kernel(bounds="unchecked")
def reduce_short_lines(fold: sb.Const, operands, totals):
    """A thread for each line along the last axis."""
    if totals.ndim == 2:
        line = (sb.global_id(),)
    else:
        line = (*unflatten(sb.global_id(0), totals.shape[:-2]), sb.global_id(1))
    totals[(*line, 0)] = thread_total(fold, operands, line, 0, operands[0].shape[-1])


@sb.kernel(bounds="unchecked")
def reduce_chunks(fold: sb.Const, tiling: sb.Const, operands, totals, length, blocks, tasks):
    """`totals[*line, chunk]` folds a chunk of `blocks` blocks. Lines have `length` terms."""
    for task in range(*tiling.share(tasks)):
        chunk, *line = tiling.place(task, totals.shape[:-1], totals.shape[-1])
        if tiling.lanes == 1 and len(line) > 0 and line[-1] >= totals.shape[-2]:
            return
        start = chunk * blocks * tiling.block
        terms = min(blocks * tiling.block, length - start)
        braids = tiling.is_simd and tiling.count > _STRANDS and operands[0].ndim == totals.ndim
        total = span_total(fold, tiling, operands, line, start, terms, braids)
        if tiling.lane() == 0:
            totals[(*line, chunk)] = total
