"""Inline a helper again by copying the code of an earlier call, which takes a tenth of lowering it anew."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.values import ScalarValue, Thing, buffers_in, scalars_in, with_scalars
from samebits.ir import nodes
from samebits.ir.nodes import Body, Const, Label, Statement, Value
from samebits.locking import cached_property
from samebits.source import Span

_LEAVES = (nodes.Apply, nodes.Query, nodes.Assert, nodes.InlinedCall, nodes.Jump)
_COPIED = (*_LEAVES, nodes.If, nodes.Block, nodes.Loop)


class Inlined:
    """What a call at `site`, on arguments that hold no array, left behind."""

    def __init__(
        self, site: Span | None, arguments: Sequence[ScalarValue], body: Body, result: Thing, uses_group: bool
    ) -> None:
        self._site, self._arguments, self._body, self._result = site, arguments, body, result
        self._uses_group = uses_group

    @cached_property
    def can_be_copied(self) -> bool:
        """Only code that touches no memory can: each `sb.shared` and `sb.local` is an array of its own."""
        return not buffers_in(self._result) and all(type(each) in _COPIED for each in nodes.walk(self._body))

    def copy(self, emit: Emitter, arguments: Sequence[ScalarValue]) -> Thing:
        copier = _Copier(emit, {self._site: emit.span})
        copier.values = {old.value: new.value for old, new in zip(self._arguments, arguments, strict=True)}
        emit.body += copier.body(self._body)
        emit.uses_group |= self._uses_group
        scalars = (
            replace(each, value=copier.value(each.value), source=()) for each in scalars_in(self._result)
        )
        return with_scalars(self._result, scalars)


class _Copier:
    def __init__(self, emit: Emitter, spans: dict[Span | None, Span | None]) -> None:
        self._emit, self._spans = emit, spans
        self._labels: dict[Label, Label] = {}
        self.values: dict[Value, Value] = {}

    def value(self, old: Value) -> Value:
        return old if type(old) is Const else self.values[old]

    def body(self, old: Body) -> Body:
        self._emit.spend(len(old))
        return [self._statement(each) for each in old]

    def _statement(self, old: Statement) -> Statement:
        new: Statement
        match old:
            case nodes.Apply():
                new = nodes.Apply(self._define(old.result), old.op, tuple(self._all(old.args)))
            case nodes.Query():
                new = nodes.Query(self._define(old.result), old.name, old.axis)
            case nodes.Assert():
                new = nodes.Assert(
                    self.value(old.condition), old.message, tuple(self._all(old.args)), old.explain
                )
            case nodes.InlinedCall():
                args, values = tuple(self._all(old.args)), tuple(self._all(old.values))
                new = nodes.InlinedCall(old.function, args, values, tuple(map(self._define, old.outputs)))
            case nodes.Jump():
                new = nodes.Jump(self._labels[old.target], list(self._all(old.values)))
            case nodes.If():
                label, condition = self._label(old.label), self.value(old.condition)
                new = nodes.If(label, condition, self.body(old.then), self.body(old.otherwise), old.expected)
            case nodes.Block():
                new = nodes.Block(self._label(old.label), self.body(old.body))
            case nodes.Loop():
                labels = self._label(old.label), self._label(old.head)
                new = nodes.Loop(*labels, list(self._all(old.initial)), self.body(old.body))
        new.span = self._span(old.span)
        return new

    def _all(self, old: Sequence[Value]) -> Iterator[Value]:
        return map(self.value, old)

    def _define(self, old: Value) -> Value:
        new = self.values[old] = Value(old.type, old.name)
        self._emit.share_limits(old, new)
        return new

    def _label(self, old: Label) -> Label:
        new = self._labels[old] = Label(list(map(self._define, old.values)))
        return new

    def _span(self, old: Span | None) -> Span | None:
        if old and old not in self._spans:
            self._spans[old] = Span(*old[:4], self._span(old.caller))
        return self._spans.get(old)
