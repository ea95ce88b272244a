"""What every algorithm's call needs: the graph on the call's device, a grid for it, and queues."""

from __future__ import annotations

import contextvars
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS
from samebits.errors import LaunchError
from samebits.frontend.builtins.language import cdiv
from samebits.graph.adjacency import Adjacency
from samebits.graph.kernels import rounds
from samebits.graph.structure import Graph
from samebits.ops.calls import Call
from samebits.runtime import copying, views
from samebits.runtime.devices import DeviceLike
from samebits.runtime.kernel import Kernel
from samebits.runtime.views import View
from samebits.source import caller_span

# Up to about so many edges, a frontier is left to one group.
NARROW_EDGES = {SIMD_WORKERS: 1 << 13, SIMT_GROUPS: 1 << 11}
GPU_GROUP_SIZE = 1024

_CPU_GROUPS_PER_WORKER = 8
_LEAST_CAPACITY = 64  # very short rows would get code of their own

# By device and the id of the graph's own array. They are no part of a graph, which may be copied or pickled.
_COPIES: WeakKeyDictionary[Graph, dict[tuple[str, int], View]] = WeakKeyDictionary()
_SPARE_QUEUES: WeakKeyDictionary[Graph, dict[str, View]] = WeakKeyDictionary()


class GraphCall(Call):
    def __init__(self, name: str, graph: Graph, device: DeviceLike, /, **inputs: Any) -> None:
        super().__init__(name, device, **inputs)
        if not isinstance(graph, Graph):
            fix = "make one with sb.graph.read, sb.graph.from_edges or sb.graph.from_scipy"
            raise self.error(f"`graph` is a `{type(graph).__name__}`, not a graph", fix)
        self.graph = graph

    def error(self, why: str, fix: str) -> LaunchError:
        return LaunchError(f"sb.graph.{self.name}: {why}", caller_span(), fix)

    def resident(self, array: View) -> View:
        """One of the graph's arrays on the device, where it stays for as long as the graph lives."""
        if self.device.on_host:
            return array
        key, copies = (self.device.name, id(array)), _COPIES.setdefault(self.graph, {})
        if key not in copies:
            # In a context of its own: a plan that is being recorded must not put the copy off.
            copies[key] = contextvars.Context().run(copying.copy_of, array, array.dtype, self.device)
        return copies[key]

    def outgoing(self) -> Adjacency:
        return Adjacency(*map(self.resident, self.graph._outgoing))

    def incoming(self) -> Adjacency:
        return Adjacency(*map(self.resident, self.graph._incoming))

    def per_node(self, dtype: Any) -> View:
        return self.scratch(len(self.graph.nodes), dtype)

    @contextmanager
    def workspace(self, queues: int, capacity: int) -> Iterator[rounds.Worklists]:
        """A search often touches little of its queues, and leaves them clear. So the next one takes them."""
        shape, spares = (queues, max(capacity, _LEAST_CAPACITY)), _SPARE_QUEUES.setdefault(self.graph, {})
        items = spares.pop(self.device.name, None)
        if items is None or items.shape != shape:
            items = self.zeros(shape, np.int64)
        mean_degree = len(self.graph._outgoing.targets) // len(self.graph.nodes)
        team_bits = min(max(mean_degree.bit_length() - 1, 0), 5)
        yield rounds.Worklists(
            items,
            self.zeros((rounds.COUNTER_SETS, rounds.MOST_QUEUES), np.int32),
            self.scratch(1 + rounds.MOST_STATE, np.int64),
            NARROW_EDGES[self.execution] >> team_bits,
            team_bits,
        )
        if capacity <= self.graph._outgoing.chunk_count:  # those of a wide dataflow are too large to keep
            spares[self.device.name] = items

    def zeros(self, shape: int | tuple[int, ...], dtype: Any) -> View:
        """For memory that a launch leaves as zeros. Host pages that it never reaches stay untouched."""
        if not self.device.on_host:
            return super().zeros(shape, dtype)
        return views.allocate(self.device, shape if isinstance(shape, tuple) else (shape,), np.dtype(dtype))

    def run(self, kernel: Kernel, *args: Any, words: int = 1) -> None:
        """Launch a kernel that deals out its own work, of which there is `words` times the graph's size."""
        units = self.capabilities.compute_units
        if self.execution is SIMD_WORKERS:
            groups, size = _CPU_GROUPS_PER_WORKER * units, 1
        else:  # few enough groups to be resident together, which keeps a grid sync quick
            work = words * max(len(self.graph.nodes), len(self.graph._outgoing.targets) // 4)
            size = min(GPU_GROUP_SIZE, self.capabilities.most_threads)
            groups = min(cdiv(work, size), units)
        self.launch(kernel, *args, groups=groups, group_size=size)
