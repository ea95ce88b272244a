"""Tell a counter, which traced code only adds to, from state that it assigns and also uses."""

from __future__ import annotations

import dis
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any, NamedTuple


class Uses(NamedTuple):
    reads: int
    writes: int


def is_state(old: Any, uses: Uses) -> bool:
    """Whether the value that was replaced may have shaped the trace. Each `n += 1` reads once itself."""
    is_counter = isinstance(old, int) and not isinstance(old, bool)
    return isinstance(old, float) or uses.reads > (uses.writes if is_counter else 0)


def uses_in(codes: Iterable[CodeType], name: str, scope: str) -> Uses:
    """Of a "GLOBAL" or a "DEREF" variable. Python has no hook for these, so count them in the code."""
    kinds = load, store = f"LOAD_{scope}", f"STORE_{scope}"
    reads = writes = 0
    for code in codes:
        found = [
            each.opname for each in instructions_of(code) if each.argval == name and each.opname in kinds
        ]
        reads += found.count(load) if found[:1] == [load] else 0  # else it reads what it stored
        writes += found.count(store)
    return Uses(reads, writes)


def instructions_of(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of the functions within it too."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions_of(constant)
