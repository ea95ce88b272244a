"""Work is dealt out in chunks: a node's edges, or a stretch of them if it has many. So hubs are shared."""

import samebits as sb

CHUNK = 64  # the most edges in one


@sb.func
def pair(high, low):
    return sb.i64(high) << 32 | sb.i64(low)


@sb.func
def unpair(word):
    return word >> 32, word & 0xFFFFFFFF


@sb.func
def node_count(edges):
    return len(edges.offsets) - 1


@sb.func
def chunk_count(edges):
    return node_count(edges) + len(edges.later_chunks)


@sb.func
def chunk_end(edges, node, first):
    return min(first + CHUNK, sb.i64(edges.offsets[node + 1]))


@sb.func
def chunk(edges, number):
    """Its node, first edge and end. Every node's first chunk comes before all the later ones."""
    if number < node_count(edges):
        node, first = number, sb.i64(edges.offsets[number])
    else:
        node, first = unpair(edges.later_chunks[number - node_count(edges)])
    return node, first, chunk_end(edges, node, first)


@sb.func
def share(count):
    """This thread's part of `range(count)`: a block for a CPU's worker, and a comb for a GPU's thread."""
    if sb.group_size() == 1:
        each = sb.cdiv(count, sb.num_groups())
        return sb.group_id() * each, min(sb.group_id() * each + each, count), 1
    return sb.global_id(), count, sb.num_threads()
