"""Shortest paths. A round relaxes the edges of the waiting nodes that are within a window of the nearest.

Rounded addition is monotonic, so every order of relaxation ends at the lengths that Dijkstra's algorithm
finds. That leaves the window free to adapt: it aims at a fixed part of the waiting nodes, whatever the
weights' scale. Lengths are held as their bits, which sort alike.

A device without 64-bit atomics relaxes each edge twice, for the high and then the low half of the least
*offer* to its target. A node's length then takes that offer when the node is next looked at in a queue.
"""

import math

import numpy as np

import samebits as sb
from samebits.graph.kernels import rounds
from samebits.graph.kernels.chunks import CHUNK, chunk_end, pair, share, unpair

QUEUES = 4  # the first two take turns to hold the nodes that are kept waiting
_CHUNKS = 2
_NEWCOMERS = 3

_LOW, _HIGH = range(2)

_INFINITE = int(np.float64(math.inf).view(np.int64))
_WIDEST = float(np.finfo(np.float64).max)
_CHOSEN_PART = 6
# So many nodes cost a GPU's round no more time than one does.
_FREE_NODES = 512


@sb.func
def _as_float(bits):
    return sb.bitcast(bits, sb.f64)


@sb.func
def _as_bits(length):
    return sb.bitcast(length, sb.i64)


@sb.func
def _queue_chunks(crew, edges, node):
    first, end = edges.offsets[node], edges.offsets[node + 1]
    rounds.push_series(crew, _CHUNKS, pair(node, first), CHUNK, sb.cdiv(sb.i64(end - first), CHUNK))


@sb.func
def _choose(crew, queue, size, limit, edges, lengths, offers, waiting):
    """Queue the chunks of the nodes up to `limit`, keep the others, and give the nearest of those."""
    nearest = sb.i64(_INFINITE)
    for position in range(*rounds.part(crew, size)):
        node = rounds.item_at(crew, queue, position)
        if offers is not None:
            lengths[node] = sb.i64(offers[node, _HIGH]) << 32 | offers[node, _LOW]
        if lengths[node] <= limit:
            waiting[node] = 0
            _queue_chunks(crew, edges, node)
        else:
            nearest = min(nearest, lengths[node])
            rounds.push(crew, crew.turn & 1, node)
    return nearest


@sb.func
def _offer_high(offers, node, length):
    high = sb.u32(length >> 32)
    if high < sb.atomic_min(offers, (node, _HIGH), high):
        sb.atomic_or(offers, (node, _LOW), 0xFFFFFFFF)


@sb.func
def _offer_low(lengths, offers, node, length):
    if length >= lengths[node] or length >> 32 != offers[node, _HIGH]:
        return False
    sb.atomic_min(offers, (node, _LOW), sb.u32(length))
    return True


@sb.func
def _shorten(crew, lengths, offers, node, length):
    if offers is not None:
        return _offer_low(lengths, offers, node, length)
    if length >= rounds.peek(crew, lengths, node):
        return False
    if rounds.is_alone(crew):
        lengths[node] = length
        return True
    return length < sb.atomic_min(lengths, node, length)


@sb.func
def _paths(crew, count, edges, weights, lengths, is_changing: sb.Const):
    """This thread's edges of the queued chunks: each one's target, and the length by way of it."""
    positions, lane, lanes = rounds.team_part(crew, count)
    for position in range(*positions):
        node, first = unpair(rounds.item_at(crew, _CHUNKS, position))
        so_far = _as_float(rounds.peek(crew, lengths, node) if is_changing else lengths[node])
        for edge in range(first + lane, chunk_end(edges, node, first), lanes):
            yield sb.i64(edges.targets[edge]), _as_bits(so_far + weights[edge])


@sb.func
def _relax(crew, count, edges, weights, lengths, offers, waiting):
    if offers is not None:
        for target, length in _paths(crew, count, edges, weights, lengths, False):
            if length < lengths[target]:
                _offer_high(offers, target, length)
        rounds.sync(crew)
    nearest = sb.i64(_INFINITE)
    for target, length in _paths(crew, count, edges, weights, lengths, offers is None):
        if _shorten(crew, lengths, offers, target, length):
            nearest = min(nearest, length)
            if rounds.claim(crew, waiting, target, 0, 1):
                rounds.push(crew, _NEWCOMERS, target)
    return nearest


@sb.func
def _begin(crew, edges, weights, lengths, offers, waiting, source, lightest):
    for node in range(*share(len(lengths))):
        lengths[node] = 0 if node == source else _INFINITE
        if offers is not None:
            offers[node] = sb.u32(0), sb.u32(lengths[node] >> 32)
    if sb.global_id() == 0:
        _queue_chunks(crew, edges, source)
    rounds.sync(crew)
    chunks = rounds.length(crew, _CHUNKS)
    return chunks, chunks, sb.i64(0), sb.i64(_INFINITE), _as_bits(lightest)


@sb.func
def _adapted(window, lightest, chosen, offered):
    wanted = max(offered // _CHOSEN_PART, 1 if sb.group_size() == 1 else _FREE_NODES)
    if chosen < min(wanted, offered):
        return min(window * (2.0 if 4 * chosen < wanted else 1.25), _WIDEST)
    if chosen > wanted:
        return max(window * (0.5 if chosen > 2 * wanted else 0.875), lightest)
    return window


@sb.func
def _round(crew, state, edges, weights, lengths, offers, waiting, source, lightest):
    """Choosing comes last, so that the next crew is picked knowing whether a hub was chosen."""
    _, chunks, kept, nearest, window = state
    nearest = min(
        nearest, rounds.sync_least(crew, _relax(crew, chunks, edges, weights, lengths, offers, waiting))
    )
    limit, newcomers = _as_bits(_as_float(nearest) + _as_float(window)), rounds.length(crew, _NEWCOMERS)
    nearest = rounds.sync_least(
        crew,
        min(
            _choose(crew, ~crew.turn & 1, kept, limit, edges, lengths, offers, waiting),
            _choose(crew, _NEWCOMERS, newcomers, limit, edges, lengths, offers, waiting),
        ),
    )
    offered, kept, chunks = kept + newcomers, rounds.length(crew, crew.turn & 1), rounds.length(crew, _CHUNKS)
    window = _as_bits(_adapted(_as_float(window), lightest, offered - kept, offered))
    return max(chunks, kept), chunks, kept, nearest, window


@sb.kernel(bounds="unchecked")
def relax_all(edges, weights, lengths, offers, waiting, source, lightest, work):
    """`waiting` starts as zeros. `lightest` is the least weight that is normal and finite."""
    rounds.run_rounds(_begin, _round, (edges, weights, lengths, offers, waiting, source, lightest), work)


@sb.kernel(bounds="unchecked")
def depths_to_lengths(depths, lengths):
    depth = depths[sb.global_id()]
    lengths[sb.global_id()] = sb.f64(depth) if depth >= 0 else math.inf
