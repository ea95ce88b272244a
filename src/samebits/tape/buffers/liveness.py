"""Which parts of which nodes are still to be read. Time counts a tape's groups."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from samebits.tape.buffers.memory import Allocation
from samebits.tape.fusion import regions
from samebits.tape.fusion.grouping import Group
from samebits.tape.fusion.regions import Box
from samebits.tape.ir.nodes import Node


class Liveness:
    def __init__(self, groups: Sequence[Group], outputs: Sequence[Node]) -> None:
        # For each node, the negated times of its reads, the last first; and all that is read from each on.
        self._times: dict[Node, list[int]] = defaultdict(list)
        self._boxes: dict[Node, list[Box]] = defaultdict(list)
        self._residents: dict[Allocation, list[Node]] = defaultdict(list)
        self._much_changed_later: set[Node] = set()
        for output in outputs:
            self._read(output, len(groups), regions.whole(output.shape))
        for time in reversed(range(len(groups))):
            for load in groups[time].loads():
                self._read(load.data, time, regions.box_of(load.args, load.data.shape))
            for task in groups[time].tasks:
                for node in task.wholly:
                    self._read(node, time, regions.whole(node.shape))
                is_large = 2 * task.elements > task.node.size
                if task.updates and (is_large or task.node in self._much_changed_later):
                    self._much_changed_later.add(task.wholly[0])

    def _read(self, node: Node, time: int, box: Box) -> None:
        boxes = self._boxes[node]
        self._times[node].append(-time)
        boxes.append(regions.hull(box, boxes[-1]) if boxes else box)

    def needed(self, node: Node, time: int) -> Box | None:
        """What is read of a node after this time."""
        count = bisect_right(self._times[node], -time - 1)
        return self._boxes[node][count - 1] if count else None

    def has_large_update_after(self, node: Node) -> bool:
        return node in self._much_changed_later

    def settle(self, node: Node, allocation: Allocation) -> None:
        self._residents[allocation].append(node)

    def leave(self, node: Node, allocation: Allocation) -> None:
        self._residents[allocation].remove(node)

    def residents(self, allocation: Allocation, time: int) -> list[Node]:
        """The nodes there that are read after this time. From call to call it goes back by at most 1."""
        recent = self._residents[allocation] = [
            node
            for node in self._residents[allocation]
            if self._times[node] and -self._times[node][0] >= time
        ]
        return [node for node in recent if -self._times[node][0] > time]
