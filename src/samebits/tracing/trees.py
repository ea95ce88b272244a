"""Take nested tuples, lists, dicts and dataclasses apart into leaves, and put them together again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from samebits.tracing.refusals import refusal

MAX_NESTING = 32


class Branch(NamedTuple):
    kind: type
    keys: tuple[Any, ...] | None
    children: tuple[Branch | None, ...]


Structure = Branch | None  # None for a leaf


def is_dataclass(value: object) -> bool:
    return hasattr(type(value), "__dataclass_fields__")


def parts_of(value: Any) -> tuple[tuple[Any, ...] | None, Iterable[Any]] | None:
    """The keys, if it has any, and the children; None for a leaf."""
    if isinstance(value, tuple | list):
        return None, value
    if isinstance(value, dict):
        return tuple(value), value.values()
    if is_dataclass(value):
        names = tuple(vars(value) if hasattr(value, "__dict__") else value.__dataclass_fields__)
        return names, [getattr(value, name) for name in names]
    return None


def flatten(value: Any, unwrap: Callable[[Any], Any] | None = None) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []

    def visit(item: Any, depth: int) -> Structure:
        item = unwrap(item) if unwrap else item
        parts = parts_of(item)
        if parts is None:
            leaves.append(item)
            return None
        if depth > MAX_NESTING:
            raise refusal(
                f"values are nested more than {MAX_NESTING} deep", "flatten them, and break any cycle"
            )
        return Branch(type(item), parts[0], tuple(visit(child, depth + 1) for child in parts[1]))

    return leaves, visit(value, 0)


def rebuild(structure: Structure, leaves: Iterator[Any], wrap: Callable[[Any], Any] | None = None) -> Any:
    """`wrap` sees each container that is made."""
    if structure is None:
        return next(leaves)
    made = assemble(
        structure.kind, structure.keys, [rebuild(each, leaves, wrap) for each in structure.children]
    )
    return wrap(made) if wrap else made


def assemble(kind: Any, keys: tuple[Any, ...] | None, children: list[Any]) -> Any:
    if keys is None:
        return kind._make(children) if hasattr(kind, "_make") else kind(children)
    if issubclass(kind, dict):
        made = kind.__new__(kind)
    else:
        made = object.__new__(kind)
    refill(made, keys, children)
    return made


def refill(container: Any, keys: tuple[Any, ...] | None, children: list[Any]) -> None:
    if keys is None:
        container[:] = children
    elif isinstance(container, dict):
        container.clear()
        container.update(zip(keys, children, strict=True))
    else:
        for name, child in zip(keys, children, strict=True):
            object.__setattr__(container, name, child)


def containers(value: Any) -> list[Any]:
    """In the order in which `rebuild` makes them."""
    parts = parts_of(value)
    return [] if parts is None else [*(each for child in parts[1] for each in containers(child)), value]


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
