"""Breadth-first search. A round is a level, and its queue holds the pieces of the level before.

A dense frontier is not expanded: instead each node that is left looks for one parent in it (Beamer's
direction-optimising search).
"""

import samebits as sb
from samebits.graph.adjacency import PIECE
from samebits.graph.kernels import rounds
from samebits.graph.kernels.pieces import halves, node_count, pair, piece, piece_count, share

QUEUES = 2
UNREACHED = -1

# Looking for parents pays once the frontier has this part of the edges that are left, and of the nodes.
_DENSE = 8


@sb.func
def _enqueue(crew, first, end):
    """An item is a piece's first edge and the end of its node's edges."""
    count = (sb.i64(end - first) + PIECE - 1) // PIECE
    rounds.push_series(crew, crew.turn & 1, pair(first, end), pair(PIECE, 0), count)


@sb.func
def _frontier_piece(crew, position):
    first, end = halves(rounds.item_at(crew, ~crew.turn & 1, position))
    return first, min(first + PIECE, end)


@sb.func
def _visit(crew, outgoing, depths, node):
    if crew.wide or rounds.is_alone(crew):
        if rounds.claim(crew, depths, node, UNREACHED, crew.turn):
            _enqueue(crew, outgoing.offsets[node], outgoing.offsets[node + 1])
    else:  # one group of a GPU only ever waits for memory, so it asks for everything at once
        first, end = outgoing.offsets[node], outgoing.offsets[node + 1]
        if sb.atomic_cas(depths, node, UNREACHED, crew.turn) == UNREACHED:
            _enqueue(crew, first, end)


@sb.func
def expand(crew, size, outgoing, depths):
    positions, lane, lanes = rounds.team_part(crew, size)
    for position in range(*positions):
        first, end = _frontier_piece(crew, position)
        for edge in range(first + lane, end, lanes):
            _visit(crew, outgoing, depths, outgoing.targets[edge])


@sb.func
def _look_for_parents(crew, outgoing, incoming, depths):
    for number in range(*share(piece_count(incoming))):
        node, first, end = piece(incoming, number)
        if sb.atomic_load(depths, node) == UNREACHED:
            for edge in range(first, end):
                if sb.atomic_load(depths, incoming.targets[edge]) == crew.turn - 1:
                    _visit(crew, outgoing, depths, node)
                    break


@sb.func
def _frontier_edges(crew, size):
    count = sb.i64(0)
    for position in range(*share(size)):
        first, end = _frontier_piece(crew, position)
        count += end - first
    return sb.grid_reduce(count)


@sb.func
def begin(crew, outgoing, incoming, depths, source):
    for node in range(*share(len(depths))):
        depths[node] = 0 if node == source else UNREACHED
    if sb.global_id() == 0:
        _enqueue(crew, outgoing.offsets[source], outgoing.offsets[source + 1])
    rounds.sync(crew)
    return rounds.length(crew, 0), len(outgoing.targets)


@sb.func
def _level(crew, state, outgoing, incoming, depths, source):
    size, edges_left = state
    is_dense = False
    if crew.wide and size * PIECE * _DENSE > edges_left + node_count(outgoing):
        edges = _frontier_edges(crew, size)
        edges_left -= edges
        is_dense = edges * _DENSE > edges_left + node_count(outgoing)
    if is_dense:
        _look_for_parents(crew, outgoing, incoming, depths)
    else:
        expand(crew, size, outgoing, depths)
    rounds.sync(crew)
    return rounds.length(crew, crew.turn & 1), edges_left


@sb.kernel(bounds="unchecked")
def search(outgoing, incoming, depths, source, work):
    rounds.run_rounds(begin, _level, (outgoing, incoming, depths, source), work)
