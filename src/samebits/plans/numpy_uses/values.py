"""What an expression of the block may be: a real object, one of the stand-ins here, or one of several."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from samebits.runtime.kernel import Kernel
from samebits.source import Span

UNKNOWN: Any = object()
OURS: Any = object()  # what samebits returns, whose operations are recorded
ORIGINAL: Any = object()  # what an attribute or an item held before the block

PLAIN = (bool, int, float, complex, str, type(None), type(...))


class Computed:
    """Some number or NumPy array that the block makes, and the kernels' parameters that it was given to."""

    def __init__(self) -> None:
        self.parameters: set[tuple[Kernel, str]] = set()


class Instance:
    """An object of one of the user's classes that the block makes."""

    def __init__(self, kind: type) -> None:
        self.kind = kind


class OneOf:
    def __init__(self, options: list[Any]) -> None:
        self.options = options


class Method:
    """A function with its first argument, or the name of a method of a `Computed`."""

    def __init__(self, function: Any, owner: Any) -> None:
        self.function, self.owner = function, owner


class Closure:
    """A function's definition, and the names that it sees."""

    def __init__(self, node: ast.FunctionDef | ast.Lambda, file: str, names: ChainMap[str, Any]) -> None:
        self.node, self.file, self.names = node, file, names
        self.defaults: dict[str, Any] = {}


class Use(NamedTuple):
    array: np.ndarray | frozenset[tuple[Kernel, str]]  # or the parameters that it has been given to
    span: Span
    has_source: bool = True


def options(value: Any) -> list[Any]:
    return value.options if type(value) is OneOf else [value]


def one_of(values: Iterable[Any]) -> Any:
    distinct = list({id(each): each for value in values for each in options(value)}.values())
    return OneOf(distinct) if len(distinct) > 1 else distinct[0] if distinct else UNKNOWN


def for_each(function: Callable[[Any], Any], value: Any) -> Any:
    return one_of([function(each) for each in options(value)])


def truth(value: Any) -> bool | None:
    """None if only a run could tell."""
    answers = {bool(each) if type(each) in PLAIN else None for each in options(value)}
    return answers.pop() if len(answers) == 1 else None


def leaves(value: Any, depth: int = 4) -> list[Any]:
    """All that it may be or hold."""
    if type(value) in (tuple, list, OneOf) and depth:
        parts = value.options if type(value) is OneOf else value
        return [leaf for part in parts for leaf in leaves(part, depth - 1)]
    return [value]
