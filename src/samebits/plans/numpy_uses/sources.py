"""The statements of a block or a function, and what must be assumed of code that has no source."""

from __future__ import annotations

import ast
import dis
import inspect
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FrameType, FunctionType
from typing import Any

import numpy as np

from samebits.frontend.python.source_text import text_of
from samebits.introspection import trees
from samebits.introspection.origins import is_ours
from samebits.plans.numpy_uses.values import Use
from samebits.source import Span

_WORK = frozenset("STORE_SUBSCR STORE_SLICE BINARY_OP BINARY_SUBSCR COMPARE_OP".split())
_NO_WORK = frozenset("shape size ndim dtype".split())


def frames_of_the_block(frame: FrameType) -> Iterator[FrameType]:
    """A context manager of the user's may enter the recording for its caller."""
    yield frame
    while frame.f_back and (
        frame.f_code.co_flags & inspect.CO_GENERATOR or frame.f_code.co_name == "__enter__"
    ):
        frame = frame.f_back
        if frame.f_globals.get("__name__") != "contextlib":
            yield frame


def locals_of(frame: FrameType) -> dict[str, Any]:
    names = dict(snapshot := frame.f_locals)
    if frame.f_code.co_flags & inspect.CO_OPTIMIZED and type(snapshot) is dict:
        snapshot.clear()  # before Python 3.13 the frame keeps this copy, and so keeps deleted arrays alive
    return names


def closure_of(function: FunctionType) -> dict[str, Any]:
    names = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is not set yet
            names[name] = cell.cell_contents
    return names


def block_of(frame: FrameType) -> list[ast.stmt] | None:
    """What is left of the innermost `with` around the frame's line, which may be that of an `ExitStack`."""
    nodes, line = _nodes_of(frame.f_code, frame.f_globals), frame.f_lineno
    around = [
        each for each in nodes if isinstance(each, ast.With) and each.lineno <= line <= (each.end_lineno or 0)
    ]
    if not around:
        return [] if nodes else None
    return [each for each in around[-1].body if (each.end_lineno or 0) >= line]


def definition_of(function: FunctionType) -> ast.FunctionDef | ast.Lambda | None:
    code = function.__code__
    found = [
        each
        for each in _nodes_of(code, function.__globals__)
        if not isinstance(each, ast.With)
        and getattr(each, "name", "<lambda>") == code.co_name
        and min(part.lineno for part in (each, *getattr(each, "decorator_list", ()))) == code.co_firstlineno
    ]
    return found[0] if len(found) == 1 else None


def _nodes_of(code: CodeType, namespace: dict[str, Any]) -> list[ast.With | ast.FunctionDef | ast.Lambda]:
    return _parsed("".join(text_of(code, namespace)[1]))


@lru_cache(maxsize=8)
def _parsed(text: str) -> list[ast.With | ast.FunctionDef | ast.Lambda]:
    """The outer ones come first."""
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return [
            each
            for each in ast.walk(ast.parse(text))
            if isinstance(each, ast.With | ast.FunctionDef | ast.Lambda)
        ]
    return []


def possible_uses(
    code: CodeType, names: Mapping[str, Any], entered_at: int | None = None, given: Iterable[Any] = ()
) -> list[Use]:
    """If the code does anything that NumPy could answer, that may be to any array that its names lead to."""
    instructions = list(_instructions(code, entered_at))
    mentioned = {each.argval for each in instructions if isinstance(each.argval, str)}

    def held(value: Any) -> Iterable[Any]:
        if isinstance(value, tuple | list | dict):
            return value.values() if isinstance(value, dict) else value
        return [inspect.getattr_static(value, name, None) for name in mentioned]

    reached = trees.reachable([*given, *(names[name] for name in mentioned if name in names)], held)
    works = (
        any(each.opname in _WORK for each in instructions)
        or any(hasattr(np.ndarray, name) for name in mentioned - _NO_WORK)
        or any(each is np or (type(each) is FunctionType and not is_ours(each)) for each in reached)
    )
    span = Span(
        code.co_filename, next((each.positions.lineno or 0 for each in instructions if each.positions), 0)
    )
    return [Use(each, span, has_source=False) for each in reached if works and isinstance(each, np.ndarray)]


def _instructions(code: CodeType, entered_at: int | None) -> Iterator[dis.Instruction]:
    """All, or those of the `with` that is being entered, which share a handler of exceptions."""
    start, end = 0, len(code.co_code)
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    if entered_at is not None and (
        first := next((each for each in entries if each.start > entered_at), None)
    ):
        start, end = first.start, max(each.end for each in entries if each.target == first.target)
    for each in dis.get_instructions(code):
        if start <= each.offset < end:
            yield from _instructions(each.argval, None) if isinstance(each.argval, CodeType) else [each]
