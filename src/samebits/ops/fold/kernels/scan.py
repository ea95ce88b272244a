"""Scan chunks of lines, given the totals of the chunks before.

Element i is the tree's total of its own vector's start, with each aligned block to its left put before it,
the smallest first.
"""

import samebits as sb
from samebits.ops.fold.kernels.folds import ahead, locate, unflatten
from samebits.ops.fold.kernels.tiles import after_stack

_RADIX = 16


@sb.kernel(bounds="unchecked")
def merge_totals(fold: sb.Const, totals):
    """Turn each line of totals into a Fenwick tree: entry i - 1 covers the `i & -i` chunks before chunk i."""
    row, step = unflatten(sb.group_id(), totals.shape[:-1]), sb.i64(1)
    while step < totals.shape[-1]:
        count = totals.shape[-1] // step
        for first in range(sb.local_id() * _RADIX, count, sb.group_size() * _RADIX):
            parts = tuple(totals[(*row, min(first + k + 1, count) * step - 1)] for k in range(_RADIX))
            for end in sb.unroll(range(2, _RADIX + 1, 2)):
                if first + end <= count:
                    totals[(*row, (first + end) * step - 1)] = fold.tree(parts[end & end - 1 : end])
        sb.barrier()
        step *= _RADIX


@sb.func
def _prefixes(fold, terms):
    if len(terms) == 1:
        return terms
    left = _prefixes(fold, terms[: len(terms) // 2])
    return left + fold.after(left[-1], _prefixes(fold, terms[len(terms) // 2 :]))


@sb.func
def scan_vectors(fold, tiling, terms, exclusive: sb.Const):
    """The prefixes of a team's terms, and then their total."""
    if len(terms) > tiling.run:
        *left, first = scan_vectors(fold, tiling, terms[: len(terms) // 2], exclusive)
        right = scan_vectors(fold, tiling, terms[len(terms) // 2 :], exclusive)
        return left + fold.after(first, right)
    values, lane = (fold.neutral, *_prefixes(fold, terms)), tiling.lane()
    for bit in tiling.lane_bits:
        before = sb.subgroup_shuffle(values[-1], lane & -2 * bit | bit - 1)
        values = fold.after(before if lane & bit else fold.neutral, values)
    total = sb.subgroup_shuffle(values[-1], tiling.lanes - 1) if tiling.lanes > 1 else values[-1]
    return (*(values[:-1] if exclusive else values[1:]), total)


@sb.func
def _advance(fold, tiling, stack, done, carry, terms, exclusive: sb.Const):
    """The results for one vector or one block, and then the next carry."""
    if tiling.lanes == 1 and not fold.by_tree:
        steps = _one_by_one(fold, carry, terms)
        return (*(steps[:-1] if exclusive else steps[1:]), steps[-1])
    if tiling.lanes == 1:  # a lone NaN must pass through arithmetic too
        terms = (fold.combine(fold.neutral, terms[0]), *terms[1:])
    scanned = scan_vectors(fold, tiling, terms, exclusive)
    if not fold.by_tree:
        return fold.after(carry, scanned)
    results = after_stack(fold, stack, done, scanned[:-1])
    tiling.push(fold, stack, done, 0 if len(terms) == tiling.run else tiling.count_bits, scanned[-1])
    return (*results, carry)


@sb.func
def _one_by_one(fold, carry, terms):
    if len(terms) == 0:
        return (carry,)
    return (carry, *_one_by_one(fold, fold.combine(carry, terms[0]), terms[1:]))


@sb.func
def finished(fold, results, line, position, preceding, exclusive: sb.Const):
    if preceding is not None:
        for k in range(preceding.shape[-1]):
            results = fold.after(preceding[(*line, k)], results)
    elif exclusive and fold.by_tree:
        return (fold.empty if position == 0 else results[0], *results[1:])
    return results


@sb.func
def _resume(fold, tiling, stack, merged, line, chunk, vectors):
    """Take in the chunks before this one, which have `vectors` each: on the stack, or else as a carry."""
    carry = fold.neutral
    for bit in range(tiling.lane(), 64 - sb.clz(chunk), tiling.lanes):
        if chunk >> bit & 1:
            before = merged[(*line, (chunk >> bit << bit) - 1)]
            if fold.by_tree:
                stack[bit + sb.ctz(vectors)] = before
            else:
                carry = fold.combine(carry, before)
    tiling.settle()
    return sb.subgroup_reduce(carry, fold.op) if tiling.lanes > 1 and not fold.by_tree else carry


@sb.func
def _scan_chunk(fold, tiling, exclusive, operands, out, line, length, chunk, vectors, merged, preceding):
    stack = None
    if fold.by_tree:
        stack = (
            sb.shared(tiling.levels, fold.type) if tiling.lanes > 1 else sb.local(tiling.levels, fold.type)
        )
    carry = fold.empty if fold.serial else fold.neutral
    done = sb.i64(0)
    if merged is not None:
        done, carry = chunk * vectors, _resume(fold, tiling, stack, merged, line, chunk, vectors)
    stop = min((done + vectors) * tiling.vector, length)
    while done * tiling.vector < stop:
        position = done * tiling.vector
        at, left, own = locate(operands, line, position), stop - position, position + tiling.lane()
        if done % tiling.count == 0 and tiling.is_unbroken(operands, line, at, tiling.block, left):
            block = tiling.load(fold, operands, at, position, tiling.count)
            *results, carry = _advance(fold, tiling, stack, done, carry, block, exclusive)
            results = finished(fold, results, line, own, preceding, exclusive)
            for k, result in zip(tiling.offsets(tiling.count), results, strict=True):
                out[ahead(at, k)] = result
            done += tiling.count
        else:
            rest = tiling.load_ragged(fold, operands, line, at, position, left)
            *few, carry = _advance(fold, tiling, stack, done, carry, rest, exclusive)
            few = finished(fold, few, line, own, preceding, exclusive)
            for k, result in zip(tiling.offsets(tiling.ragged_count(line, at)), few, strict=True):
                if k < left:
                    out[locate(operands, line, position + k)] = result
            done += tiling.ragged_count(line, at)
        if tiling.paced:
            sb.barrier()


@sb.kernel(bounds="unchecked")
def scan_chunks(
    fold: sb.Const,
    tiling: sb.Const,
    exclusive: sb.Const,
    operands,
    out,
    lines,
    length,
    blocks,
    tasks,
    merged,
    preceding,
):
    """`lines` is the shape of the leading axes. `merged` is from `merge_totals`, or None for whole lines."""
    chunks = 1 if merged is None else merged.shape[-1]
    for task in range(*tiling.share(tasks)):
        # Backwards, since the end of the input is what the pass for the totals has left in the cache.
        chunk, *line = tiling.place(task if merged is None else tasks - 1 - task, lines, chunks)
        if tiling.lanes == 1 and len(line) > 0 and line[-1] >= lines[-1]:
            return
        vectors = blocks * tiling.count
        _scan_chunk(fold, tiling, exclusive, operands, out, line, length, chunk, vectors, merged, preceding)
