"""Write the adjoint of structured control flow: replay a body, and then pull back its statements in reverse.

    a = f(x)                        a = f(x)
    if c(a): continue       =>      if not c(a):
    s += g(a)                           adjoint(a) += adjoint(s) * g'(a)
                                    adjoint(x) += adjoint(a) * f'(x)

Going backwards, the adjoints of every enclosing label's values are known before a body is entered. They are
the *seeds*. Whichever jump the replay reaches hands its label's seeds to the values that it brings.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from samebits.errors import CompileError
from samebits.frontend.compiler import MAX_NESTING
from samebits.frontend.semantics.emitter import Emitter
from samebits.ir import nodes
from samebits.ir.builder import SsaVariable
from samebits.ir.nodes import Body, Buffer, Const, Label, Statement, Value
from samebits.ir.types import BOOL, I64
from samebits.passes.analysis.counted_loops import counted_loop
from samebits.passes.core.lowered import introduced_in, is_self_contained
from samebits.tape.derivatives.kernels import rules
from samebits.tape.derivatives.kernels.accumulators import accumulators_of
from samebits.tape.derivatives.kernels.activity import Item, active_in, is_touched, varying_in
from samebits.tape.derivatives.kernels.addresses import steps_of
from samebits.tape.derivatives.kernels.checkpoints import Checkpoints
from samebits.tape.derivatives.kernels.logs import LOGGED
from samebits.tape.derivatives.kernels.preparing import new_emitter
from samebits.tape.derivatives.kernels.replaying import replay
from samebits.tape.derivatives.kernels.rules import plus, wide, zero_for
from samebits.tape.derivatives.kernels.shadows import Shadows


class Reversal:
    """An adjoint is a variable of the builder, which is unset while it is zero."""

    def __init__(self, emit: Emitter, active: set[Item], shadows: Shadows, slots: int) -> None:
        self._b, self._active, self._shadows, self._slots = emit, active, shadows, slots
        self._bound: dict[Value, Value] = {}  # as last replayed
        self._adjoints: dict[Value, SsaVariable] = {}
        self._seeds: dict[Label, Sequence[Value | None]] = {}
        self._following: dict[Label, list[SsaVariable]] = {}  # of a loop in its own order: go on, and state
        self._depth = 0  # each exit that is passed puts the rest in a block
        self.locals: list[Buffer] = []  # which the caller must declare

    # Adjoints

    def take(self, value: Value) -> Value | None:
        """Its adjoint, which is complete at its definition."""
        variable = self._adjoints.get(value)
        if not (variable and self._b.is_set(variable)):
            return None
        adjoint = self._b.read(variable)
        self._b.forget(variable)
        return None if adjoint == zero_for(value) else adjoint

    def _add(self, value: Value, term: Value | None) -> None:
        if term and value in self._active:
            total = plus(self._b, self.take(value), self._b.cast(term, wide(value.type)))
            self._b.write(self._adjoints.setdefault(value, SsaVariable()), total)

    def _opened(self, statements: Body, *others: Value) -> list[SsaVariable]:
        """Set the adjoints of the outer values that the statements use, so that constructs can carry them."""
        inside = introduced_in(statements)
        used = (value for each in nodes.walk(statements) for value in each.operands() if value not in inside)
        values = [value for value in dict.fromkeys((*used, *others)) if value in self._active]
        for value in values:
            self._add(value, zero_for(value))
        return [self._adjoints[value] for value in values]

    def _has_work(self, statements: Body) -> bool:
        return any(is_touched(each, self._active) for each in nodes.walk(statements))

    # Replaying

    def _values(self, old: Iterable[Value]) -> list[Value]:
        return [self._bound.get(value, value) for value in old]

    def _replay(self, statements: Body, leave: Label | Callable[[nodes.Jump], None]) -> None:
        b = self._b
        replay(b, self._bound, statements, (lambda _: b.jump(leave)) if isinstance(leave, Label) else leave)

    # Bodies

    def reverse(self, body: Body) -> None:
        """Whichever way the body ends, its adjoint falls through."""
        b, done = self._b, []
        for at, statement in enumerate(body):
            done.append(statement)
            if isinstance(statement, nodes.Construct) and not is_self_contained([statement]):
                rest = body[at + 1 :]
                self._opened(rest)
                for value in statement.results():
                    self._add(value, zero_for(value))
                with self._nested() as left:
                    self._replay([statement], left)
                    self.reverse(rest)
                break
            if isinstance(statement, nodes.Declare):  # its loads are logged
                if statement.buffer in self._shadows.of:
                    b.add(nodes.Declare(self._shadows.of[statement.buffer]))
            elif not isinstance(statement, nodes.Jump | nodes.Return):
                self._replay([statement], Label())
        for statement in reversed(done):
            b.span = statement.span or b.span
            self._pull(statement)

    @contextmanager
    def _nested(self) -> Iterator[Label]:
        if (depth := self._depth + 1) > MAX_NESTING:
            why = f"in reverse mode, a kernel may pass at most {MAX_NESTING} early exits in a row"
            raise CompileError(why, self._b.span, "write them as a loop, without sb.unroll")
        with self._b.block() as left:
            self._depth = depth
            yield left
            self._depth = depth - 1

    def _pull(self, statement: Statement) -> None:
        match statement:
            case nodes.Jump(target=label, values=values):
                for value, seed in zip(values, self._seeds.get(label, ()), strict=False):
                    self._add(value, seed)
                if label in self._following:
                    following = Const(BOOL, 1), *self._values(values)
                    for variable, value in zip(self._following[label], following, strict=True):
                        self._b.write(variable, value)
            case nodes.Construct():
                self._seeds[statement.label] = list(map(self.take, statement.results()))
                if self._has_work([statement]):
                    self._pull_construct(statement)
            case nodes.Apply() | nodes.InlinedCall():
                self._pull_computed(statement)
            case nodes.Load():
                if adjoint := self.take(statement.result):
                    self._shadows.pull_load(statement, self._values(statement.index), adjoint)
            case nodes.Store() | nodes.Atomic() if is_touched(statement, self._active):
                adjoint = self._shadows.pull_write(statement, self._values(statement.index))
                self._add(statement.operands()[-1], adjoint)

    def _pull_computed(self, statement: nodes.Apply | nodes.InlinedCall) -> None:
        adjoints = list(map(self.take, statement.results()))
        if not any(adjoints):
            return
        args, results, op = (
            self._values(statement.args),
            self._values(statement.results()),
            rules.name_of(statement),
        )
        if op is None:
            assert isinstance(statement, nodes.InlinedCall)
            self._pull_decomposition(statement, adjoints)
        elif op == LOGGED:
            self._add(statement.args[0], adjoints[0])
        elif adjoint := adjoints[0]:
            for at in varying_in(statement):
                if statement.args[at] in self._active:
                    self._add(
                        statement.args[at], rules.times_partial(self._b, op, args, results[0], at, adjoint)
                    )

    def _pull_decomposition(self, call: nodes.InlinedCall, adjoints: Sequence[Value | None]) -> None:
        """By the adjoint of the code for its tangents, which is linear in those of its arguments."""
        linear, end = new_emitter(), Label([Value(output.type) for output in call.outputs])
        tangents = [Value(wide(arg.type)) for arg in call.args]
        found = rules.decomposition_tangents(linear, call, tangents, self._values)
        body = [*linear.body, nodes.Jump(end, found)]
        inner = Reversal(self._b, active_in(body, tangents, end.values), self._shadows, self._slots)
        inner._bound.update((each, zero_for(each)) for each in tangents)
        inner._seeds[end] = adjoints
        inner.reverse(body)
        for arg, tangent in zip(call.args, tangents, strict=True):
            self._add(arg, inner.take(tangent))

    def _pull_construct(self, construct: nodes.Construct) -> None:
        b = self._b
        if isinstance(construct, nodes.Block):
            self.reverse(construct.body)
        elif isinstance(construct, nodes.If):
            self._opened([construct])
            with b.branch(self._values([construct.condition])[0], expected=construct.expected) as branch:
                for old, new in zip(construct.bodies(), branch.bodies(), strict=True):
                    with b.arm(branch, new):
                        self.reverse(old)
        elif isinstance(construct, nodes.Loop):
            sums = accumulators_of(construct, self._active)
            adjoints = self._backwards(construct) if sums is None else self._forwards(construct, sums)
            for initial, adjoint in zip(construct.initial, adjoints, strict=True):
                self._add(initial, adjoint)

    # Loops. Both methods give the adjoints of the head's values on the first turn.

    def _forwards(self, loop: nodes.Loop, sums: dict[Value, set[Item]]) -> Sequence[Value | None]:
        b, head = self._b, loop.head
        of_sums = dict(zip(sums, self._seeds_on_leaving(loop, list(sums.values())), strict=True))
        self._seeds[head] = [of_sums.get(value) for value in head.values]
        outer = self._opened([loop])
        state = list(map(b.variable, self._values(loop.initial)))
        start = self._length_of_tests(loop)
        with b.loop(*state, *outer) as done:
            self._bound.update(zip(head.values, map(b.read, state), strict=True))
            self._replay(loop.body[:start], done)
            self._following[head] = [goes_on := b.variable(Const(BOOL, 0)), *state]
            self.reverse(loop.body[start:])
            for value in head.values:
                self.take(value)
            with b.unless(b.read(goes_on)):
                b.jump(done)
        for variable in self._following.pop(head):
            b.forget(variable)
        return self._seeds[head]

    def _length_of_tests(self, loop: nodes.Loop) -> int:
        """The first statements, which at most leave with the sums. In front, they keep a loop counted."""
        others = self._active - {*loop.head.values}
        has_work = (
            isinstance(statement, nodes.Declare)
            or any(is_touched(each, others) for each in nodes.walk([statement]))
            for statement in loop.body[:-1]
        )
        return next((at for at, found in enumerate(has_work) if found), len(loop.body) - 1)

    def _seeds_on_leaving(self, loop: nodes.Loop, sums: Sequence[set[Item]]) -> Sequence[Value | None]:
        """The adjoint of each sum. If that depends on the way out, the loop runs once more to find which."""
        b = self._b

        def seeds_at(jump: nodes.Jump) -> tuple[tuple[Value, ...], ...]:
            pairs = list(zip(jump.values, self._seeds.get(jump.target, ()), strict=False))
            return tuple(tuple(seed for given, seed in pairs if seed and given in totals) for totals in sums)

        def added(seeds: Sequence[Sequence[Value]]) -> list[Value]:
            return [rules.total(b, terms, value) for terms, value in zip(seeds, heads, strict=True)]

        heads = [value for value in loop.head.values if value in self._active]
        inner = {loop.head, *(label for each in nodes.walk(loop.body) for label in _labels_of(each))}
        ways = {seeds_at(jump) for jump in nodes.find(loop.body, nodes.Jump) if jump.target not in inner}
        if len(ways) == 1:
            return added(*ways)
        with b.block(found := Label([Value(wide(value.type)) for value in heads])):
            self._run(loop, lambda jump: b.jump(found, added(seeds_at(jump))))
        return found.values[: len(heads)]

    def _run(self, loop: nodes.Loop, leave: Callable[[nodes.Jump], None], *counter: SsaVariable) -> None:
        """Replay the whole loop, and count the turns that it completes."""
        b = self._b
        state = list(map(b.variable, self._values(loop.initial)))
        with b.loop(*state, *counter):
            self._bound.update(zip(loop.head.values, map(b.read, state), strict=True))
            self._replay(loop.body[:-1] if nodes.ends_at(loop.body, loop.head) else loop.body, leave)
            for variable, value in zip(state, self._values(loop.body[-1].operands()), strict=False):
                b.write(variable, value)
            for variable in counter:
                b.write(variable, b.op("add", b.read(variable), 1))

    def _last_turn(self, loop: nodes.Loop) -> Value:
        """The number of the one that leaves."""
        b, counted = self._b, counted_loop(loop)
        if counted and counted.rises and counted.step == Const(I64, 1):
            if is_self_contained(counted.before_test + counted.after_test[:-1]):
                start, stop = self._values([counted.start, counted.stop])
                return b.op("sub", b.op("max", stop, start), start)
        turns = b.variable(Const(I64, 0))
        with b.block(end := Label([Value(I64)])):
            self._run(loop, lambda _: b.jump(end, [b.read(turns)]), turns)
        b.forget(turns)
        return end.values[0]

    def _backwards(self, loop: nodes.Loop) -> Sequence[Value | None]:
        b, head, steps = self._b, loop.head, steps_of(loop)
        initial = dict(zip(head.values, self._values(loop.initial), strict=True))
        saved = [value for value in head.values if value not in steps]

        def enter(turn: Value, state: Sequence[Value]) -> None:
            self._bound.update(zip(saved, state, strict=True))
            for value, step in steps.items():
                self._bound[value] = b.op("add", initial[value], b.op("mul", b.cast(turn, value.type), step))

        def advance(turn: Value, state: Sequence[Value]) -> Sequence[Value]:
            enter(turn, state)
            with b.block(end := Label([Value(value.type) for value in saved])):

                def leave(jump: nodes.Jump) -> None:  # in fact only for the head
                    given = dict(nodes.bindings(jump))
                    b.jump(end, self._values(given.get(value, value) for value in saved))

                self._replay(loop.body, leave)
            return end.values[: len(saved)]

        last = self._last_turn(loop)
        checkpoints = Checkpoints(b, self._slots, last, [initial[value] for value in saved], advance)
        self.locals += checkpoints.buffers
        seeds = {value: b.variable(zero_for(value)) for value in head.values if value in self._active}
        with b.count(
            0, b.op("add", last, 1), 1, checkpoints.top, *seeds.values(), *self._opened([loop])
        ) as done:
            turn = b.op("sub", last, done)
            enter(turn, checkpoints.state_at(turn))
            self._seeds[head] = [b.read(seeds[value]) if value in seeds else None for value in head.values]
            self.reverse(loop.body)
            for value, seed in seeds.items():
                b.write(seed, self.take(value) or zero_for(value))
        adjoints = [b.read(seeds[value]) if value in seeds else None for value in head.values]
        for variable in (checkpoints.top, *seeds.values()):
            b.forget(variable)
        return adjoints


def _labels_of(statement: Statement) -> list[Label]:
    heads = [statement.head] if isinstance(statement, nodes.Loop) else []
    return [statement.label, *heads] if isinstance(statement, nodes.Construct) else []
