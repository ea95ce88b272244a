"""The error for what has no derivative."""

from __future__ import annotations

from samebits.errors import CompileError
from samebits.source import Span, caller_span

_FIX = "give it a derivative with sb.custom_vjp, or make its input a constant with sb.stop_gradient"


def no_derivative(what: str, where: Span | None) -> CompileError:
    return CompileError(f"{what} has no derivative", where or caller_span(), _FIX)
