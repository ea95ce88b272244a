"""Dead initialisation analysis: find the shared buffers that really need their zeros.

Needs: bounds lowered, and the body simplified.

Most tiles are filled by the group before anything reads them. With 64 threads in a group, this tile of 64
elements needs no clearing:

    tile[local_id] = x[i]
    barrier()
"""

from __future__ import annotations

from math import prod

import numpy as np

from samebits.ir import nodes
from samebits.ir.effects import effects_of
from samebits.ir.evaluate import evaluate
from samebits.ir.nodes import Body, Buffer, Const, Space, Value
from samebits.ir.types import I64
from samebits.passes.core.stages import Scratch


def shared_to_clear(body: Body, group_size: tuple[int, ...]) -> list[Buffer]:
    threads = prod(group_size)
    local_ids = np.unravel_index(np.arange(threads), group_size)
    per_thread: dict[Value, np.ndarray] = {}
    unwritten = {
        buffer: set(range(buffer.fixed_shape[0]))
        for buffer in effects_of(body).buffers(Space.SHARED)
        if not isinstance(buffer, Scratch)
    }
    exposed: set[Buffer] = set()

    def numbers(value: Value) -> np.ndarray | None:
        return (
            np.full(threads, value.integer)
            if isinstance(value, Const) and value.type is I64
            else per_thread.get(value)
        )

    for statement in body if unwritten else []:
        match statement:
            case nodes.Query(name="local_id", axis=axis, result=result):
                per_thread[result] = local_ids[axis].astype(np.int64)
            case nodes.Apply(op=op, args=args, result=result) if result.type is I64:
                known = [found for found in map(numbers, args) if found is not None]
                if len(known) == len(args):
                    per_thread[result] = known[0] if op == "within" else evaluate(op, known, I64)
            case nodes.Store(buffer=buffer, index=index) if buffer in unwritten:
                if buffer not in exposed and (written := numbers(index[0])) is not None:
                    unwritten[buffer].difference_update(written.tolist())
            case _:
                inner = list(nodes.walk([statement]))
                if any(isinstance(s, nodes.Return) for s in inner):
                    break
                exposed.update(s.buffer for s in inner if isinstance(s, nodes.Load | nodes.Atomic))
    return [buffer for buffer, elements in unwritten.items() if elements]
