"""Take a script's decisions on the host, where the driver's graphs cannot hold its loops and branches.

The same kernels run in the same order, so only the speed differs: each decision waits for the GPU.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from samebits.backends.abi import indirect_layouts
from samebits.backends.cuda.compiler import compile_launch
from samebits.backends.cuda.replay import CudaReplay
from samebits.backends.protocol import Origin
from samebits.backends.script import Branch, Node, Repeat, Replay, Script, Straight, steps_of

if TYPE_CHECKING:
    from samebits.backends.cuda.device import CudaDevice

# Runs some nodes once, given the variables' values, the run's number and the origin.
_Part = Callable[[Sequence[Any], int, Origin], None]

_TURNS_PER_WAIT = 64  # of a counted loop, so that Ctrl-C finds little work queued


def replay_of(device: CudaDevice, script: Script) -> Replay:
    """One graph if that can hold the script, and else one for each part that it can."""
    if all(_fits_a_graph(device, script, node) for node in script.nodes):
        return CudaReplay(device, script)
    whole = _sequence(device, script, script.nodes)

    def replay(values: Sequence[Any], times: int, start: int, origin: Origin) -> None:
        for run in range(start, start + times):
            whole(values, run, origin)

    return replay


def _fits_a_graph(device: CudaDevice, script: Script, node: Node) -> bool:
    if isinstance(node, Straight) or device.has_cooperative_bodies:
        return True
    if not device.has_conditional_nodes or script.fused:  # a fused kernel is cooperative
        return False
    return not any(
        compile_launch(step.program, step.geometry, indirect_layouts(step, arrays=True), device.arch).staging
        for step in steps_of([node])
    )


def _sequence(device: CudaDevice, script: Script, nodes: Sequence[Node]) -> _Part:
    parts = [_part(device, script, node) for node in nodes]

    def sequence(*call: Any) -> None:
        for part in parts:
            part(*call)

    return sequence


def _part(device: CudaDevice, script: Script, node: Node) -> _Part:
    if isinstance(node, Straight) or _fits_a_graph(device, script, node):
        graph = CudaReplay(device, script._replace(nodes=[node]))
        return lambda values, run, origin: graph(values, 1, run, origin)
    if isinstance(node, Branch):
        then, otherwise = (_sequence(device, script, arm) for arm in (node.then, node.otherwise))
        return lambda *call: (then if _holds(device, node.flag) else otherwise)(*call)
    body = _sequence(device, script, node.body)

    def loop(*call: Any) -> None:
        if isinstance(node, Repeat):
            for turn in range(1, node.turns + 1):
                body(*call)
                if turn % _TURNS_PER_WAIT == 0:
                    device.queue.wait_for_last_mark()
        else:
            while _holds(device, node.flag):
                body(*call)

    return loop


def _holds(device: CudaDevice, flag: int) -> bool:
    value = ctypes.c_uint8()
    device.download(ctypes.addressof(value), int(flag), 1)
    return bool(value.value)
