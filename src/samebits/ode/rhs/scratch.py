"""Tell a captured array that a right-hand side uses as scratch from one in which it keeps state."""

from __future__ import annotations

from typing import Any

import numpy as np

from samebits.tape import oracle
from samebits.tape.ir.nodes import Node, Tape, Update, View


def carries_state(tape: Tape, before: Node, after: Node) -> bool:
    """Whether a call may read what the last call wrote. `before` is the input, and `after` its update."""
    versions = [after]
    while isinstance(versions[-1], Update) and not versions[-1].moved:
        versions.append(versions[-1].operands[0])
    is_old = {before: np.ones(before.shape, bool)}  # the elements that each version has from the input
    if versions[-1] is not before:  # all of it is replaced, or elements that cannot be told
        is_old[after] = np.zeros(before.shape, bool)
    else:
        for version in reversed(versions[:-1]):
            is_old[version] = is_old[version.operands[0]].copy()
            is_old[version][_window(version, version.operands[1])] = False
    was_read = np.zeros(before.shape, bool)
    for node in tape.nodes:
        for position, used in enumerate(node.uses()):
            if used in is_old and not (position == 0 and node in is_old and versions[-1] is before):
                part = _window(node, node) if isinstance(node, View) and not node.moved else ...
                was_read[part] |= is_old[used][part]
    for output in tape.outputs:
        if output in is_old:
            was_read |= is_old[output]
    return bool((was_read & ~is_old[after]).any())


def _window(node: Any, part: Node) -> tuple[Any, ...]:
    return oracle.indices_of(node, part.shape, ())
