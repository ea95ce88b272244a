"""The shape that operands broadcast to, when only a run may know some of their extents."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from functools import partial, reduce
from itertools import zip_longest

from samebits.errors import Error, LaunchValueError
from samebits.source import Span
from samebits.tape.ir import symbolic
from samebits.tape.ir.nodes import MayBeOne, Node, Reduce, Shape
from samebits.tape.ir.symbolic import Symbolic


def broadcast_shape(operands: Sequence[Node]) -> Shape:
    return broadcast_shapes(*[operand.shape for operand in operands])


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Extents of which one is symbolic are taken to fit. `Builder.broadcast` checks that they do."""
    distinct = [shape for shape in dict.fromkeys(shapes) if shape]
    if len(distinct) < 2:
        return distinct[0] if distinct else ()
    extents = []
    for column in zip_longest(*map(reversed, distinct), fillvalue=1):
        long = [extent for extent in column if extent != 1]
        known = {extent for extent in long if type(extent) is not Symbolic}
        if len(known) > 1:
            listed = " ".join(map(str, shapes))
            raise ValueError(f"operands could not be broadcast together with shapes {listed}")
        firm = [*known, *(extent for extent in long if not may_stretch(extent))]
        extents.append(firm[0] if firm else reduce(symbolic.larger, long) if long else 1)
    return tuple(extents[::-1])


def may_stretch(extent: int) -> bool:
    """Whether a run-time length of 1 broadcasts. A count's does; a slice's would slow loops."""
    if type(extent) is not Symbolic:
        return False
    low, high = symbolic.bounds(extent)
    is_likely = any(isinstance(node, Reduce | MayBeOne) for node in symbolic.nodes_in([extent]))
    return low <= 1 and (high <= 1 or is_likely)


def _unequal(span: Span | None, *lengths: int) -> Error:
    why = f"an axis of length {lengths[0]} is paired with one of length {lengths[1]}"
    fix = "slice both arrays alike, or use the same mask; take one element as a[i], not as a slice"
    return LaunchValueError(why, span, fix)


unequal_at = functools.lru_cache(maxsize=1024)(partial(partial, _unequal))  # so that equal checks are merged
