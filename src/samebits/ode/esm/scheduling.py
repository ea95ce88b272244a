"""Put a graph's terms in order, gathering those that can be computed as one array operation.

Compiling takes time in proportion to the number of operations, and not to their lengths. So a large model

    k1 = A1 * exp(B1 / T);  k2 = A2 * exp(B2 / T);  ...      becomes      k = A * exp(B / T)

with tables A and B. A small one stays scalar, which keeps it in registers. So does one that is too irregular,
and the model then rolls its scalars into loops. All forms give the same bits.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from enum import IntEnum

from samebits.ode.esm.operations import LOOKUPS, OPERATIONS
from samebits.ode.esm.terms import Terms

MOST_SCALAR_CODE = 500  # in one stage, by `Operation.size`
LEAST_VECTOR_CODE = 8  # that an array operation replaces
MOST_VECTOR_STEPS = 100  # in one stage, since each is a kernel
LEAST_MEAN_CODE = 100  # of a stage for each of those, or loops over scalars compile sooner

_WAITING = {"product": 1, "sum": 2}  # all reactions' speeds come together, and then all their sums


class Stage(IntEnum):
    """When a value changes. Stages share no operation, so that a model can hoist the early ones."""

    NEVER = 0
    PARAMETERS = 1
    FORCING = 2
    TIME = 3
    STATE = 4


class Schedule:
    """`steps` are groups of terms with one op, each after those that it reads."""

    def __init__(self, terms: Terms, roots: Iterable[int], variables: Mapping[str, Stage]) -> None:
        self._terms = terms
        self.stages: dict[int, Stage] = {}
        work: dict[Stage, list[int]] = defaultdict(list)
        for number in terms.behind(roots):
            op, args, data = terms[number]
            if args:
                self.stages[number] = max(Stage.PARAMETERS, *(self.stages[each] for each in args))
                work[self.stages[number]].append(number)
            else:
                leaves = {"number": Stage.NEVER, "time": Stage.TIME}
                self.stages[number] = variables[data] if op == "variable" else leaves[op]
        self.steps = [step for stage in sorted(work) for step in self._steps(work[stage])]

    def _steps(self, numbers: list[int]) -> list[list[int]]:
        if (code := self._code(numbers)) > MOST_SCALAR_CODE:
            steps: list[list[int]] = []
            for group in self._groups(numbers):
                steps += [group] if self._code(group) >= LEAST_VECTOR_CODE else [[each] for each in group]
            if sum(len(step) > 1 for step in steps) <= min(MOST_VECTOR_STEPS, code / LEAST_MEAN_CODE):
                return steps
        return [[each] for each in numbers]

    def _code(self, numbers: list[int]) -> int:
        terms = map(self._terms.__getitem__, numbers)
        return sum(len(args) if op in _WAITING else OPERATIONS[op].size for op, args, _ in terms)

    def _kind(self, number: int) -> tuple[str, Hashable]:
        op, args, data = self._terms[number]
        if op == "^":  # a fixed exponent has no derivative, whose log(base) could be NaN
            return op, tuple(self.stages[each] for each in args)
        if op in LOOKUPS:
            return op, tuple(table.shape for table in data)
        return op, None if op == "sum" else data

    def _groups(self, numbers: list[int]) -> Iterator[list[int]]:
        """List scheduling: the term at the head of the longest chain goes, with all of its kind that can."""
        users: dict[int, list[int]] = {number: [] for number in numbers}
        lacking = Counter[int]()
        for number in numbers:
            for arg in users.keys() & self._terms[number].args:
                users[arg].append(number)
                lacking[number] += 1
        chain: dict[int, int] = {}
        for number in reversed(numbers):
            chain[number] = 1 + max((chain[user] for user in users[number]), default=0)

        ready: dict[Hashable, list[int]] = defaultdict(list)
        queue: list[tuple[int, int, int]] = []
        done: set[int] = set()

        def offer(number: int) -> None:
            ready[self._kind(number)].append(number)
            heapq.heappush(queue, (_WAITING.get(self._terms[number].op, 0), -chain[number], number))

        for number in numbers:
            if not lacking[number]:
                offer(number)
        while queue:
            if (first := heapq.heappop(queue)[-1]) in done:
                continue
            group = sorted(ready.pop(self._kind(first)))
            done.update(group)
            yield group
            for user in (user for number in group for user in users[number]):
                lacking[user] -= 1
                if not lacking[user]:
                    offer(user)
