"""Python's `is` of two floats, which decides whether a NaN matches in a tuple.

Each is followed back along the paths by which it came. Where those meet, the answer is a new label value.
"""

from __future__ import annotations

from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.joins import Path, merge
from samebits.frontend.semantics.values import ScalarValue, boolean
from samebits.ir.nodes import Const, Jump, Loop, Value
from samebits.ir.types import BOOL

_Pair = tuple[ScalarValue, ScalarValue]


def is_one_object(emit: Emitter, first: ScalarValue, second: ScalarValue) -> Value:
    if any(isinstance(s.value, Const) and s.value.number == s.value.number for s in (first, second)):
        return boolean(False).value  # no NaN, so `==` has the answer
    emit.follows_objects = True
    answers: dict[_Pair, ScalarValue] = {}
    pending = [(first, second)]  # a chain may be too long for recursion
    while pending:
        a, b = pair = pending.pop()
        source = max(pair, key=lambda scalar: scalar.serial).source
        if pair in answers:
            continue
        if a.serial == b.serial or not source:
            answers[pair] = boolean(a.serial == b.serial)
        elif isinstance(source, LoopHead):
            answers[pair] = ScalarValue(source.carry(emit, pair))
        else:
            jumps = [path.jump for path in source]
            earlier = [(_brought_by(jump, a), _brought_by(jump, b)) for jump in jumps]
            emit.spend(len(jumps))
            if unknown := [each for each in earlier if each not in answers]:
                pending += [pair, *unknown]
            else:
                answers[pair] = merge(emit, "", list(map(Path, jumps, map(answers.__getitem__, earlier))))
    return answers[first, second].value


def _brought_by(jump: Jump, scalar: ScalarValue) -> ScalarValue:
    paths = () if isinstance(scalar.source, LoopHead) else scalar.source
    return next((path.scalar for path in paths if path.jump is jump), scalar)


class LoopHead:
    """What the scalars at a loop's head are on entry and after a turn, each by its serial number."""

    def __init__(self, loop: Loop) -> None:
        self.entries: dict[int, ScalarValue] = {}
        self._ends: dict[int, ScalarValue] = {}
        self._loop = loop
        self._repeat: Jump | None = None
        self._carried: dict[frozenset[int], Value] = {}
        self._unanswered: list[_Pair] = []

    def carry(self, emit: Emitter, pair: _Pair) -> Value:
        """A value of the head, which says whether the two are one object as a turn starts."""
        key = frozenset(scalar.serial for scalar in pair)
        if key not in self._carried:
            value = self._carried[key] = Value(BOOL)
            # This comes first, since by way of an outer loop it may add other pairs here.
            initial = is_one_object(emit, *(self.entries.get(s.serial, s) for s in pair))
            self._loop.head.values.append(value)
            self._loop.initial.append(initial)
            self._unanswered.append(pair)
            self._answer(emit)
        return self._carried[key]

    def close(self, emit: Emitter, repeat: Jump, ends: dict[int, ScalarValue]) -> None:
        self._repeat, self._ends = repeat, ends
        self._answer(emit)

    def _answer(self, emit: Emitter) -> None:
        repeat, self._repeat = self._repeat, None  # an answer may ask more, and those must come after it
        while repeat and self._unanswered:
            pair = self._unanswered.pop(0)
            repeat.values.append(is_one_object(emit, *(self._ends.get(s.serial, s) for s in pair)))
        self._repeat = repeat
