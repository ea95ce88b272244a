"""A recorded graph: operations on parts of numbered buffers. A view is no step, but another part."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from samebits.torch.layouts import Layout, leaves


class Symbolic(NamedTuple):
    """An extent, a stride or a number that follows from a call's sizes, as a SymPy expression."""

    expression: Any


class Part(NamedTuple):
    """A tensor in a buffer. The offset counts its own elements from the buffer's first."""

    buffer: int
    layout: Layout
    offset: Any = 0


class Step(NamedTuple):
    """`results` has a `Part` for each new tensor, or for an in-place step the layouts that it stores.

    A step that is not `fusable` runs alone, as in eager code. Its `op` may be any function of tensors. One
    that `is_padded` runs alone too, on operands that are padded to one of a few lengths.
    """

    op: Any
    args: Sequence[Any]
    keywords: dict[str, Any]
    results: Any
    written: tuple[Part, ...]
    ordinal: int
    fusable: bool
    is_padded: bool = False

    @property
    def operands(self) -> list[Part]:
        return [each for each in leaves((self.args, self.keywords)) if type(each) is Part]

    @property
    def new(self) -> list[Part]:
        return [each for each in leaves(self.results) if type(each) is Part]

    @property
    def is_random(self) -> bool:
        return torch.Tag.nondeterministic_seeded in getattr(self.op, "tags", ())


class Unrecordable(Exception):
    """Steps cannot stand for what the graph does, so it must run an operation at a time."""


def rewritten(value: Any, kind: Any, change: Callable[[Any], Any]) -> Any:
    """With each item of this kind changed, even inside a step, a part or a layout."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, dict):
        return {name: rewritten(each, kind, change) for name, each in value.items()}
    if isinstance(value, list | tuple):
        items = [rewritten(each, kind, change) for each in value]
        return (
            value._make(items)
            if hasattr(value, "_make")
            else items
            if isinstance(value, list)
            else tuple(items)
        )
    return value


def symbolics_in(value: Any) -> list[Symbolic]:
    found: list[Symbolic] = []
    rewritten(value, Symbolic, found.append)
    return list(dict.fromkeys(found))


def needed_for(steps: Sequence[Step], parts: Sequence[Part]) -> list[Step]:
    """Without the steps on which these parts do not depend. What touches the random state stays."""
    live, kept = {part.buffer for part in parts}, []
    for step in reversed(steps):
        has_effect = step.is_random or not isinstance(step.op, torch._ops.OpOverload)
        if has_effect or any(part.buffer in live for part in (*step.new, *step.written)):
            live.update(part.buffer for part in step.operands)
            kept.append(step)
    return kept[::-1]
