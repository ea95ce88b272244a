"""Graph analysis on a GPU."""

import numpy as np

import samebits as sb
from benchmarks import graphs
from benchmarks.harness import OURS, Contender, workload
from samebits.graph.calls import GraphCall
from samebits.graph.kernels import breadth_first, rounds


@sb.kernel(bounds="unchecked")
def begin(edges, depths, source, work):
    breadth_first.begin(rounds.crew_for(0, work, work.counts, True), edges, edges, depths, source)


@sb.kernel(bounds="unchecked")
def level(edges, depths, turn, size, work):
    breadth_first.expand(rounds.crew_for(turn, work, work.counts, True), size, edges, depths)


def host_driven_bfs(graph, device):
    """The library's own steps, with a launch for each level and a read of the next frontier's size."""
    call = GraphCall("bfs", graph, device)
    edges, depths = call.outgoing(), call.per_node(np.uint32)
    with call.workspace(breadth_first.QUEUES, edges.piece_count) as shared:
        work = shared._replace(items=call.copy_of(shared.items))  # these steps do not clear their queues

    def search():
        call.fill(work.counts, 0)
        call.launch(breadth_first.write_notes, edges.offsets, depths, threads=len(depths))
        call.run(begin, edges, depths, 0, work)
        turn = 0
        while size := int(call.read(work.counts)[turn % rounds.COUNTER_SETS, turn & 1]):
            turn += 1
            level.launch(edges, depths, turn, size, work, groups=32, group_size=256, device=call.device)
        call.launch(breadth_first.erase_notes, depths, threads=len(depths))
        return call.read(depths).view(np.int32)

    return search


def road_contenders():
    graph = sb.graph.read(graphs.ROADS)
    yield Contender(OURS, lambda: sb.graph.bfs(graph, 1, device="cuda"))
    yield Contender("host loop", host_driven_bfs(graph, "cuda"))


if graphs.ROADS.exists():
    workload("roads-bfs", "cuda", "BFS, New York's roads (619 levels)", 3)(road_contenders)
