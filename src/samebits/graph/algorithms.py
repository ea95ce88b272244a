"""The algorithms' arguments and memory. Their loops are in `kernels`."""

from __future__ import annotations

import copy
import math
import numbers
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from samebits.backends.capabilities import SIMD_WORKERS
from samebits.graph.adjacency import MOST_ITEMS
from samebits.graph.calls import GraphCall
from samebits.graph.kernels import breadth_first, paths
from samebits.graph.kernels import components as union_find
from samebits.graph.kernels import dataflow as gen_kill
from samebits.graph.kernels import pagerank as power_iteration
from samebits.graph.kernels.chunks import CHUNK
from samebits.graph.structure import Graph
from samebits.runtime.devices import DeviceLike
from samebits.runtime.views import View, as_bits


def bfs(graph: Graph, source: Any, *, device: DeviceLike = None) -> Any:
    """Each node's depth, as i32: the fewest edges from the node labelled `source`, or -1 if unreached.

    >>> g = sb.graph.from_edges([0, 1, 3], [1, 2, 0])
    >>> print(sb.graph.bfs(g, 0))
    [ 0  1  2 -1]
    """
    call = GraphCall("bfs", graph, device)
    return call.finish(_depths(call, graph.position(source)))


def _depths(call: GraphCall, source: int) -> View:
    outgoing, depths = call.outgoing(), call.per_node(np.uint32)
    call.launch(breadth_first.write_notes, outgoing.offsets, depths, threads=len(depths))
    with call.workspace(breadth_first.QUEUES, outgoing.chunk_count) as work:
        call.run(breadth_first.search, outgoing, call.incoming(), depths, source, work)
    call.launch(breadth_first.erase_notes, depths, threads=len(depths))
    return depths.view(np.int32)


def shortest_paths(graph: Graph, source: Any, *, device: DeviceLike = None) -> Any:
    """The length of the shortest path from `source` to each node, as f64; infinite if there is none.

    Weights must not be negative or NaN. Without weights, every edge has length 1.

    >>> g = sb.graph.from_edges([0, 0, 1], [1, 2, 2], weights=[1.0, 5.0, 2.0])
    >>> print(sb.graph.shortest_paths(g, 0))
    [0. 1. 3.]
    """
    call = GraphCall("shortest_paths", graph, device)
    start, lengths = graph.position(source), call.per_node(np.float64)
    if graph._weight_doubt:
        raise copy.copy(graph._weight_doubt)
    if graph._weights is None:
        call.launch(paths.depths_to_lengths, _depths(call, start), lengths, threads=len(lengths))
        return call.finish(lengths)
    least, lightest = map(np.float64, graph._weight_bounds)
    if not least >= 0:
        ends = " to ".join(map(reprlib.repr, graph._ends_of(int(graph._weights.argmin()))))
        why = f"the edge from {ends} has " + (f"a negative weight, {least}" if least < 0 else "a NaN weight")
        raise call.error(why, "give every edge a weight of 0 or more, or count edges with bfs")
    edges = call.outgoing()
    offers = None if call.capabilities.has_64_bit_atomics else call.scratch((len(lengths), 2), np.uint32)
    arrays = call.resident(graph._weights), lengths.view(np.int64), offers, call.zeros(len(lengths), np.int32)
    with call.workspace(paths.QUEUES, edges.chunk_count) as work:
        call.run(paths.relax_all, edges, *arrays, start, lightest, work)
    return call.finish(lengths)


def components(graph: Graph, *, device: DeviceLike = None) -> Any:
    """For each node, as i32, the lowest position in `graph.nodes` of its weak component.

    >>> print(sb.graph.components(sb.graph.from_edges([0, 3, 4], [1, 2, 3])))
    [0 0 2 2 2]
    """
    call = GraphCall("components", graph, device)
    labels = call.per_node(np.int32)
    if len(labels):
        call.run(union_find.label, call.outgoing(), not graph.directed, labels)
    return call.finish(labels)


def pagerank(
    graph: Graph,
    damping: float = 0.85,
    iterations: int | None = None,
    *,
    tol: float = 1e-12,
    device: DeviceLike = None,
) -> Any:
    """Each node's PageRank, as f64. Weights are not used, and a node without edges shares its rank with all.

    It runs exactly `iterations` steps from equal ranks, or else until one changes them by `tol` in all.

    >>> g = sb.graph.from_edges([0, 0, 1, 2], [1, 2, 0, 0])
    >>> print(sb.graph.pagerank(g, damping=0.5, iterations=1).round(2))
    [0.5  0.25 0.25]
    """
    call = GraphCall("pagerank", graph, device)
    if not (isinstance(damping, numbers.Real) and 0 <= float(damping) <= 1):
        raise call.error(f"damping={reprlib.repr(damping)} is not valid", "pass a number from 0 to 1")
    if not (isinstance(tol, numbers.Real) and float(tol) > 0):
        raise call.error(f"tol={reprlib.repr(tol)} is not valid", "pass a number above 0")
    if iterations is not None:
        steps, tol = (
            min(call.integer("iterations", iterations, least=0), 2**62),
            -1.0,
        )  # which no change is below
    elif damping == 1:
        raise call.error("with damping=1 the ranks need not converge", "pass iterations=, or less damping")
    else:
        steps = _enough_steps(float(damping), float(tol))
    count, ranks = len(graph.nodes), call.per_node(np.float64)
    if count:
        arrays = ranks, call.per_node(np.int64), call.zeros(count, np.int64)
        options = np.float64(damping), np.int64(steps), np.float64(tol)
        offsets = call.resident(graph._outgoing.offsets)
        call.run(power_iteration.iterate, offsets, call.incoming(), *arrays, *options)
    return call.finish(ranks)


