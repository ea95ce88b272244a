"""Breadth-first search. A round is a level, and its queue holds the chunks of the level before.

A dense frontier is not expanded: instead each node that is left looks for one parent in it (Beamer's
direction-optimising search).

A deep search waits for memory, since a level's nodes lie far apart. So until a node is reached, its cell of
`depths` holds a note of where its few edges are, and one access both claims it and finds them.
"""

import samebits as sb
from samebits.graph.kernels import rounds
from samebits.graph.kernels.chunks import CHUNK, chunk, chunk_count, node_count, pair, share, unpair

QUEUES = 2

# Looking for parents pays once the frontier has this part of the edges that are left, and of the nodes.
_DENSE = 8
_GATHERED = 256
_STROKE = 4

# A note is a set top bit, a first edge and a degree. One that they do not fit says to look them up.
_NOTE = 1 << 31
_DEGREE_BITS = 3
_LOOK_UP = (1 << _DEGREE_BITS) - 1
_UNREACHED = (1 << 32) - 1


@sb.func
def _enqueue(crew, outgoing, node, note):
    """An item is a chunk's first edge and the end of its node's edges."""
    first, degree = sb.i64((note ^ _NOTE) >> _DEGREE_BITS), sb.i64(note & _LOOK_UP)
    if degree < _LOOK_UP:
        rounds.push(crew, crew.turn & 1, pair(first, first + degree))
    else:
        start, end = sb.i64(outgoing.offsets[node]), sb.i64(outgoing.offsets[node + 1])
        rounds.push_series(crew, crew.turn & 1, pair(start, end), pair(CHUNK, 0), sb.cdiv(end - start, CHUNK))


@sb.func
def _frontier_chunk(crew, position):
    first, end = unpair(rounds.item_at(crew, ~crew.turn & 1, position))
    return first, min(first + CHUNK, end)


@sb.func
def _visit(crew, outgoing, depths, node):
    """Looking first saves a wide crew many atomics, but would cost one group of a GPU another wait."""
    if rounds.is_alone(crew):
        note = depths[node]
        if note >= _NOTE:
            depths[node] = crew.turn
            _enqueue(crew, outgoing, node, note)
    elif not crew.wide or sb.atomic_load(depths, node) >= _NOTE:
        note = sb.atomic_min(depths, node, crew.turn)
        if note >= _NOTE:
            _enqueue(crew, outgoing, node, note)


@sb.func
def expand(crew, size, outgoing, depths):
    positions, lane, lanes = rounds.team_part(crew, size)
    for position in range(*positions):
        first, end = _frontier_chunk(crew, position)
        for edge in range(first + lane, end, lanes):
            _visit(crew, outgoing, depths, outgoing.targets[edge])


@sb.func
def _expand_alone(crew, size, outgoing, depths):
    """Gathering neighbours first, a few at a stroke, spares a core from guessing each node's degree."""
    nodes, targets = sb.shared(_GATHERED + CHUNK + _STROKE, sb.i32), outgoing.targets
    position = sb.i64(0)
    while position < size:
        held = sb.i64(0)
        while position < size and held < _GATHERED:
            first, end = _frontier_chunk(crew, position)
            position += 1
            if end + _STROKE <= len(targets):
                slot = held
                held += end - first
                while True:
                    stroke = tuple(targets[first + k] for k in range(_STROKE))
                    for k, node in enumerate(stroke):
                        nodes[slot + k] = node
                    first, slot = first + _STROKE, slot + _STROKE
                    if first >= end:
                        break
            else:
                for edge in range(first, end):
                    nodes[held] = targets[edge]
                    held += 1
        for k in range(held):
            _visit(crew, outgoing, depths, nodes[k])


@sb.func
def _look_for_parents(crew, outgoing, incoming, depths):
    for number in range(*share(chunk_count(incoming))):
        node, first, end = chunk(incoming, number)
        if sb.atomic_load(depths, node) >= _NOTE:
            for edge in range(first, end):
                if sb.atomic_load(depths, incoming.targets[edge]) < crew.turn:
                    _visit(crew, outgoing, depths, node)
                    break


@sb.func
def _frontier_edges(crew, size):
    count = sb.i64(0)
    for position in range(*share(size)):
        first, end = _frontier_chunk(crew, position)
        count += end - first
    return sb.grid_reduce(count)


@sb.func
def begin(crew, outgoing, incoming, depths, source):
    if sb.global_id() == 0:
        _visit(crew, outgoing, depths, source)
    rounds.sync(crew)
    return rounds.length(crew, 0), len(outgoing.targets)


@sb.func
def _level(crew, state, outgoing, incoming, depths, source):
    size, edges_left = state
    is_dense = False
    if crew.wide and size * CHUNK * _DENSE > edges_left + node_count(outgoing):
        edges = _frontier_edges(crew, size)
        edges_left -= edges
        is_dense = edges * _DENSE > edges_left + node_count(outgoing)
    if rounds.is_alone(crew):
        _expand_alone(crew, size, outgoing, depths)
    elif is_dense:
        _look_for_parents(crew, outgoing, incoming, depths)
    else:
        expand(crew, size, outgoing, depths)
    rounds.sync(crew)
    return rounds.length(crew, crew.turn & 1), edges_left


@sb.kernel(bounds="unchecked")
def write_notes(offsets, depths):
    node = sb.global_id()
    first = sb.u32(offsets[node])
    degree = sb.u32(offsets[node + 1]) - first
    fits = (degree < _LOOK_UP) & (first < _NOTE >> _DEGREE_BITS)
    depths[node] = _NOTE | (first << _DEGREE_BITS | degree if fits else _LOOK_UP)


@sb.kernel(bounds="unchecked")
def search(outgoing, incoming, depths, source, work):
    """`depths` is u32, and starts as notes."""
    rounds.run_rounds(begin, _level, (outgoing, incoming, depths, source), work)


@sb.kernel(bounds="unchecked")
def erase_notes(depths):
    depth = depths[sb.global_id()]
    depths[sb.global_id()] = depth if depth < _NOTE else _UNREACHED
