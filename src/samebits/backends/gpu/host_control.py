"""Take a script's decisions on the host, where a GPU cannot run its loops and branches by itself.

The same kernels run in the same order, so only the speed differs: each decision waits for the GPU.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from samebits.backends.protocol import Accelerator, Origin
from samebits.backends.script import Branch, Node, Repeat, Replay, Straight

# Runs some nodes once, given the variables' values, the run's number and the origin.
_Part = Callable[[Sequence[Any], int, Origin], None]

_TURNS_PER_WAIT = 64  # of a counted loop, so that Ctrl-C finds little work queued


class HostControl(NamedTuple):
    device: Accelerator
    fits: Callable[[Node], bool]  # whether the GPU can run a loop or a branch by itself
    compile: Callable[[list[Node]], Replay]  # for nodes that all fit
    throttle: Callable[[], None]  # waits until little work is queued

    def replay_of(self, nodes: list[Node]) -> Replay:
        """One replay on the GPU if all nodes fit, and else one for each part that does."""
        if all(isinstance(node, Straight) or self.fits(node) for node in nodes):
            return self.compile(nodes)
        whole = self._sequence(nodes)

        def replay(values: Sequence[Any], times: int, start: int, origin: Origin) -> None:
            for run in range(start, start + times):
                whole(values, run, origin)

        return replay

    def _sequence(self, nodes: Sequence[Node]) -> _Part:
        parts = [self._part(node) for node in nodes]

        def sequence(*call: Any) -> None:
            for part in parts:
                part(*call)

        return sequence

    def _part(self, node: Node) -> _Part:
        if isinstance(node, Straight) or self.fits(node):
            replay = self.compile([node])
            return lambda values, run, origin: replay(values, 1, run, origin)
        if isinstance(node, Branch):
            then, otherwise = self._sequence(node.then), self._sequence(node.otherwise)
            return lambda *call: (then if self._holds(node.flag) else otherwise)(*call)
        body = self._sequence(node.body)

        def loop(*call: Any) -> None:
            if isinstance(node, Repeat):
                for turn in range(1, node.turns + 1):
                    body(*call)
                    if turn % _TURNS_PER_WAIT == 0:
                        self.throttle()
            else:
                while self._holds(node.flag):
                    body(*call)

        return loop

    def _holds(self, flag: int) -> bool:
        value = ctypes.c_uint8()
        self.device.download(ctypes.addressof(value), int(flag), 1)
        self.device.synchronize()  # after a fault a loop might never end
        return bool(value.value)
