"""Kernels and helpers as the user wrote them: their text, parameters and annotations."""

from __future__ import annotations

import ast
import functools
import inspect
import sys
import tokenize
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any, overload

from samebits.errors import CompileError
from samebits.frontend.python.annotations import annotations_of
from samebits.frontend.python.source_text import compiles_to, mangle, text_of
from samebits.locking import cached_property
from samebits.source import Span


class Const:
    """Annotates a parameter whose value is fixed while compiling: each value gets its own code.

    >>> @sb.kernel
    ... def apply(x, f: sb.Const):
    ...     x[sb.global_id()] = f(x[sb.global_id()])
    >>> x = np.array([4.0, 9.0])
    >>> apply.launch(x, np.sqrt, threads=2)
    >>> print(x)
    [2. 3.]
    """

    def __class_getitem__(cls, _: object) -> type[Const]:
        return cls


class Stack:
    """Annotates a library kernel's array of which users' helpers get only rows. Errors speak of the row."""


@dataclass(frozen=True)
class ArrayOf:
    """The annotation `sb.Array[element]`."""

    element: object


class ArrayAnnotation:
    """The base by which the frontend knows `sb.Array`."""

    __slots__ = ()

    def __class_getitem__(cls, element: object) -> ArrayOf:
        return ArrayOf(element)


class KernelSource:
    """A kernel's or helper's function, with its text as it was when it was decorated."""

    def __init__(self, function: Callable[..., Any]) -> None:
        plain = function.__func__ if isinstance(function, MethodType) else function
        if not isinstance(plain, FunctionType):
            raise CompileError(
                f"a kernel or helper must be a Python function, not a `{type(function).__name__}`",
                fix="put @sb.kernel or @sb.func directly above a `def`",
            )
        code = self._code = plain.__code__
        self._newer: KernelSource | None = None
        self.function = function
        self.plain = plain  # without the instance, if `function` is a bound method
        self.name: str = plain.__name__
        file, self._lines = text_of(plain.__code__, plain.__globals__)
        self.span = Span(file, self._def_line())
        if code.co_name == "<lambda>":
            raise CompileError("a kernel or helper cannot be a lambda", self.span, "write it with `def`")
        if len(self._lines) < code.co_firstlineno:
            raise CompileError(
                f"the source of `{self.name}` is not available, and samebits compiles from source",
                self.span,
                "define it in a file or a notebook cell, not in `exec`, `%%timeit` or the plain prompt",
            )
        self._extents: dict[ast.AST, tuple[int, int]] = {}
        self._annotations = annotations_of(plain)
        self.const_parameters = {name for name, note in self._annotations.items() if _means_const(note)}
        self._annotations |= dict.fromkeys(self.const_parameters, Const)

    def current(self) -> KernelSource:
        """This, or the source of the code that the function has since been given, as reloading tools do."""
        if self.plain.__code__ is self._code:
            return self
        if not self._newer or self.plain.__code__ is not self._newer._code:
            self._newer = KernelSource(self.function)
        return self._newer

    @property
    def annotations(self) -> dict[str, Any]:
        """Those that named something undefined when the function was decorated are tried again."""
        if pending := [name for name, note in self._annotations.items() if isinstance(note, str)]:
            now = annotations_of(self.plain)
            self._annotations |= {name: now[name] for name in pending if name in now}
        return self._annotations

    def _def_line(self) -> int:
        first = self._code.co_firstlineno  # that of the first decorator
        numbers = range(first, len(self._lines) + 1)
        return next((n for n in numbers if self._lines[n - 1].lstrip().startswith("def ")), first)

    @cached_property
    def signature(self) -> inspect.Signature:
        """The parameters that a call fills, so without a bound method's first."""
        return signature_of(self.function)

    @cached_property
    def tree(self) -> ast.FunctionDef:
        code = self._code
        try:
            tree = _parse(self._lines, code.co_firstlineno)
        except (SyntaxError, tokenize.TokenError, IndexError):
            tree = None
        except (RecursionError, MemoryError):
            why = f"`{self.name}` is nested too deeply for Python's parser"
            raise CompileError(why, self.span, "split long expressions over several statements") from None
        if isinstance(tree, ast.AsyncFunctionDef):
            raise CompileError("a kernel or helper cannot be `async`", self.span_of(tree), "remove `async`")
        if isinstance(tree, ast.FunctionDef) and tree.name == code.co_name:
            mangle(tree, code)
            if compiles_to(tree, code, self.plain.__globals__):
                return tree
        why = f"the file no longer holds `{self.name}` as Python read it"
        raise CompileError(why, self.span, "import the file again, or restart Python")

    def pickled(self, wrapper: object, *options: object) -> str | tuple[Any, ...]:
        """A kernel or helper pickles by its name if that leads to it, and else by its function."""
        name = self.plain.__qualname__
        module = sys.modules.get(self.plain.__module__)
        found = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
        return name if found is wrapper else (type(wrapper), (self.function, *options))

    def span_of(self, node: ast.expr | ast.stmt | ast.arg, caller: Span | None = None) -> Span:
        """The part of its first line that a node covers."""
        if node not in self._extents:
            self._extents[node] = self._extent_of(node)
        return Span(self.span.file, node.lineno, *self._extents[node], caller)

    def _extent_of(self, node: ast.expr | ast.stmt | ast.arg) -> tuple[int, int]:
        text = self._lines[node.lineno - 1].rstrip()
        start, end = node.col_offset, node.end_col_offset if node.end_lineno == node.lineno else None
        if not text.isascii():  # the parser counts UTF-8 bytes
            start, end = (len(text.encode()[:column].decode(errors="ignore")) for column in (start, end))
        return start, end or len(text)


