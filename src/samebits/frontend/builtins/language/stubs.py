"""What the language's names share: the types in their signatures, and their error outside a kernel."""

from __future__ import annotations

import sys
from typing import Literal, SupportsIndex, TypeVar

from samebits.errors import Error
from samebits.source import Span

T = TypeVar("T")
Index = SupportsIndex | tuple[SupportsIndex, ...]
Combiner = Literal["sum", "prod", "min", "max", "and", "or", "xor"]


def outside_a_kernel() -> Error:
    """The error for a call, from plain Python, of the function that calls this."""
    called, caller = sys._getframe(1), sys._getframe(2)
    return Error(
        f"`sb.{called.f_code.co_name}` has a meaning only inside a kernel",
        Span(caller.f_code.co_filename, caller.f_lineno),
        "call it from a function marked @sb.kernel, and run that with `.launch(...)`",
    )
