"""Test natively that dicts and lists still hold the very same objects, at a few nanoseconds an item."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from samebits.backends.cpu.builtins import built_in


def test_of_contents(root: object, contents: Iterable[tuple[Any, Sequence[Any]]]) -> Callable[[Any], bool]:
    """It is true of `root` while each container has its items, which for a dict are keys and values in turn.

    The caller keeps all those objects alive, so that no other takes the address of one.
    """
    words = array("Q", [id(root)])
    for container, items in contents:
        words.extend((id(container), type(container) is dict, len(items), *map(id, items)))
    words.append(0)
    return built_in(Path(__file__).with_suffix(".ll"), words.tobytes())
