"""Add terms into bins. A binning is a helper `bin_of(operands, position)`, which gives -1 for no bin."""

import functools

import numpy as np

import samebits as sb

_BAD_EDGES = "the bins' edges must not decrease or be NaN; fix: pass sorted edges"
_BAD_RANGE = (
    "the range of the values is not finite; fix: pass range=(low, high), or remove NaN and infinities"
)
_TOO_FINE = "the range is too narrow for that many bins; fix: pass fewer bins, or a wider range="


@sb.func
def own_value(operands, position):
    return sb.i64(operands[0][position])


@sb.func
def checked_value(operands, position):
    index, out = sb.i64(operands[0][position]), operands[1]
    if 0 <= index < len(out):
        return index
    sb.atomic_add(out, index, 0)  # the fault that names this index
    return -1


@functools.cache
def between_edges(dtype: np.dtype, is_even: bool) -> object:
    """The binning by a second operand's edges, compared as `dtype`. The last bin holds both its edges."""
    cast = dtype.type

    @sb.func
    def bin_of(operands, position):
        value, edges = cast(operands[0][position]), operands[1]
        low, high = sb.i64(0), len(edges) - 1
        least, most = cast(edges[low]), cast(edges[high])
        if not least <= value <= most:
            return -1
        if is_even:
            guess = min(max(sb.i64((value - least) * (cast(high) / (most - least))), 0), high - 1)
            if cast(edges[guess]) <= value < cast(edges[guess + 1]):
                return guess
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if cast(edges[middle]) <= value else (low, middle)
        return low

    return bin_of


@sb.kernel
def space_evenly(edges, low, high, working: sb.Const):
    """`np.linspace`, computed in the type `working`. An end is a number, or an array that holds one."""
    if not isinstance(low, sb.Array):
        least, most = working(low), working(high)
    else:
        least, most = working(low[0]), working(high[0])
    assert np.isfinite(least) and np.isfinite(most), _BAD_RANGE
    if least == most:
        least, most = least - 0.5, most + 0.5
    bins, i = len(edges) - 1, sb.global_id()
    step = (most - least) / working(bins)
    edge, following = tuple(edges.dtype(most if k == bins else working(k) * step + least) for k in (i, i + 1))
    assert i == bins or edge < following, _TOO_FINE
    edges[i] = edge


@sb.kernel
def copy_edges(edges, given):
    i = sb.global_id()
    assert given[i] <= given[min(i + 1, len(given) - 1)], _BAD_EDGES
    edges[i] = given[i]


@sb.kernel
def scatter_rows(index, values, out):
    i, j = sb.global_id()
    sb.atomic_add(out, (index[i], j), values[i, j])


@sb.kernel
def add_directly(bin_of: sb.Const, operands, weights, out):
    i = sb.global_id()
    found = bin_of(operands, i)
    if found >= 0:
        sb.atomic_add(out, found, 1 if weights is None else weights[i])


@sb.kernel
def add_in_rows(bin_of: sb.Const, operands, weights, rows):
    """Integers only. Each group of one thread has a row of bins, and an equal share of the terms."""
    row, share = sb.group_id(), sb.cdiv(len(operands[0]), sb.num_groups())
    for position in range(row * share, min(row * share + share, len(operands[0]))):
        found = bin_of(operands, position)
        if found >= 0:
            rows[row, found] += 1 if weights is None else weights[position]


def _add_privately(
    bin_of: sb.Const, slots: sb.Const, copies: sb.Const, run: sb.Const, operands, weights, out, turns
):
    """Integers only. A group counts in shared memory, with copies of each bin that keep updates apart.

    It takes `turns` turns, each of two runs of terms for each thread.
    """
    t, threads = sb.local_id(), sb.group_size()
    dtype = sb.u32 if weights is None else out.dtype
    counts = sb.shared((copies, slots) if threads == 1 else (slots, copies), dtype)
    terms, stretch = len(operands[0]), 2 * threads * run
    start = sb.group_id() * turns * stretch
    whole = min(turns, (terms - start) // stretch)
    for turn in range(whole):
        first = start + turn * stretch + t * run
        positions = tuple(first + (k // run * threads * run + k % run) for k in range(2 * run))
        if threads == 1:
            for k, position in enumerate(positions):
                _count(counts, k % copies, bin_of(operands, position), weights, position)
        else:
            for position, found in zip(
                positions, tuple(bin_of(operands, each) for each in positions), strict=True
            ):
                _count(counts, t % copies, found, weights, position)
    for position in range(start + whole * stretch + t, min(start + turns * stretch, terms), threads):
        _count(counts, t % copies, bin_of(operands, position), weights, position)
    sb.barrier()
    for slot in range(t, len(out), threads):
        total = dtype(0)
        for copy in range(copies):
            total += counts[_cell((copy + t) % copies, slot)]
        if total:
            sb.atomic_add(out, slot, total)


@sb.func
def _cell(copy, slot):
    """On a GPU, each lane's copies lie in one bank."""
    return (copy, slot) if sb.group_size() == 1 else (slot, copy)


@sb.func
def _count(counts, copy, found, weights, position):
    if found >= 0:
        sb.atomic_add(counts, _cell(copy, found), 1 if weights is None else weights[position])


add_privately = sb.kernel(_add_privately, bounds="unchecked")
add_privately_checked = sb.kernel(_add_privately)
