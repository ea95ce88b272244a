"""Take nested tuples, lists, dicts and dataclasses apart into leaves, and put them together again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from samebits.tracing.core.refusals import refusal

MAX_NESTING = 32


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


def parts_of(value: Any) -> tuple[tuple[Any, ...] | None, Iterable[Any]] | None:
    """The keys, if it has any, and the children; None for a leaf."""
    if isinstance(value, tuple | list):
        return None, value
    if isinstance(value, dict):
        return tuple(value), value.values()
    if is_dataclass(value):
        fields = fields_of(value)
        return tuple(fields), fields.values()
    return None


def flatten(
    value: Any, unwrap: Callable[[Any], Any] | None = None, is_leaf: Callable[[Any], bool] | None = None
) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []

    def visit(item: Any, depth: int) -> Structure:
        item = unwrap(item) if unwrap else item
        parts = None if is_leaf and is_leaf(item) else parts_of(item)
        if parts is None:
            leaves.append(item)
            return None
        if depth > MAX_NESTING:
            raise refusal(
                f"values are nested more than {MAX_NESTING} deep", "flatten them, and break any cycle"
            )
        return TreeDef(type(item), parts[0], tuple(visit(child, depth + 1) for child in parts[1]))

    return leaves, visit(value, 0)


def rebuild(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    return assemble(structure.kind, structure.keys, [rebuild(each, leaves) for each in structure.children])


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


def names(structure: Structure, name: str) -> Iterator[str]:
    """How the user would write each leaf."""
    if structure is None:
        yield name
        return
    for key, child in zip(structure.keys or range(len(structure.children)), structure.children, strict=True):
        yield from names(child, f"{name}[{key!r}]")


def aligned(value: Any, structure: Structure, unwrap: Callable[[Any], Any]) -> list[Any] | None:
    """The parts of `value` at a structure's leaves, in any order of keys; None if it is unlike."""
    parts = parts_of(value := unwrap(value))
    if structure is None or parts is None:
        return [value] if structure is None and parts is None else None
    keys, children = parts[0], list(parts[1])
    if len(children) != len(structure.children) or set(keys or ()) != set(structure.keys or ()):
        return None
    if keys and structure.keys:
        children = [children[keys.index(key)] for key in structure.keys]
    found = [aligned(*pair, unwrap) for pair in zip(children, structure.children, strict=True)]
    return None if any(each is None for each in found) else [leaf for each in found for leaf in each or ()]
