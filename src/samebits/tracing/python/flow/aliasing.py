"""Which other arrays a joined array may be, so that a store into one shows in the others as in Python.

    if c: u = u + 1        ->    u is new, or else the older array; `not c` says which
    u[0] = 5                     older[0] = 5 if not c else older[0]

If nothing reads the other array again, that work is dropped.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from samebits.ir.types import BOOL
from samebits.tape.ir.nodes import Node
from samebits.tracing.core.state import builder
from samebits.tracing.core.storage import Storage, ViewStep, nodes_along
from samebits.tracing.core.tracer import Tracer

Path = tuple[ViewStep, ...] | None  # None if it is not known where two arrays overlap
Places = dict[tuple[Storage, Path], Any]  # each with a flag: true, or a node of the path that has the array
InView = Callable[[Node], bool]  # whether a node is older than the paths


def is_older(storage: Storage) -> bool:
    """Whether it is, whichever way a run goes, one that is older than the paths."""
    return storage.scope.is_open or (
        storage.is_one_of_links and all(is_older(each.storage) for each in storage.links)
    )


def places_of(array: Tracer, is_in_view: InView) -> Places:
    """Where its elements lie, or may."""
    own = array.path if all(map(is_in_view, nodes_along(array.path))) else None
    places: Places = {(array.storage, own): True}
    for storage, path, flag in array.storage.links:
        is_known = own is not None and path is not None and all(map(is_in_view, nodes_along(path)))
        places[storage, (*(path or ()), *(own or ())) if is_known else None] = flag
    return places


def overlap(part: Sequence[Places | None], whole: Sequence[Places | None]) -> tuple[Path, list[Any]] | None:
    """How two arrays share what the paths have made, if they do. Each has its places on each path.

    Gives the path from the whole to the part, and for each path of the run a function that tells if they do.
    """
    ways, pairs = set[Path](), []
    for own, others in zip(part, whole, strict=True):
        shared = [
            (path, other_path, (flag, other_flag))
            for (storage, path), flag in (own or {}).items()
            for (other, other_path), other_flag in (others or {}).items()
            if storage is other and not is_older(storage)
        ]
        ways.update(_way(path, other_path) for path, other_path, _ in shared)
        pairs.append([flags for *_, flags in shared])
    if not ways:
        return None
    return ways.pop() if len(ways) == 1 else None, [functools.partial(_any_pair, each) for each in pairs]


def _way(path: Path, start: Path) -> Path:
    return (
        path[len(start) :] if path is not None and start is not None and path[: len(start)] == start else None
    )


def _any_pair(pairs: Sequence[tuple[Any, Any]]) -> Node:
    b = builder()
    holds = b.constant(False, BOOL)
    for pair in pairs:
        holds = b.op(
            "or", holds, b.op("and", *(b.constant(True, BOOL) if each is True else each for each in pair))
        )
    return holds
