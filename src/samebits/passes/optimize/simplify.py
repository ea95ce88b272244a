"""Simplification: constant folding, value numbering, branch folding and if-conversion.

Needs: bounds lowered.

It ends with dead code elimination. Afterwards the body is "simplified": constants stand on the right of ops
that commute, and an `If` of which only one arm goes on has nothing in that arm, since its code follows it.

    if c: v = k * 1 + 2         =>      v = select(c, k + 2, 0)
    else: v = 0
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from samebits.ir import nodes
from samebits.ir.nodes import Body, Const, Label, Statement, Value
from samebits.ir.types import BOOL, Type
from samebits.passes.core.lowered import SafeLoad, cost_of, implied_by
from samebits.passes.core.rewriter import copy_leaf
from samebits.passes.optimize.algebra import reduce_op
from samebits.passes.optimize.dead_code import remove_dead_code

# Running both arms costs less than a branch up to about this many cycles.
_SELECT_BUDGET = 24


def simplify(body: Body) -> Body:
    simplifier = _Simplifier(Counter(jump.target for jump in nodes.find(body, nodes.Jump)))
    return remove_dead_code(simplifier.nested(body))


class _Simplifier:
    def __init__(self, old_jumps: Counter[Label]) -> None:
        self._old_jumps = old_jumps
        self._jumps: Counter[Label] = Counter()
        self._out: Body = []
        self._bound: dict[Value, Value] = {}
        self._labels: dict[Label, Label] = {}
        self._defined: dict[Value, nodes.Apply] = {}
        self._known: dict[Hashable, Value] = {}  # expressions in view, and conditions already decided
        self._writes = 0  # statements so far after which memory may hold something else

    def nested(self, body: Body, assumed: tuple[Value, bool] | None = None) -> Body:
        with self._scope() as out:
            if assumed:
                self._assume(*assumed)
            self._body(body)
        return out

    @contextmanager
    def _scope(self) -> Iterator[Body]:
        outer, self._out = self._out, []
        known = len(self._known)
        yield self._out
        self._out = outer
        while len(self._known) > known:
            self._known.popitem()

    def _assume(self, condition: Value, truth: bool) -> None:
        for fact, holds in implied_by(condition, truth, self._defined):
            self._known.setdefault(fact, Const.of(BOOL, holds))

    def _value(self, old: Value) -> Value:
        new = self._bound.get(old, old)
        return self._known.get(new, new) if new.type is BOOL else new

    def _body(self, body: Body) -> bool:
        """Append the statements, and say whether control runs past their end."""
        return all(self._statement(statement) for statement in body)

    def _statement(self, statement: Statement) -> bool:
        match statement:
            case nodes.Apply(result=result, op=op, args=args):
                self._bound[result] = self._apply(op, tuple(map(self._value, args)), result.type)
            case nodes.Query(name=subject, axis=axis) | nodes.Extent(buffer=subject, axis=axis):
                self._bound[statement.result] = self._once(statement, (subject, axis))
            case SafeLoad(buffer=buffer, index=index, result=result):
                self._bound[result] = self._once(statement, (buffer, self._writes, *map(self._value, index)))
            case nodes.If():
                return self._branch(statement)
            case nodes.Block(label=label, body=body):
                return self._block(label, body)
            case nodes.Loop(head=head, initial=initial, body=body):
                self._writes += 1  # those of an earlier turn
                start = list(map(self._value, initial))
                loop = nodes.Loop(
                    self._open(statement.label), self._open(head), start, [], span=statement.span
                )
                loop.body = self.nested(body)
                return self._close(loop)
            case nodes.Jump(target=target, values=values):
                self._jumps[self._labels[target]] += 1
                self._out.append(nodes.Jump(self._labels[target], list(map(self._value, values))))
                return False
            case _:
                self._writes += not isinstance(statement, nodes.Load)
                self._out.append(copy_leaf(statement, self._value, self._bound))
        return not isinstance(statement, nodes.Return)

    def _once(self, statement: Statement, key: Hashable) -> Value:
        if key not in self._known:
            self._out.append(copy_leaf(statement, self._value, self._bound))
            self._known[key] = self._out[-1].results()[0]
        return self._known[key]

    def _apply(self, op: str, args: tuple[Value, ...], type_: Type) -> Value:
        key = (op, args, type_)
        if known := self._known.get(key) or reduce_op(op, args, type_, self._apply, self._defined):
            return self._known.get(known, known) if type_ is BOOL else known
        result = self._known[key] = Value(type_)
        self._defined[result] = nodes.Apply(result, op, args)
        self._out.append(self._defined[result])
        return result

    def _open(self, old: Label) -> Label:
        new = self._labels[old] = Label([Value(value.type, value.name) for value in old.values])
        self._bound.update(zip(old.values, new.values, strict=True))
        return new

    def _close(self, construct: nodes.Construct) -> bool:
        self._out.append(construct)
        return self._jumps[construct.label] > 0

    def _has_one_exit(self, label: Label, body: Body) -> bool:
        return self._old_jumps[label] == 1 and nodes.ends_at(body, label)

    def _splice(self, label: Label, body: Body) -> bool:
        """Put a construct's body in its place, given that only its last statement jumps to the label."""
        if not self._body(body[:-1]):
            return False
        self._bound.update(zip(label.values, map(self._value, body[-1].operands()), strict=True))
        return True

    def _block(self, old: Label, body: Body) -> bool:
        if self._has_one_exit(old, body):
            return self._splice(old, body)
        label = self._open(old)
        inner = self.nested(body)
        if self._jumps[label] == 1 and nodes.ends_at(inner, label):
            self._bound.update(zip(old.values, inner[-1].operands(), strict=True))
            self._out += inner[:-1]
            return True
        return self._close(nodes.Block(label, inner))

    def _branch(self, old: nodes.If) -> bool:
        condition = self._value(old.condition)
        if isinstance(condition, Const):
            return self._block(old.label, old.then if condition.bits else old.otherwise)
        for truth, stays, leaves in ((True, old.then, old.otherwise), (False, old.otherwise, old.then)):
            if self._has_one_exit(old.label, stays):
                label = Label()
                arms = [[nodes.Jump(label, [])], self.nested(leaves, (condition, not truth))]
                then, otherwise = arms if truth else arms[::-1]
                self._out.append(nodes.If(label, condition, then, otherwise, old.expected))  # type: ignore[arg-type]
                self._assume(condition, truth)
                return self._splice(old.label, stays)
        label = self._open(old.label)
        then, otherwise = (
            self.nested(old.then, (condition, True)),
            self.nested(old.otherwise, (condition, False)),
        )
        branch = nodes.If(label, condition, then, otherwise, old.expected)
        if not _is_cheap(branch):
            return self._close(branch)
        self._body(then[:-1] + otherwise[:-1])
        for result, yes, no in zip(
            old.label.values, then[-1].operands(), otherwise[-1].operands(), strict=True
        ):
            self._bound[result] = self._apply(
                "select", (condition, self._value(yes), self._value(no)), result.type
            )
        return True


def _is_cheap(branch: nodes.If) -> bool:
    for arm in branch.bodies():
        if not nodes.ends_at(arm, branch.label) or not all(isinstance(s, nodes.Definition) for s in arm[:-1]):
            return False
    return cost_of(branch.then + branch.otherwise) <= (2 if branch.expected else _SELECT_BUDGET)
