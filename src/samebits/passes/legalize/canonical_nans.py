"""NaN canonicalisation: make NaNs canonical, but only where their bits can be seen.

Needs: f16 lowered.

Hardware arithmetic yields any NaN that it likes, so each float gets two forms. The loose one feeds further
arithmetic, which cannot tell NaNs apart. The exact one feeds stores and bit casts; where nothing reads it,
dead code elimination takes it away. Afterwards, float ops may yield any NaN.

    y[i] = a * b + c    =>      y[i] = canonical(a * b + c)
    z[i] = x[i]                 z[i] = x[i]     # a NaN that is only moved keeps its bits
"""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntFlag

from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Const, Label, Space, Statement, Value
from samebits.ir.ops import OPS
from samebits.ir.types import BOOL
from samebits.passes.core.lowered import move_sign
from samebits.passes.core.rewriter import Rewriter, copy_leaf


class _Nan(IntFlag):
    """Which NaNs a value may hold."""

    NONE = 0
    CANONICAL = 1  # by the language's rule, whatever the hardware made
    MOVED = 2  # bits that must be kept
    EITHER = 3


def canonicalize_nans(body: Body) -> Body:
    return _Canonicalizer(body).rewrite(body)


def _is_own_floats(buffer: Buffer) -> bool:
    return buffer.type.kind == "f" and buffer.space is not Space.GLOBAL


class _Canonicalizer(Rewriter):
    def __init__(self, body: Body) -> None:
        super().__init__()
        self._exact: dict[Value, Value] = {}
        self._heads = {loop.head for loop in nodes.find(body, nodes.Loop)}
        self._kinds: dict[Value, _Nan] = {}
        self._totals = {product.totals for product in nodes.find(body, nodes.MultiplyTile)}
        self._stored = dict.fromkeys(filter(_is_own_floats, self._totals), _Nan.CANONICAL)
        while self._classify(body):
            pass

    def _kind(self, value: Value) -> _Nan:
        if isinstance(value, Const):
            if value.number == value.number:
                return _Nan.NONE
            return _Nan.CANONICAL if value.bits == value.type.nan_bits else _Nan.MOVED
        return self._kinds.get(value, _Nan.MOVED)

    def _classify(self, body: Body) -> bool:
        changed = False
        for statement in nodes.walk(body):
            match statement:
                case nodes.Jump(target=label) | nodes.Loop(head=label):
                    for value, source in nodes.bindings(statement):
                        if value.type.kind == "f":
                            known = self._kinds.get(value)
                            self._kinds[value] = self._kind(source) | (known or _Nan.NONE)
                            changed |= label in self._heads and known not in (None, self._kinds[value])
                case nodes.Store(buffer=buffer, value=value) if (
                    _is_own_floats(buffer) and buffer not in self._totals
                ):
                    known = self._stored.get(buffer, _Nan.NONE)
                    self._stored[buffer] = known | self._kind(value)
                    changed |= known is not self._stored[buffer]
                case nodes.Load(buffer=buffer, result=result) if _is_own_floats(buffer):
                    # A buffer that mixes both kinds holds exact values.
                    stored = self._stored.get(buffer, _Nan.NONE)
                    self._kinds[result] = stored & _Nan.MOVED or stored
                case nodes.Apply(result=result) if result.type.kind == "f":
                    self._kinds[result] = self._result_kind(statement)
                case nodes.Collective(result=result, kind=kind) if result.type.kind == "f":
                    self._kinds[result] = (
                        self._kind(statement.args[0]) if kind == "shuffle" else _Nan.CANONICAL
                    )
        return changed

    def _result_kind(self, apply: nodes.Apply) -> _Nan:
        first = self._kind(apply.args[0])
        match apply.op:
            case "select":
                return self._kind(apply.args[1]) | self._kind(apply.args[2])
            case "abs":
                return first
            case "neg" | "copysign":
                return _Nan.EITHER if first & _Nan.CANONICAL else first
            case "cast" if not apply.args[0].type.is_float:
                return _Nan.NONE
        return _Nan.MOVED if OPS[apply.op].moves_bits else _Nan.CANONICAL

    def _exact_form(self, old: Value) -> Value:
        if old.type.kind != "f":
            return self.value(old)
        if old in self._exact:
            return self._exact[old]
        loose = self.value(old)
        return self._canonical(loose) if self._kind(old) is _Nan.CANONICAL else loose

    def _canonical(self, loose: Value) -> Value:
        return self.b.apply("canonical", (loose,), loose.type)

    def statement(self, statement: Statement) -> None:
        b = self.b
        match statement:
            case nodes.Store(buffer=buffer) if self._stored.get(buffer) is _Nan.CANONICAL:
                self.copy(statement)
            case nodes.Store() | nodes.Atomic():
                b.add(copy_leaf(statement, self._exact_form, self.bound))
            case nodes.Apply(op="bitcast", result=result, args=(old,)):
                self.bound[result] = b.bitcast(self._exact_form(old), result.type)
            case nodes.Apply(op="cast", result=result, args=(old,)) if old.type is result.type:
                self.bound[result] = self.value(old)
            case nodes.Apply(op="neg" | "abs" | "copysign", result=result) if result.type.kind == "f":
                # Even a number shows the sign of the NaN from which it copies it.
                first, *rest = statement.args
                signs = tuple(map(self._exact_form, rest))
                self.bound[result] = b.apply(statement.op, (self.value(first), *signs), result.type)
                if self._kind(result) & _Nan.MOVED:
                    self._exact[result] = move_sign(b, statement.op, (self._exact_form(first), *signs))
            case nodes.Apply(op="select", result=result) | nodes.Collective(kind="shuffle", result=result):
                self.copy(statement)
                if any(arg in self._exact for arg in statement.args) or self._is_mixed(result):
                    args = tuple(map(self._exact_form, statement.args))
                    self._exact[result] = (
                        b.op("select", *args)
                        if isinstance(statement, nodes.Apply)
                        else b.collective(statement.scope, "shuffle", *args)
                    )
            case _:
                self.copy(statement)

    # A label carries a float that may have been moved in both forms, and at a loop's head with a flag too:
    # the flag defers making a running sum canonical until the loop has ended.

    def _is_mixed(self, value: Value) -> bool:
        return value.type.kind == "f" and self._kind(value) is _Nan.EITHER

    def _doubled(self, label: Label) -> list[int]:
        return [
            n
            for n, value in enumerate(label.values)
            if value.type.kind == "f" and self._kind(value) & _Nan.MOVED
        ]

    def new_label(self, old: Label) -> Label:
        label = super().new_label(old)
        for position in self._doubled(old):
            label.values += [Value(old.values[position].type), Value(BOOL)]
        return label

    def carried(self, label: Label, values: Iterable[Value]) -> list[Value]:
        values = list(values)
        carried = super().carried(label, values)
        for position in self._doubled(label):
            source = values[position]
            defers = label in self._heads and self._kind(source) is _Nan.CANONICAL
            carried += [Const(source.type, 0) if defers else self._exact_form(source), Const.of(BOOL, defers)]
        return carried

    def arrive(self, old: Label, new: Label) -> None:
        super().arrive(old, new)
        extras = iter(new.values[len(old.values) :])
        for position, exact, deferred in zip(self._doubled(old), extras, extras, strict=True):
            if old in self._heads and self._is_mixed(old.values[position]):
                exact = self.b.op("select", deferred, self._canonical(new.values[position]), exact)
            self._exact[old.values[position]] = exact
