"""Gen/kill dataflow, from a work list of cells: one word of one node's set.

A cell's bits only ever move one way, so it is visited at most once for each of them, and every order ends at
the same fixed point. Intersection is solved as the union of the complements: `flip` is all ones for it.
`before` and `after` are meant in the direction of the flow.
"""

import samebits as sb
from samebits.graph.kernels import rounds
from samebits.graph.kernels.chunks import CHUNK, chunk_end, pair, share, unpair

QUEUES = 2  # of cells, and of their chunks
_CELLS, _CHUNKS = range(QUEUES)


@sb.func
def _transfer(problem, node, word, flipped):
    gen, kill, flip = problem
    return (gen[node, word] | (flipped ^ flip) & ~kill[node, word]) ^ flip


@sb.func
def _pass_on(crew, node, word, edges, problem, before, after):
    """Bring a cell's `after` up to date, and queue its chunks if that changes it."""
    value = _transfer(problem, node, word, before[node, word])
    if value != after[node, word]:
        after[node, word] = value
        first, end = edges.offsets[node], edges.offsets[node + 1]
        item = pair(node * before.shape[1] + word, first)
        rounds.push_series(crew, _CHUNKS, item, CHUNK, sb.cdiv(sb.i64(end - first), CHUNK))


@sb.func
def _add_bits(crew, sets, index, bits):
    if bits & ~rounds.peek(crew, sets, index) == 0:
        return False
    if rounds.is_alone(crew):
        sets[index] |= bits
    else:
        sb.atomic_or(sets, index, bits)
    return True


@sb.func
def _node_and_word(cell, sets):
    node = sb.i64(sb.u32(cell) // sb.u32(sets.shape[1]))
    return node, cell - node * sets.shape[1]


@sb.func
def _begin(crew, edges, problem, before, after, waiting):
    for cell in range(*share(before.size)):
        _pass_on(crew, *_node_and_word(cell, before), edges, problem, before, after)
    rounds.sync(crew)
    return (rounds.length(crew, _CHUNKS),)


@sb.func
def _round(crew, state, edges, problem, before, after, waiting):
    positions, lane, lanes = rounds.team_part(crew, state[0])
    for position in range(*positions):
        cell, first = unpair(rounds.item_at(crew, _CHUNKS, position))
        node, word = _node_and_word(cell, before)
        bits = after[node, word]
        for edge in range(first + lane, chunk_end(edges, node, first), lanes):
            index = sb.i64(edges.targets[edge]), word
            if _add_bits(crew, before, index, bits) and rounds.claim(crew, waiting, index, 0, 1):
                rounds.push(crew, _CELLS, pair(*index))
    rounds.sync(crew)
    for position in range(*rounds.part(crew, rounds.length(crew, _CELLS))):
        node, word = unpair(rounds.item_at(crew, _CELLS, position))
        waiting[node, word] = 0
        _pass_on(crew, node, word, edges, problem, before, after)
    rounds.sync(crew)
    return (rounds.length(crew, _CHUNKS),)


@sb.kernel(bounds="unchecked")
def start(is_boundary, flip, before, after):
    node, word = sb.global_id()
    before[node, word], after[node, word] = flip if is_boundary[node] else 0, 0


@sb.kernel(bounds="unchecked")
def sweep(edges, problem, before, is_backward):
    """A head start for CPUs: a thread carries one word through the nodes in order.

    That settles all but the loops of a program whose blocks are numbered as they are written.
    """
    word = sb.global_id()
    for step in range(len(before)):
        node = len(before) - 1 - step if is_backward else step
        bits = _transfer(problem, node, word, before[node, word])
        for edge in range(edges.offsets[node], edges.offsets[node + 1]):
            before[edges.targets[edge], word] |= bits


@sb.kernel(bounds="unchecked")
def solve(edges, problem, before, after, waiting, work):
    """`waiting` starts as zeros, and ends so."""
    rounds.run_rounds(_begin, _round, (edges, problem, before, after, waiting), work)
    for cell in range(*share(before.size)):
        index = _node_and_word(cell, before)
        before[index] ^= problem[2]
        after[index] ^= problem[2]
