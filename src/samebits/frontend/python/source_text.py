"""Find the text that a function was compiled from, and check that it still is that text."""

from __future__ import annotations

import ast
import copy
import dis
import linecache
import os
import sys
import warnings
import zlib
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

from samebits.source import is_built_in_file

# How these are laid out depends on the rest of the module, or they say nothing.
_LAYOUT = frozenset(("PUSH_NULL", "EXTENDED_ARG", "NOP", "RESUME", "COPY_FREE_VARS"))


def text_of(code: CodeType, namespace: dict[str, Any]) -> tuple[str, list[str]]:
    """The name under which `linecache` has it, and its lines; none if it is lost."""
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, namespace)
    if len(lines) < code.co_firstlineno:
        for text in _unfiled_texts(code.co_filename):
            with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
                if _holds(compile(text, code.co_filename, "exec", dont_inherit=True), code):
                    return _filed(code.co_filename, text)
    return code.co_filename, lines


def _unfiled_texts(file: str) -> Iterator[str]:
    if file == "<string>":  # python -c
        yield from sys.orig_argv[1:]
    elif file == "<timed exec>":  # a cell under %%time, which IPython is still running
        frame = sys._getframe()
        while frame := frame.f_back:  # type: ignore[assignment]
            if frame.f_code.co_name == "time" and isinstance(text := frame.f_locals.get("expr"), str):
                yield text


def _holds(outer: CodeType, code: CodeType) -> bool:
    return outer == code or any(_holds(part, code) for part in outer.co_consts if isinstance(part, CodeType))


def _filed(file: str, text: str) -> tuple[str, list[str]]:
    name = f"{file[:-1]} {zlib.crc32(text.encode(errors='replace')):08x}>"
    lines = [f"{line}\n" for line in text.split("\n")]
    linecache.cache[name] = len(text), None, lines, name
    return name, lines


def mangle(tree: ast.FunctionDef, code: CodeType) -> None:
    """Spell each private name, such as `__rate`, as Python does inside a class."""
    *outer, _ = code.co_qualname.split(".")
    classes = [
        name for name, after in zip(outer, [*outer[1:], ""], strict=False) if "<locals>" not in (name, after)
    ]
    if not (owner := classes and classes[-1].lstrip("_")):
        return
    for node in ast.walk(tree):
        if field := {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg"}.get(type(node)):
            name = getattr(node, field)
            if name.startswith("__") and not name.endswith("__"):
                setattr(node, field, f"_{owner}{name}")


def compiles_to(tree: ast.FunctionDef, code: CodeType, namespace: dict[str, Any]) -> bool:
    """False if the file was edited between Python's reading of it and ours."""
    if is_built_in_file(code.co_filename) or not os.path.isfile(code.co_filename):
        return True
    try:
        with warnings.catch_warnings(action="ignore"):
            fresh = list(_instructions(_compiled(tree, code)))
    except SyntaxError:
        return False
    except RecursionError:  # Python compiles a tree less deeply than a text
        return True
    running = list(_instructions(code))
    if type(namespace.get("__loader__")) in (SourceFileLoader, type(None)):
        return fresh == running
    # An import hook may have added code, and pytest's replaces each `assert`.
    asserts = (node for node in ast.walk(tree) if isinstance(node, ast.Assert))
    skipped = {line for node in asserts for line in range(node.lineno, (node.end_lineno or 0) + 1)}
    wanted = {(line, operand) for line, _, operand in fresh if operand and line not in skipped}
    return wanted <= {(line, operand) for line, _, operand in running}


def _compiled(tree: ast.FunctionDef, like: CodeType) -> CodeType:
    module = ast.parse(f"def outer({', '.join(like.co_freevars)}): pass")
    outer, inner = module.body[0], copy.copy(tree)
    assert isinstance(outer, ast.FunctionDef)
    outer.body, inner.name = [inner], "<checked>"  # or its own name would be a variable of `outer`
    pending = [compile(module, like.co_filename, "exec", dont_inherit=True)]
    while pending[-1].co_name != inner.name:
        pending += (part for part in pending.pop().co_consts if isinstance(part, CodeType))
    return pending[-1]


def _instructions(code: CodeType) -> Iterator[tuple[int | None, str, str]]:
    """The line, operation and operand of each. A jump names the line of its target."""
    lines = {each.offset: each.positions and each.positions.lineno for each in dis.get_instructions(code)}
    for each in dis.get_instructions(code):
        line, name, operand = lines[each.offset], each.opname.replace("METHOD", "ATTR"), each.argval
        if isinstance(operand, CodeType):
            yield from _instructions(operand)
        elif each.opcode in dis.hasjrel:
            yield line, f"{name} {lines[operand]}", ""
        elif each.opcode in dis.hasconst or name == "LOAD_SMALL_INT":
            yield line, name, _spelt(operand)
        elif isinstance(operand, str | tuple):  # some name two variables
            yield from (
                (line, name, str(part)) for part in ([operand] if isinstance(operand, str) else operand)
            )
        elif name not in _LAYOUT:
            yield line, f"{name} {operand}", each.argrepr if name == "BINARY_OP" else ""


def _spelt(constant: object) -> str:
    if isinstance(constant, frozenset):
        return str(sorted(map(_spelt, constant)))
    return "" if constant is None else hex(constant) if type(constant) is int else repr(constant)
