"""Numbers and arrays in tuples, lists, dicts and dataclasses, and derivatives that are nested alike."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from samebits.introspection import trees
from samebits.tape.derivatives.activity import is_inexact
from samebits.tape.derivatives.sums import zeros_like
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import Derivatives, Form
from samebits.tape.ir.symbolic import may_be_equal
from samebits.tracing.core.refusals import refusal
from samebits.tracing.core.state import builder, current
from samebits.tracing.core.tracer import PYTHON_TYPES, ArrayLike, Tracer, ValueKind, lift, node_as
from samebits.tracing.python.models.calls import containers_in, opened
from samebits.tracing.python.state.values import is_choice, is_optional, type_of

_WITHOUT_NUMBERS = type(None), str, bytes, Enum, type, np.dtype, np.ufunc


def is_number(leaf: Any) -> bool:
    """Or an array of them."""
    return isinstance(leaf, ArrayLike | np.ndarray | np.number | np.bool_) or type(leaf) in PYTHON_TYPES


def require_transparent(leaves: Iterable[Any], subject: str) -> None:
    """A number inside any other object would be passed over, and keep the derivative that it has."""
    for leaf in leaves:
        if is_optional(leaf):
            raise refusal(f"{subject} is None on some paths", "give a number on every path")
        if not (is_number(leaf) or is_choice(leaf) or isinstance(leaf, _WITHOUT_NUMBERS)):
            why = f"{subject} holds a `{type_of(leaf).__name__}`, in which derivatives cannot be followed"
            raise refusal(why, "hold the floats in tuples, lists, dicts or dataclasses")


class _Place(NamedTuple):
    kind: ValueKind
    form: Form


class Nesting:
    """A value without its numbers. `nested` makes one."""

    def __init__(self, structure: trees.Structure, leaves: Sequence[Any]) -> None:
        self._structure, self._leaves = structure, leaves
        self._places = [leaf for leaf in leaves if type(leaf) is _Place]

    def require_transparent(self, subject: str) -> None:
        require_transparent((leaf for leaf in self._leaves if type(leaf) is not _Place), subject)

    def holding(self, values: Iterable[Any]) -> Any:
        given = iter(values)
        leaves = (next(given) if type(leaf) is _Place else leaf for leaf in self._leaves)
        return adopted(trees.rebuild(self._structure, leaves))

    def like(self, given: Derivatives) -> Any:
        """With these nodes, and zeros for None."""
        return self.holding(
            Tracer(node or builder().constant(0, *form), kind)
            for node, (kind, form) in zip(given, self._places, strict=True)
        )

    def matched(self, value: Any, subject: str) -> Derivatives:
        """The tangents or cotangents that a user gives for the numbers. None stands for any part's zeros."""
        pairs = zip(self.given(value, subject), self._places, strict=True)
        return [node and builder().broadcast(node, place.form.shape) for node, place in pairs]

    def given(self, value: Any, subject: str) -> Derivatives:
        """As `matched`, but a length that only a run knows is not compared."""
        containers_in(value)
        given = zip(_aligned(value, self._structure, subject), self._leaves, strict=True)
        return [_derivative(each, leaf.form, subject) for each, leaf in given if type(leaf) is _Place]


def nested(value: Any) -> tuple[list[Tracer], Nesting]:
    leaves, structure = trees.flatten(value, opened)
    tracers = {at: lift(leaf) for at, leaf in enumerate(leaves) if is_number(leaf)}
    places = {at: _Place(each.kind, each.node.form) for at, each in tracers.items()}
    return list(tracers.values()), Nesting(structure, [places.get(*each) for each in enumerate(leaves)])


def adopted(value: Any) -> Any:
    """Its containers have just been made, and traced code may change them."""
    for container in containers_in(value):
        current().heap.born(container)
    return value


def dense(derivatives: Derivatives, models: Sequence[Node]) -> list[Node]:
    return [each or zeros_like(builder(), model) for each, model in zip(derivatives, models, strict=True)]


def _aligned(value: Any, structure: trees.Structure, subject: str) -> list[Any]:
    parts = trees.children_of(opened(value))
    if structure is None and parts is None:
        return [value]
    keys = structure and (structure.keys or range(len(structure.children)))
    if structure and keys is not None and (value is None or (parts is not None and set(parts) == set(keys))):
        pairs = zip(keys, structure.children, strict=True)
        return [leaf for key, child in pairs for leaf in _aligned(parts and parts[key], child, subject)]
    why = f"the {subject}s are not nested as their values are"
    raise refusal(why, "give one for each value, in tuples and dicts of the same lengths and keys")


def _derivative(value: Any, form: Form, subject: str) -> Node | None:
    if value is None or not is_inexact(form.type):
        return None
    if not is_number(value):
        raise refusal(f"a {subject} is a `{type(value).__name__}`", "give a number or an array")
    given = lift(value)
    fits = given.ndim == len(form.shape) and all(map(may_be_equal, given.shape, form.shape))
    if not fits or (given.type.is_complex and not form.type.is_complex):
        own = f"{form.type.dtype} of shape {form.shape}"
        why = f"a {subject} is {given.dtype} of shape {given.shape}, but its value is {own}"
        raise refusal(why, "give each the shape and the dtype of its value")
    return node_as(given, form.type)
