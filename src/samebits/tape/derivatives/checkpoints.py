"""A loop's two passes in reverse mode. Each turn's residuals go on a stack, which the way back reads.

If that would take too much memory, the turns are cut into segments, and the first pass keeps only the state
at the start of each: a checkpoint. The way back repeats a segment to fill the stack, and then reverses it.
Both then grow with the square root of the turns. The way back does the same sums in any case.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from samebits.ir.types import BOOL, F64, I64
from samebits.tape.derivatives.estimates import LOOSE_BOUND, bytes_of
from samebits.tape.derivatives.residuals import Residuals
from samebits.tape.ir import nodes
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import Form
from samebits.tape.ir.rewriting import inputs_like
from samebits.tape.ir.symbolic import Symbolic, bounds, larger, smaller
from samebits.tape.transforms.loops import MOST_TURNS, counted

# Gives whether to go on, or None if a count decides that, and the next state.
Step = Callable[[int, list[Node]], tuple[Node | None, list[Node]]]

# A stack for all turns may be so many times the state in any case, and so many more while it is this small.
_FEW_STATES, _MOST_STATES, _MOST_BYTES = 16, 256, 1 << 28
_NEGLIGIBLE_BYTES = 1 << 10
_FIRST_TURNS, _FIRST_INNER_TURNS = 1024, 16  # that there is room for, if their number has no bound
_LARGE_STATE = 1 << 22
_SLACK = 0.75  # of a segment's length, so that it can divide the turns


class ReversedLoop:
    """`plain` writes a turn that saves nothing. A while loop has its `go`, and any other its `count`."""

    def __init__(
        self,
        b: Builder,
        residuals: Residuals,
        plain: Callable[[Sequence[Node]], list[Node]],
        go: Node | None,
        count: int | None,
    ) -> None:
        self._b, self._residuals, self._plain, self._go = b, residuals, plain, go
        self._count = MOST_TURNS if count is None else larger(count, 0)
        self._heads = int(go is not None)  # the outputs of the body that come before the state
        self._kept = residuals.recurrent_state(self._heads)
        self._segment: int | None = None
        self._saved: list[Node] = []  # the checkpoints if there are segments, and else the stacks

    def forward(self, state: Sequence[Node], *, is_inner: bool) -> list[Node]:
        """Gives the last state."""
        b, size = self._b, bytes_of(self._residuals.forms)
        if not size:
            _, self._count, last = self._turns(self._go, self._count, state, self._plain_step)
            self._saved = self._stacks(self._residuals.forms, 0)
            return last
        held, most = max(bytes_of(state[at] for at in self._kept), 1), bounds(self._count)[1]
        is_exact, ratio = self._go is None and type(self._count) is not Symbolic, held / size
        held += self._residuals.loop_variant_bytes(self._heads)
        if most * size <= max(_FEW_STATES * held, min(_MOST_STATES * held, _MOST_BYTES), _NEGLIGIBLE_BYTES):
            return self._with_stacks(state, most)
        if is_exact or (is_inner and most < LOOSE_BOUND):
            self._segment = _segment_length(most, ratio)
            return self._with_checkpoints(state, -(-most // self._segment))
        if (
            is_inner and held >= _FEW_STATES * size
        ):  # a checkpoint would copy a large array for a few elements
            capacity = b.capacity(_FIRST_INNER_TURNS)
            last = self._with_stacks(state, integer_of(capacity))
        else:
            capacity = b.capacity(_FIRST_TURNS if held < _LARGE_STATE else math.isqrt(_FIRST_TURNS))
            room = integer_of(capacity)
            with b.outermost():  # so that a branch around the loop can hand out its checkpoints
                root = b.cast(b.op("sqrt", b.op("mul", b.cast(capacity, F64), ratio)), I64)
                self._segment = integer_of(b.bounded(b.op("max", b.op("min", root, capacity), 1), 1, room))
            last = self._with_checkpoints(state, room // self._segment + 1)
        count = b.integer(self._count)
        ample = b.op("max", count, b.op("mul", capacity, 2))  # a bare miss would be given far more room
        needed = b.op("select", b.op("le", count, capacity), count, ample)
        self._count = larger(b.require_room(integer_of(needed), capacity), 0)
        return last

    def _stacks(self, forms: Sequence[Form | Node], rows: int) -> list[Node]:
        return [self._b.make(nodes.Blank, each.type, (rows, *each.shape), (), 0) for each in forms]

    def _pushed(self, stacks: Sequence[Node], row: int, values: Sequence[Node]) -> list[Node]:
        """A row past the end overwrites the last, and then the call runs again with more room."""
        pairs = zip(stacks, values, strict=True)
        return [self._b.store(stack, [smaller(row, stack.shape[0] - 1)], value) for stack, value in pairs]

    def _row(self, stacks: Sequence[Node], row: int) -> list[Node]:
        return [self._b.index(stack, smaller(row, stack.shape[0] - 1)) for stack in stacks]

    def _counter(self, turn: int) -> list[Node]:
        return [] if self._heads else [self._b.integer(turn)]

    def _parted(self, outputs: list[Node]) -> tuple[Node | None, list[Node]]:
        return outputs[0] if self._heads else None, outputs[self._heads :]

    def _plain_step(self, turn: int, state: list[Node]) -> tuple[Node | None, list[Node]]:
        return self._parted(self._plain([*self._counter(turn), *state]))

    def _turns(
        self, go: Node | None, count: int, state: Sequence[Node], step: Step
    ) -> tuple[Node | None, int, list[Node]]:
        """At most `count` turns. Gives whether to go on, how many it took, and the state."""
        b = self._b
        if go is None:
            return None, count, counted(b, count, state, lambda turn, state: step(turn, state)[1])
        with b.nested():
            _, taken = b.input(BOOL, ()), integer_of(b.bounded(b.input(I64, ()), 0, count - 1))
            again, following = step(taken, inputs_like(b, state))
            assert again
            has_room = True if count == MOST_TURNS else b.op("lt", b.integer(taken + 1), count)
            body = b.finish([b.op("and", again, has_room), again, b.integer(taken + 1), *following])
        go, total, *last = b.while_loop(go, body, [go, b.integer(0), *state])
        return go, integer_of(b.bounded(total, 0, count)), last

    def _with_stacks(self, state: Sequence[Node], rows: int) -> list[Node]:
        own = len(state)

        def step(turn: int, given: list[Node]) -> tuple[Node | None, list[Node]]:
            outputs, residuals = self._residuals.forward(self._b, [*self._counter(turn), *given[:own]])
            return self._parted([*outputs, *self._pushed(given[own:], turn, residuals)])

        stacks = self._stacks(self._residuals.forms, rows)
        _, self._count, last = self._turns(self._go, self._count, [*state, *stacks], step)
        self._saved = last[own:]
        return last[:own]

    def _with_checkpoints(self, state: Sequence[Node], rows: int) -> list[Node]:
        b, own, length = self._b, len(state), self._segment
        assert length

        def segment(number: int, given: list[Node]) -> tuple[Node | None, list[Node]]:
            total, state, start = given[0], given[1 : 1 + own], 0 if self._heads else number * length
            checkpoints = self._pushed(given[1 + own :], number, [state[at] for at in self._kept])
            go, taken, state = self._turns(
                self._go and b.constant(True, BOOL),
                length if self._heads else self._length_from(start),
                state,
                lambda turn, state: self._plain_step(start + turn, state),
            )
            return go, [b.op("add", total, taken), *state, *checkpoints]

        first = [b.integer(0), *state, *self._stacks([state[at] for at in self._kept], rows)]
        total, *last = self._turns(self._go, MOST_TURNS if self._heads else self._segments(), first, segment)[
            2
        ]
        if self._heads:
            self._count = integer_of(b.bounded(total, 0, MOST_TURNS))
        self._saved = last[own:]
        return last[:own]

    def _segments(self) -> int:
        assert self._segment
        return (self._count + self._segment - 1) // self._segment

    def _length_from(self, start: int) -> int:
        assert self._segment
        return smaller(self._segment, self._count - start)

    def backward(self, cotangents: Sequence[Node]) -> list[Node]:
        """From the cotangents after the last turn to those before the first."""
        b, length, own = self._b, self._segment, len(self._kept)
        if length is None:
            return self._reversed(self._saved, 0, self._count, cotangents)

        def segment(back: int, cotangents: list[Node]) -> list[Node]:
            number = self._segments() - 1 - back
            start, count = number * length, self._length_from(number * length)

            def repeat(turn: int, given: list[Node]) -> list[Node]:
                state = dict(zip(self._kept, given, strict=False))
                following, residuals = self._residuals.again(
                    b, self._counter(start + turn), state, self._heads
                )
                return [*following, *self._pushed(given[own:], turn, residuals)]

            first = [*self._row(self._saved, number), *self._stacks(self._residuals.forms, length)]
            return self._reversed(counted(b, count, first, repeat)[own:], start, count, cotangents)

        return counted(b, self._segments(), cotangents, segment)

    def _reversed(
        self, stacks: Sequence[Node], start: int, count: int, cotangents: Sequence[Node]
    ) -> list[Node]:
        def turn(back: int, cotangents: list[Node]) -> list[Node]:
            row = count - 1 - back
            return self._residuals.backward(
                self._b, self._counter(start + row), self._row(stacks, row), cotangents
            )

        return counted(self._b, count, cotangents, turn)


def _segment_length(turns: int, ratio: float) -> int:
    """For the least memory, if a checkpoint is `ratio` times the residuals of a turn."""
    best = min(max(math.sqrt(turns * ratio), 1), turns)
    near = range(math.ceil(best * _SLACK), math.floor(best / _SLACK) + 1)
    return min(
        (each for each in near if not turns % each), key=lambda each: abs(each - best), default=round(best)
    )