def _parse(lines: list[str], first: int) -> ast.stmt:
    """The statement that starts on line `first`, with the file's own line and column numbers."""
    text = "".join(inspect.getblock(lines[first - 1 :]))
    indented = text[0] in " \t"
    with warnings.catch_warnings(action="ignore"):  # Python gave them when it read the file
        statement = ast.parse("\n" * (first - 1 - indented) + "if 1:\n" * indented + text).body[0]
    return statement.body[0] if isinstance(statement, ast.If) else statement


def _means_const(note: object) -> bool:
    return note is Const or (isinstance(note, str) and note.partition("[")[0].rpartition(".")[2] == "Const")


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """The parameters that its code has, without defaults. It evaluates no annotation."""
    plain: Any = function.__func__ if isinstance(function, MethodType) else function
    bare = FunctionType(plain.__code__, {}, closure=plain.__closure__)
    return inspect.signature(MethodType(bare, bare) if isinstance(function, MethodType) else bare)


def default_of(function: FunctionType, name: str) -> object:
    """The default that a parameter has now, or `inspect.Parameter.empty`."""
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    defaults = dict(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
    return (defaults | (function.__kwdefaults__ or {})).get(name, inspect.Parameter.empty)


class Func:
    """A helper. Kernels inline it; called from plain Python, it is plain Python."""

    def __init__(self, function: Callable[..., Any]) -> None:
        source = KernelSource(function)
        functools.update_wrapper(self, function)
        self._source = source  # last, since a wrapper of another helper brings that one's

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._source.function(*args, **keywords)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self._source.pickled(self)

    def __repr__(self) -> str:
        return f"<sb.func {self._source.name}>"


@overload
def func(function: Callable[..., Any], /) -> Func: ...
@overload
def func() -> Callable[[Callable[..., Any]], Func]: ...
def func(function: Callable[..., Any] | None = None, /) -> Any:
    """Mark a helper: it may do all that a kernel may, and return a scalar or a tuple.

    >>> @sb.func
    ... def ordered(a, b):
    ...     return min(a, b), max(a, b)
    >>> @sb.kernel
    ... def sort_pair(x):
    ...     x[0], x[1] = ordered(x[0], x[1])
    >>> x = np.array([9, 2])
    >>> sort_pair.launch(x, threads=1)
    >>> print(x)
    [2 9]
    """
    if function is None:
        return func
    return function if isinstance(function, Func) else Func(function)
