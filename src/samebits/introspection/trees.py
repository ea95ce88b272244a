"""Walk nested values, take them apart into leaves, and put them together again.

Callers differ in what counts as a container. Each says so with a `Children` function: a kernel opens only
tuples, an ODE's state only dicts, and the verifier any object. The default opens tuples, lists, dicts and
dataclasses.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from samebits.errors import CompileError
from samebits.source import caller_span

MAX_NESTING = 32

Path = tuple[Any, ...]  # the keys that lead from a root to one of its parts
Children = Callable[[Any], Mapping[Any, Any] | None]  # what a value holds, by key; None for a leaf


class Attribute(str):
    """A key that is written `.name`, and not `["name"]`."""


class TreeDef(NamedTuple):
    kind: type
    keys: tuple[Any, ...] | None
    children: tuple[TreeDef | None, ...]


Structure = TreeDef | None  # None for a leaf


def is_dataclass(value: object) -> bool:
    return hasattr(type(value), "__dataclass_fields__")


def fields_of(value: Any) -> dict[str, Any]:
    """Those of a dataclass."""
    if hasattr(value, "__dict__"):
        return dict(vars(value))
    return {name: object.__getattribute__(value, name) for name in value.__dataclass_fields__}


def attributes_of(value: Any) -> dict[str, Any]:
    """A dataclass's fields in their order, then what else the instance holds. An unset field is left out."""
    names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
    return {name: getattr(value, name) for name in (*names, *getattr(value, "__dict__", ()))}


def children_of(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return value
    return fields_of(value) if is_dataclass(value) else None


def item_keys(kind: type, count: int) -> Sequence[int | Attribute]:
    """Those of a sequence: its positions, or a named tuple's fields."""
    fields = getattr(kind, "_fields", None) if issubclass(kind, tuple) else None
    return list(map(Attribute, fields)) if fields else range(count)


def tuple_items(value: Any) -> Mapping[Any, Any] | None:
    """The children of a kernel's argument."""
    if not isinstance(value, tuple):
        return None
    items = stored(value)
    return dict(zip(item_keys(type(value), len(items)), items, strict=True))


def spelled(root: str, path: Path) -> str:
    """How the user would write a part, such as `state["u"].x`."""
    return root + "".join(f".{key}" if type(key) is Attribute else f"[{key!r}]" for key in path)


def walk(
    value: Any, children: Children = children_of, depth: int = sys.maxsize, path: Path = ()
) -> Iterator[tuple[Path, Any, bool]]:
    """Each part before its children, with whether it is a leaf. Nothing below `depth` is opened."""
    parts = children(value) if len(path) < depth else None
    yield path, value, parts is None
    for key, part in parts.items() if parts else ():
        yield from walk(part, children, depth, (*path, key))


def leaves(value: Any, children: Children = children_of, depth: int = sys.maxsize) -> dict[Path, Any]:
    return {path: part for path, part, is_leaf in walk(value, children, depth) if is_leaf}


def reachable(value: Any, held: Callable[[Any], Iterable[Any]]) -> list[Any]:
    """The value and all that it leads to, each once, where parts may be shared or lead back to it."""
    found = {id(value): value}
    waiting = [value]
    for each in waiting:
        for part in held(each):
            if id(part) not in found:
                found[id(part)] = part
                waiting.append(part)
    return waiting


def flatten(
    value: Any, unwrap: Callable[[Any], Any] | None = None, children: Children = children_of
) -> tuple[list[Any], Structure]:
    """`unwrap` is applied to each part first."""
    found: list[Any] = []

    def visit(item: Any, depth: int) -> Structure:
        item = unwrap(item) if unwrap else item
        parts = children(item)
        if parts is None:
            found.append(item)
            return None
        if depth > MAX_NESTING:
            why = f"values are nested more than {MAX_NESTING} deep"
            raise CompileError(why, caller_span(), "flatten them, and break any cycle")
        keys = None if isinstance(item, tuple | list) else tuple(parts)
        return TreeDef(type(item), keys, tuple(visit(child, depth + 1) for child in parts.values()))

    return found, visit(value, 0)


def rebuild(structure: Structure, parts: Iterator[Any]) -> Any:
    if structure is None:
        return next(parts)
    return assemble(structure.kind, structure.keys, [rebuild(each, parts) for each in structure.children])


def assemble(kind: Any, keys: tuple[Any, ...] | None, children: list[Any]) -> Any:
    """No constructor of the user's runs."""
    if issubclass(kind, tuple):
        return tuple.__new__(kind, children)
    if keys is None:
        list.extend(made := list.__new__(kind), children)
    elif issubclass(kind, dict):
        (made := dict.__new__(kind)).update(zip(keys, children, strict=True))
    else:
        made = object.__new__(kind)
        for name, child in zip(keys, children, strict=True):
            object.__setattr__(made, name, child)
    return made


def names(structure: Structure, root: str) -> list[str]:
    """How the user would write each leaf."""
    return [spelled(root, path) for path in leaves(structure, _branches)]


def _branches(structure: Structure) -> Mapping[Any, Structure] | None:
    if structure is None:
        return None
    return dict(zip(structure.keys or range(len(structure.children)), structure.children, strict=True))


def aligned(value: Any, structure: Structure, unwrap: Callable[[Any], Any]) -> list[Any] | None:
    """The parts of `value` at a structure's leaves, in any order of keys; None if it is unlike."""
    parts, branches = children_of(value := unwrap(value)), _branches(structure) or {}
    if structure is None or parts is None:
        return [value] if structure is None and parts is None else None
    is_keyed_alike = not parts or (structure.keys is None) == isinstance(value, tuple | list)
    if not is_keyed_alike or parts.keys() != branches.keys():
        return None
    found = [aligned(parts[key], branch, unwrap) for key, branch in branches.items()]
    return None if any(each is None for each in found) else [leaf for each in found for leaf in each or ()]


def stored(sequence: tuple[Any, ...] | list[Any]) -> tuple[Any, ...]:
    """Its items, whatever a subclass's `__iter__` gives."""
    if type(sequence) is tuple:
        return sequence
    return tuple(list.__iter__(sequence) if isinstance(sequence, list) else tuple.__iter__(sequence))
