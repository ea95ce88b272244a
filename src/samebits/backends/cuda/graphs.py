"""The driver's graphs: kernel nodes, joins and conditional nodes."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from samebits.backends.cuda.queue import Queue
from samebits.backends.gpu.launches import Triple

Nodes = list[Any]


class CudaGraph:
    """Each method that adds a node takes the nodes that it follows, and gives a list of the new one."""

    def __init__(self, queue: Queue, handle: Any = None) -> None:
        self._queue, self._api, self._call = queue, queue.api, queue.context.call
        self.handle = self._call(self._api.cuGraphCreate, 0) if handle is None else handle

    def kernel(
        self,
        after: Sequence[Any],
        function: Any,
        parameters: bytes,
        grid: Triple = (1, 1, 1),
        block: Triple = (1, 1, 1),
        shared_bytes: int = 0,
        *,
        cooperative: bool = False,
    ) -> Nodes:
        api, words = self._api, ctypes.create_string_buffer(parameters)
        addresses = range(ctypes.addressof(words), ctypes.addressof(words) + len(parameters), 8)
        each_word = (ctypes.c_void_p * len(addresses))(*addresses)
        launch = api.CUDA_KERNEL_NODE_PARAMS()
        launch.func, launch.sharedMemBytes = function, shared_bytes
        launch.gridDimX, launch.gridDimY, launch.gridDimZ = grid
        launch.blockDimX, launch.blockDimY, launch.blockDimZ = block
        launch.kernelParams = ctypes.addressof(each_word)
        node = self._call(api.cuGraphAddKernelNode, self.handle, tuple(after), len(after), launch)
        if cooperative:
            value = api.CUkernelNodeAttrValue()
            value.cooperative = 1
            attribute = api.CUkernelNodeAttrID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
            self._call(api.cuGraphKernelNodeSetAttribute, node, attribute, value)
        return [node]

    def join(self, after: Sequence[Any]) -> Nodes:
        return [self._call(self._api.cuGraphAddEmptyNode, self.handle, tuple(after), len(after))]

    def new_condition(self) -> Any:
        return self._call(
            self._api.cuGraphConditionalHandleCreate, self.handle, self._queue.context.handle, 0, 0
        )

    def conditional(self, after: Sequence[Any], condition: Any, *, repeats: bool) -> tuple[Nodes, CudaGraph]:
        """Also gives the body, which runs if, or while, the condition holds."""
        api = self._api
        node, kinds = api.CUgraphNodeParams(), api.CUgraphConditionalNodeType
        node.type = api.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        node.conditional.handle, node.conditional.ctx = condition, self._queue.context.handle
        node.conditional.type = kinds.CU_GRAPH_COND_TYPE_WHILE if repeats else kinds.CU_GRAPH_COND_TYPE_IF
        node.conditional.size = 1
        # CUDA 13 added a list of the edges' kinds, which its bindings may leave out.
        edge_kinds = () if api.CUDA_VERSION < 13000 else (None,)
        added = self._call(api.cuGraphAddNode, self.handle, tuple(after), *edge_kinds, len(after), node)
        return [added], CudaGraph(self._queue, api.CUgraph(int(node.conditional.phGraph_out[0])))


class ExecutableGraph:
    """A graph that is ready to launch. It takes the graph over."""

    def __init__(self, queue: Queue, graph: CudaGraph) -> None:
        self._queue, self._graph = queue, graph
        self._handle = queue.context.call(queue.api.cuGraphInstantiate, graph.handle, 0)

    def launch(self) -> None:
        queue = self._queue
        if queue.api.cuGraphLaunch(self._handle, queue.stream)[0]:  # as in `Queue.runner`
            queue.context.call(queue.api.cuGraphLaunch, self._handle, queue.stream)

    def destroy(self) -> None:
        """Launches that are queued still run."""
        self._queue.context.attempt(self._queue.api.cuGraphExecDestroy, self._handle)
        self._queue.context.attempt(self._queue.api.cuGraphDestroy, self._graph.handle)