def _enough_steps(damping: float, tol: float) -> int:
    """After so many, only rounding changes the ranks by more than `tol`. No library's logarithm has a say."""
    halvings = max(2 - math.frexp(tol)[1], 1)
    return math.ceil(0.7 * halvings / (1 - damping)) + 1


def dataflow(
    graph: Graph,
    gen: Any,
    kill: Any,
    direction: str = "forward",
    meet: str = "union",
    *,
    boundary: Iterable[Any] = (),
    device: DeviceLike = None,
) -> tuple[Any, Any]:
    """The sets at each node's entry and exit, where a node turns `x` into `gen | x & ~kill`.

    `gen` and `kill` have a row of words for each node, as `sb.ops.pack_bits` gives. The empty set flows into
    nodes that nothing else flows into, and into those labelled in `boundary`.

    >>> g = sb.graph.from_edges([0, 1], [1, 2])
    >>> gen, kill = np.array([0b01, 0b10, 0], np.uint32), np.array([0, 0b01, 0], np.uint32)
    >>> at_entry, at_exit = sb.graph.dataflow(g, gen, kill)
    >>> print(at_entry, at_exit)
    [0 1 2] [1 2 2]
    """
    call = GraphCall("dataflow", graph, device, gen=gen, kill=kill)
    is_backward = call.choice("direction", direction, ("forward", "backward")) == "backward"
    is_union = call.choice("meet", meet, ("union", "intersection")) == "union"
    gen, kill = _checked_sets(call)
    is_boundary = np.zeros(len(graph.nodes), bool)
    if not is_union:
        is_boundary |= np.diff((graph._outgoing if is_backward else graph._incoming).offsets) == 0
    if isinstance(boundary, str) or not isinstance(boundary, Iterable):
        boundary = [boundary]
    is_boundary[[graph.position(label) for label in boundary]] = True

    before, after = call.scratch(gen.shape, gen.dtype), call.scratch(gen.shape, gen.dtype)
    if gen.size:
        rows = [as_bits(sets if sets.ndim == 2 else sets[:, None]) for sets in (gen, kill, before, after)]
        flip = rows[0].dtype.type(0 if is_union else np.iinfo(rows[0].dtype).max)
        edges, words = call.incoming() if is_backward else call.outgoing(), rows[0].shape[1]
        problem = rows[0], rows[1], flip
        call.launch(gen_kill.start, call.copy_of(is_boundary), flip, *rows[2:], threads=rows[2].shape)
        if call.execution is SIMD_WORKERS:
            call.launch(gen_kill.sweep, edges, problem, rows[2], is_backward, threads=words)
        waiting = call.zeros(rows[2].shape, np.int32)
        with call.workspace(gen_kill.QUEUES, words * edges.chunk_count) as work:
            call.run(gen_kill.solve, edges, problem, *rows[2:], waiting, work, words=words)
    first, second = call.finish(before), call.finish(after)
    return (second, first) if is_backward else (first, second)


def _checked_sets(call: GraphCall) -> list[View]:
    count, gen = len(call.graph.nodes), call.inputs[0]
    for name, sets in zip(("gen", "kill"), call.inputs, strict=True):
        found = "None" if sets is None else f"{sets.dtype} of shape {sets.shape}"
        if sets is None or sets.dtype.kind not in "iu" or sets.itemsize < 4:
            raise call.error(
                f"`{name}` is {found}", "pass 32- or 64-bit words, such as sb.ops.pack_bits gives"
            )
        if sets.ndim not in (1, 2) or len(sets) != count:
            raise call.error(f"`{name}` is {found}", f"pass a row of words for each of the {count:,} nodes")
        if (sets.dtype, sets.shape) != (gen.dtype, gen.shape):
            why = f"`kill` is {found}, but `gen` is {gen.dtype} of shape {gen.shape}"
            raise call.error(why, "give both one dtype and shape")
    most_chunks = count + len(call.graph._outgoing.targets) // CHUNK
    if gen.size // max(count, 1) * most_chunks > MOST_ITEMS:
        raise call.error(f"sets of shape {gen.shape} are too large", "solve some of the columns at a time")
    return call.inputs
