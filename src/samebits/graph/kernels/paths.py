"""Shortest paths. A round relaxes the edges of the waiting nodes that are within a window of the nearest.

Rounded addition is monotonic, so every order of relaxation ends at the lengths that Dijkstra's algorithm
finds. That leaves the window free to adapt: it aims at a fixed part of the waiting nodes, whatever the
weights' scale. Lengths are held as their bits, which sort alike.
"""

import math

import numpy as np

import samebits as sb
from samebits.graph.kernels import rounds
from samebits.graph.kernels.pieces import PIECE, halves, pair, piece_end, share

QUEUES = 3  # two of waiting nodes, in turn, and one of pieces
_PIECES = 2

_INFINITE = int(np.float64(math.inf).view(np.int64))
_WIDEST = float(np.finfo(np.float64).max)
_CHOSEN_PART = 3
# So many nodes cost a GPU's round no more time than one does.
_FREE_NODES = 512


@sb.func
def _as_float(bits):
    return sb.bitcast(bits, sb.f64)


@sb.func
def _as_bits(length):
    return sb.bitcast(length, sb.i64)


@sb.func
def _choose(crew, size, limit, edges, lengths, waiting):
    """Queue the pieces of the nodes up to `limit`, keep the others, and give the nearest of those."""
    nearest = sb.i64(_INFINITE)
    for position in range(*rounds.part(crew, size)):
        node = rounds.item_at(crew, ~crew.turn & 1, position)
        if lengths[node] <= limit:
            first, end = edges.offsets[node], edges.offsets[node + 1]
            waiting[node] = 0
            rounds.push_series(crew, _PIECES, pair(node, first), PIECE, sb.cdiv(sb.i64(end - first), PIECE))
        else:
            nearest = min(nearest, lengths[node])
            rounds.push(crew, crew.turn & 1, node)
    return nearest


@sb.func
def _shorten(crew, lengths, node, length):
    if length >= rounds.peek(crew, lengths, node):
        return False
    if rounds.is_alone(crew):
        lengths[node] = length
        return True
    return length < sb.atomic_min(lengths, node, length)


@sb.func
def _relax(crew, count, edges, weights, lengths, waiting):
    nearest = sb.i64(_INFINITE)
    positions, lane, lanes = rounds.team_part(crew, count)
    for position in range(*positions):
        node, first = halves(rounds.item_at(crew, _PIECES, position))
        so_far = _as_float(rounds.peek(crew, lengths, node))
        for edge in range(first + lane, piece_end(edges, node, first), lanes):
            target, length = sb.i64(edges.targets[edge]), _as_bits(so_far + weights[edge])
            if _shorten(crew, lengths, target, length):
                nearest = min(nearest, length)
                if rounds.claim(crew, waiting, target, 0, 1):
                    rounds.push(crew, crew.turn & 1, target)
    return nearest


@sb.func
def _begin(crew, edges, weights, lengths, waiting, source, lightest):
    for node in range(*share(len(lengths))):
        lengths[node] = 0 if node == source else _INFINITE
    if sb.global_id() == 0:
        rounds.push(crew, 0, source)
    rounds.sync(crew)
    return sb.i64(1), sb.i64(0), _as_bits(lightest)


@sb.func
def _round(crew, state, edges, weights, lengths, waiting, source, lightest):
    size, nearest, window = state[0], _as_float(state[1]), _as_float(state[2])
    kept = _choose(crew, size, _as_bits(nearest + window), edges, lengths, waiting)
    rounds.sync(crew)
    chosen = rounds.length(crew, _PIECES)
    found = _relax(crew, chosen, edges, weights, lengths, waiting)
    least = rounds.sync_least(crew, min(kept, found))
    wanted = max(size // _CHOSEN_PART, 1 if sb.group_size() == 1 else _FREE_NODES)
    if chosen < min(wanted, size):
        window = min(window * (2.0 if 4 * chosen < wanted else 1.25), _WIDEST)
    elif chosen > wanted:
        window = max(window * (0.5 if chosen > 2 * wanted else 0.875), lightest)
    return rounds.length(crew, crew.turn & 1), least, _as_bits(window)


@sb.kernel(bounds="unchecked")
def relax_all(edges, weights, lengths, waiting, source, lightest, work):
    """`waiting` starts as zeros. `lightest` is the least weight that is normal and finite."""
    rounds.run_rounds(_begin, _round, (edges, weights, lengths, waiting, source, lightest), work)


@sb.kernel(bounds="unchecked")
def depths_to_lengths(depths, lengths):
    depth = depths[sb.global_id()]
    lengths[sb.global_id()] = sb.f64(depth) if depth >= 0 else math.inf
