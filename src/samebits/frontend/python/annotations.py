"""A function's annotations, whether evaluated at once, quoted, or left for later as in Python 3.14."""

from __future__ import annotations

import sys
from contextlib import suppress
from types import FunctionType
from typing import Any


def annotations_of(function: FunctionType) -> dict[str, Any]:
    """One that cannot be evaluated yet, such as the class that is being defined, stays a string."""
    annotations = _written(function)
    quoted = [name for name, note in annotations.items() if isinstance(note, str)]
    names = _names_around(function) if quoted else {}
    for name in quoted:
        with suppress(Exception):
            annotations[name] = eval(annotations[name], function.__globals__, names)
            if isinstance(annotations[name], str):  # quoted, and postponed as well
                annotations[name] = eval(annotations[name], function.__globals__, names)
    return annotations


def _written(function: FunctionType) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        try:
            return dict(function.__annotations__)
        except Exception:
            import annotationlib

            return annotationlib.get_annotations(function, format=annotationlib.Format.STRING)
    return dict(function.__annotations__)


def _names_around(function: FunctionType) -> dict[str, Any]:
    """What the function or its annotations close over, and the locals where its `def` is still running."""
    names: dict[str, Any] = {}
    for closure in (function, getattr(function, "__annotate__", None)):
        if isinstance(closure, FunctionType):
            for name, cell in zip(closure.__code__.co_freevars, closure.__closure__ or (), strict=True):
                with suppress(ValueError):  # not yet assigned
                    names[name] = cell.cell_contents
    frame: Any = sys._getframe()
    while frame and not any(constant is function.__code__ for constant in frame.f_code.co_consts):
        frame = frame.f_back
    return names | (dict(frame.f_locals) if frame else {})
