"""Find the first least term of chunks of lines."""

import samebits as sb
from samebits.ops.fold.kernels.folds import locate

MOST_TERMS = 1 << 30  # of a chunk, so that places in it fit 32 bits


@sb.func
def _challenge(fold, tiling, least, where, done, terms):
    """Most blocks hold nothing better than what came before, so positions are rarely worked out."""
    found = fold.tree(terms)
    if found < least:
        first = sb.i32(0)
        for k in sb.unroll(reversed(range(len(terms)))):
            first = k // tiling.run * tiling.vector + k % tiling.run if terms[k] == found else first
        return found, sb.i32(done) + sb.i32(tiling.lane() * tiling.run) + first
    return least, where


@sb.func
def _first_least(fold, tiling, operands, line, start, stop):
    least, where, position = fold.neutral, sb.i32(0), start
    while position < stop:
        at = locate(operands, line, position)
        if tiling.is_unbroken(operands, line, at, tiling.block, stop - position):
            block = tiling.load(fold, operands, at, position, tiling.count)
            least, where = _challenge(fold, tiling, least, where, position - start, block)
            position += tiling.block
        else:
            rest = tiling.load_ragged(fold, operands, line, at, position, stop - position)
            least, where = _challenge(fold, tiling, least, where, position - start, rest)
            position += tiling.ragged_count(line, at) * tiling.vector
        if tiling.paced:
            sb.barrier()
    if tiling.lanes == 1:
        return least, start + where
    best = sb.subgroup_reduce(least, "min")
    return best, start + sb.subgroup_reduce(where if least == best else sb.i32(MOST_TERMS), "min")


@sb.kernel(bounds="unchecked")
def find_in_chunks(
    fold: sb.Const, tiling: sb.Const, operands, origins, ranks, positions, length, blocks, tasks
):
    """Write each chunk's least term to `ranks`, unless that is None, and its place to `positions`.

    If the terms are an earlier launch's `ranks`, then `origins` are its `positions`.
    """
    for task in range(*tiling.share(tasks)):
        chunk, *line = tiling.place(task, positions.shape[:-1], positions.shape[-1])
        if tiling.lanes == 1 and len(line) > 0 and line[-1] >= positions.shape[-2]:
            return
        start = chunk * blocks * tiling.block
        stop = min(start + blocks * tiling.block, length)
        least, where = _first_least(fold, tiling, operands, line, start, stop)
        if tiling.lane() == 0:
            positions[(*line, chunk)] = where if origins is None else origins[(*line, where)]
            if ranks is not None:
                ranks[(*line, chunk)] = least
