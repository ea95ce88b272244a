"""The base of most passes: copy a body into a builder, and let a subclass change what it cares about."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from samebits.ir import nodes
from samebits.ir.builder import Builder, SsaVariable
from samebits.ir.nodes import Body, Label, Statement, Value
from samebits.passes.core.lowered import ReportFault
from samebits.passes.core.routines import Call
from samebits.passes.core.stages import RunStage


class Rewriter:
    """`bound` maps old values to new ones. A value that it lacks comes from outside, and stays itself."""

    def __init__(self, builder: Builder | None = None) -> None:
        self.b = builder or Builder()
        self.bound: dict[Value, Value] = {}
        self.targets: dict[Label, Label | nodes.Loop] = {}

    def rewrite(self, body: Body) -> Body:
        self.body(body)
        return self.b.finish()

    def value(self, old: Value) -> Value:
        return self.bound.get(old, old)

    def values(self, old: Iterable[Value]) -> tuple[Value, ...]:
        return tuple(map(self.value, old))

    def body(self, body: Body) -> None:
        outer = self.b.span
        for statement in body:
            if self.b.reachable:
                self.b.span = statement.span
                self.statement(statement)
        self.b.span = outer

    def statement(self, statement: Statement) -> None:
        """The hook for subclasses."""
        self.copy(statement)

    def carried(self, label: Label, values: Iterable[Value]) -> list[Value]:
        """What a jump to the old label brings. With `new_label` and `arrive`, a hook to change that."""
        return list(self.values(values))

    def new_label(self, old: Label) -> Label:
        return Label([Value(value.type, value.name) for value in old.values])

    def arrive(self, old: Label, new: Label) -> None:
        self.bound.update(zip(old.values, new.values, strict=False))

    def variables_of(self, loop: nodes.Loop) -> Sequence[SsaVariable]:
        """The builder's variables that the subclass writes in the loop."""
        return ()

    def copy(self, statement: Statement) -> None:
        match statement:
            case nodes.Apply(result=result, op=op, args=args):
                self.bound[result] = self.b.apply(op, self.values(args), result.type)
            case nodes.Construct():
                label = self.targets[statement.label] = self.new_label(statement.label)
                self._copy_construct(statement, label)
                self.arrive(statement.label, label)
            case nodes.Jump(target=old, values=values):
                target = self.targets[old]
                if isinstance(target, nodes.Loop):
                    self.b.repeat(target, self.carried(old, values))
                else:
                    self.b.jump(target, self.carried(old, values))
            case nodes.Return():
                self.b.leave()
            case _:
                self.b.add(copy_leaf(statement, self.value, self.bound))

    def _copy_construct(self, construct: nodes.Construct, label: Label) -> None:
        match construct:
            case nodes.If(condition=condition, expected=expected):
                with self.b.branch(self.value(condition), label, expected=expected) as branch:
                    for old, new in zip(construct.bodies(), branch.bodies(), strict=True):
                        with self.b.arm(branch, new):
                            self.body(old)
            case nodes.Block(body=body):
                with self.b.block(label):
                    self.body(body)
            case nodes.Loop(head=head, initial=initial, body=body):
                loop = nodes.Loop(label, self.new_label(head), self.carried(head, initial), [])
                self.targets[head] = loop
                with self.b.loop(*self.variables_of(construct), loop=loop):
                    self.arrive(head, loop.head)
                    self.body(body)


def copy_leaf(statement: Statement, value: Callable[[Value], Value], bound: dict[Value, Value]) -> Statement:
    """Copy a statement that has no bodies and does not jump, and bind its result to a new value."""
    if isinstance(statement, nodes.InlinedCall):
        args, values = (tuple(map(value, each)) for each in (statement.args, statement.values))
        outputs = tuple(Value(output.type) for output in statement.outputs)
        bound.update(zip(statement.outputs, outputs, strict=True))
        return replace(statement, args=args, values=values, outputs=outputs)
    changes: dict[str, object] = {}
    if isinstance(statement, nodes.Access):
        changes["index"] = tuple(map(value, statement.index))
    match statement:
        case nodes.Store():
            changes["value"] = value(statement.value)
        case nodes.MultiplyTile(a=a, b=b):
            for name, (buffer, row) in (("a", a), ("b", b)):
                changes[name] = nodes.TileOperand(buffer, tuple(map(value, row)))
        case nodes.Assert():
            changes = {"condition": value(statement.condition), "args": tuple(map(value, statement.args))}
        case nodes.Apply() | nodes.Atomic() | nodes.Collective() | ReportFault() | RunStage() | Call():
            changes["args"] = tuple(map(value, statement.args))
    for result in statement.results():
        changes["result"] = bound[result] = Value(result.type, result.name)
    return replace(statement, **changes)  # type: ignore[arg-type]


def inline(b: Builder, body: Body, bound: Mapping[Value, Value]) -> None:
    """Copy a thread's body into `b`, such that a `Return` ends only the copy."""

    class Inliner(Rewriter):
        def statement(self, statement: Statement) -> None:
            if isinstance(statement, nodes.Return):
                b.jump(end)
            else:
                self.copy(statement)

    inliner = Inliner(b)
    inliner.bound.update(bound)
    with b.block() as end:
        inliner.body(body)


def answer_queries(body: Body, answer: Callable[[Builder, str, int], Value | None]) -> Body:
    """Replace each query by what `answer` builds for its name and axis, unless that is None."""

    class Answerer(Rewriter):
        def statement(self, statement: Statement) -> None:
            if isinstance(statement, nodes.Query) and (
                value := answer(self.b, statement.name, statement.axis)
            ):
                self.bound[statement.result] = value
            else:
                self.copy(statement)

    return Answerer().rewrite(body)


def with_global_ids(body: Body, ids: Sequence[Value]) -> Body:
    return answer_queries(body, lambda _, name, axis: ids[axis] if name == "global_id" else None)
