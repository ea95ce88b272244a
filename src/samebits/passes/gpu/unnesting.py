"""Control flow flattening: keep constructs from nesting deeper than drivers allow.

Needs: nothing.

Each `elif` is one level more, so a long chain becomes a row of early exits. But a driver may turn each exit
back into a level, by putting all that follows it in an `else`. So a long row is cut into loops that run once.
To the code around it, each of those is a single exit.

    if a: A                     block:
    else:                           once:
        if b: B         =>              if a: A; leave the block
        else:                           if b: B; leave the block
            if c: C                 once:
            ...                         if c: C; leave the block
"""

from __future__ import annotations

from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.nodes import Body, Label, Statement, Value
from samebits.passes.core.lowered import outputs_of, use_counts
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.core.routines import Call

_DEEPEST_KEPT = 32
_MOST_EXITS = 4  # of a row

_Link = nodes.If | nodes.Block


def unnest(body: Body) -> Body:
    if nesting_depth(body) <= _DEEPEST_KEPT:
        return body
    body = _ChainFlattening().rewrite(body)
    return _ExitGrouping(body).rewrite(body)


def nesting_depth(body: Body) -> int:
    """The most that it can be, once a driver has inlined the calls and made levels of the exits."""
    return _Nesting().of(body).depth


class _Shape(NamedTuple):
    depth: int = 0
    exits: frozenset[Label | None] = frozenset()  # where its jumps lead, if outside; None is for a return


class _Nesting:
    def __init__(self) -> None:
        self._known: dict[Statement | str, _Shape] = {}

    def of(self, body: Body) -> _Shape:
        depth, passed, exits = 0, 0, set[Label | None]()
        for shape in map(self.of_statement, body):
            depth = max(depth, passed + shape.depth)
            passed += bool(shape.exits)
            exits |= shape.exits
        return _Shape(depth, frozenset(exits))

    def of_statement(self, statement: Statement) -> _Shape:
        match statement:
            case nodes.Jump(target=target):
                return _Shape(exits=frozenset([target]))
            case nodes.Return():
                return _Shape(exits=frozenset([None]))
            case Call(routine=routine):
                if routine.name not in self._known:
                    self._known[routine.name] = self.of(routine.body)
                return self._known[routine.name]
            case nodes.Construct(label=label):
                if statement not in self._known:
                    depths, exits = zip(*map(self.of, statement.bodies()), strict=True)
                    own = {label, statement.head} if isinstance(statement, nodes.Loop) else {label}
                    self._known[statement] = _Shape(1 + max(depths), frozenset().union(*exits) - own)
                return self._known[statement]
        return _Shape()


class _ChainFlattening(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._nesting = _Nesting()
        self._followed_by: dict[Label, nodes.Jump] = {}  # for the constructs that have been dissolved

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, nodes.If) and self._starts_chain(statement):
            label = self.targets[statement.label] = self.new_label(statement.label)
            with self.b.block(label):
                self._chain(statement)
            self.arrive(statement.label, label)
            return
        while isinstance(statement, nodes.Jump) and statement.target in self._followed_by:
            self.bound.update(zip(statement.target.values, self.values(statement.values), strict=True))
            statement = self._followed_by[statement.target]
        self.copy(statement)

    def _deeper_arm(self, link: _Link) -> Body:
        return max(reversed(link.bodies()), key=lambda arm: self._nesting.of(arm).depth)

    def _starts_chain(self, branch: nodes.If) -> bool:
        arm = self._deeper_arm(branch)
        return self._nesting.of(arm).depth > _DEEPEST_KEPT // 2 and bool(_last_link(arm))

    def _chain(self, link: _Link) -> None:
        while True:
            arm = self._deeper_arm(link)
            if isinstance(link, nodes.If):
                self._other_arm(link, arm)
            if not (found := _last_link(arm)):
                self.body(arm)
                return
            start, link, jump = found
            if jump:
                self._followed_by[link.label] = jump
            self.body(start)

    def _other_arm(self, old: nodes.If, deeper: Body) -> None:
        """It never runs into the code that follows, since it ends with a jump of its own."""
        with self.b.branch(self.value(old.condition), expected=old.expected) as new:
            for arm, copy in zip(old.bodies(), new.bodies(), strict=True):
                if arm is not deeper:
                    with self.b.arm(new, copy):
                        self.body(arm)


def _last_link(arm: Body) -> tuple[Body, _Link, nodes.Jump | None] | None:
    """A construct that at most a jump follows, with what comes before it and that jump."""
    match arm:
        case [*start, nodes.If() | nodes.Block() as link, nodes.Jump() as jump]:
            return start, link, jump
        case [*start, nodes.If() | nodes.Block() as link]:
            return start, link, None
    return None


class _ExitGrouping(Rewriter):
    def __init__(self, body: Body) -> None:
        super().__init__()
        self._nesting = _Nesting()
        self._uses = use_counts(body)

    def body(self, body: Body) -> None:
        self._row(body[:-1])
        super().body(body[-1:])

    def _row(self, row: Body) -> None:
        ends = [end for end, each in enumerate(row, 1) if self._nesting.of_statement(each).exits]
        if len(ends) <= _MOST_EXITS:
            super().body(row)
            return
        start, each = 0, -(-len(ends) // _MOST_EXITS)
        for end in [*ends[each - 1 : -1 : each], ends[-1]]:
            self._once(row[start:end])
            start = end
        super().body(row[start:])

    def _once(self, row: Body) -> None:
        b, outputs = self.b, outputs_of(row, self._uses)
        for each in row:
            if isinstance(each, nodes.Declare):  # its buffer has to stay in view
                b.add(nodes.Declare(each.buffer, is_blank=True))
        loop = nodes.Loop(Label([Value(value.type) for value in outputs]), Label(), [], [])
        with b.loop(loop=loop) as end:
            self._row(row)
            b.jump(end, self.values(outputs))
        self.bound.update(zip(outputs, end.values, strict=True))
