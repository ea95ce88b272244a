"""The state of a loop: what its body takes and returns, and the outer arrays that the body writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from samebits.introspection import trees
from samebits.ir.types import Type
from samebits.tape.ir import symbolic
from samebits.tape.ir.nodes import Node, Shape, Tape
from samebits.tracing.core.refusals import refusal
from samebits.tracing.core.state import TraceScope, builder, element_type
from samebits.tracing.core.storage import Storage
from samebits.tracing.core.tracer import ARRAY, SCALAR, WEAK, Tracer, ValueKind, lift, unknown
from samebits.tracing.python.models.calls import opened
from samebits.tracing.rules.elementwise import result_type

_KEEP_FIXED = "use Python's own `if` or loop, or keep the length fixed and mask the rest with np.where"


class AbstractValue(NamedTuple):
    type: Type
    shape: Shape
    kind: ValueKind


def common_form(a: Tracer, b: Tracer, subject: str) -> AbstractValue:
    """A Python number takes the other's type, and a scalar the other's shape. All else must agree."""
    type_ = element_type(result_type(a, b))
    shape = a.shape or b.shape
    if any(
        (each.kind is not WEAK and each.type is not type_) or each.shape not in (shape, ()) for each in (a, b)
    ):
        why = f"{subject} {a.dtype} of shape {a.shape} and {b.dtype} of shape {b.shape}"
        for length in symbolic.nodes_in(set(a.shape) ^ set(b.shape)):
            raise unknown(length, (why, _KEEP_FIXED))
        raise refusal(why, "give both the same dtype and shape, with `.astype` or np.broadcast_to")
    kinds = {a.kind, b.kind}
    return AbstractValue(type_, shape, next(kind for kind in (ARRAY, SCALAR, WEAK) if kind in kinds))


def require_fixed(body: Tape, subject: str) -> None:
    """Its outputs' lengths must be known before it runs."""
    for length in symbolic.nodes_in(extent for output in body.outputs for extent in output.shape):
        if length in body.nodes or length in body.inputs:
            raise unknown(length, (f"{subject} gives an array whose length depends on its data", _KEEP_FIXED))


def node_in(node: Node, form: AbstractValue) -> Node:
    return builder().broadcast(builder().cast(node, form.type), form.shape)


def leaves_of(value: Any, structure: trees.Structure, subject: str) -> list[Any]:
    leaves = trees.aligned(value, structure, opened)
    if leaves is None:
        raise refusal(f"{subject} are nested differently", "use the same tuples and dicts in both")
    return leaves


def unchanged_outside(scope: TraceScope) -> None:
    if scope.before:
        raise refusal("the function of sb.vmap writes to an array that all lanes share", "return the values")


class Carried:
    """A leaf that the body updates in place and returns is the outer array itself, as in a Python loop."""

    def __init__(self, state: Any, name: str) -> None:
        leaves, self._structure = trees.flatten(state, opened)
        self._name, self._count = name, len(leaves)
        self._first = {at: lift(leaf) for at, leaf in enumerate(leaves) if leaf is not None}
        self._forms = {
            at: AbstractValue(each.type, each.shape, each.kind) for at, each in self._first.items()
        }
        self._outer: list[Storage] = []
        self._inner: dict[int, Tracer] = {}
        self._in_place: list[int] = []

    def _nested(self, own: dict[int, Tracer]) -> Any:
        return trees.rebuild(self._structure, (own.get(at, self._first.get(at)) for at in range(self._count)))

    def enter(self) -> Any:
        """Make the body's inputs, and give its state."""
        b = builder()
        self._inner = {at: Tracer(b.input(*form[:2]), form.kind) for at, form in self._forms.items()}
        for storage in self._outer:
            storage.replace(b.input(storage.node.type, storage.node.shape))
        return self._nested(self._inner)

    def leave(self, returned: Any, scope: TraceScope) -> list[Node] | None:
        """The body's outputs; None if it must be traced again."""
        leaves = leaves_of(returned, self._structure, f"the state of {self._name} and the result of its body")
        if any((leaf is None) == (at in self._first) for at, leaf in enumerate(leaves)):
            raise refusal(
                f"the body of {self._name} returns None for a value, or the reverse", "return the next state"
            )
        given = {at: lift(leaves[at]) for at in self._first}
        self._in_place = [
            at
            for at, inner in self._inner.items()
            if inner.storage.was_written and given[at] is inner and self._first[at].is_writable
        ]
        outputs = {at: each.node for at, each in given.items()}
        shared = self._seen_otherwise([*outputs.values(), *(storage.node for storage in scope.before)])
        subject = f"the state of {self._name} changes from one step to the next: it is"
        forms = {
            at: common_form(inner, given[at], subject)
            for at, inner in self._inner.items()
            if at not in shared
        }
        outer = list(
            dict.fromkeys([*self._outer, *scope.before, *(self._first[at].storage for at in shared)])
        )
        is_settled = outer == self._outer and [form[:2] for form in forms.values()] == [
            form[:2] for form in self._forms.values()
        ]
        self._forms, self._outer = forms, outer
        if any(given[at] is not self._first[at] for at in given.keys() - self._inner.keys()):
            raise refusal(
                f"the body of {self._name} replaces an array that it also updates", "return that array"
            )
        if not is_settled:
            return None
        return [
            *(node_in(outputs[at], form) for at, form in forms.items()),
            *(storage.node for storage in outer),
        ]

    def _seen_otherwise(self, outputs: Sequence[Node]) -> list[int]:
        """The leaves updated in place that the body also reaches through another leaf, or from outside."""
        if not self._in_place:
            return []
        captured = builder().finish(outputs).captured
        read = {*captured, *(node.operands[0] for node in captured if node.operands and node.shape)}
        storages = [each.storage for each in self._first.values()]
        return [
            at
            for at in self._in_place
            if storages.count(storage := self._first[at].storage) > 1
            or storage.node in read
            or storage in self._outer
        ]

    def initial(self) -> list[Node]:
        own = (node_in(self._first[at].node, form) for at, form in self._forms.items())
        return [*own, *(storage.node for storage in self._outer)]

    def finish(self, results: Sequence[Node]) -> Any:
        last = {
            at: Tracer(node, form.kind)
            for (at, form), node in zip(self._forms.items(), results, strict=False)
        }
        for storage, node in zip(self._outer, results[len(last) :], strict=True):
            storage.replace(node)
        for at in self._in_place:
            if last[at].shape == self._first[at].shape:
                self._first[at].assign(last.pop(at).node)
        return self._nested(last)
