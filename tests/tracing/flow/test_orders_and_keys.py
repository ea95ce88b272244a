"""Sorting, heaps, searches and dicts do what they do in Python where only a run knows the values."""

import bisect
import enum
import heapq
import math
from types import SimpleNamespace

import numpy as np
import pytest
from tracing.agreement import described

import samebits as sb

INPUTS = [(np.arange(12) * 5 % 7 - 3) * 0.5, (np.arange(12) ** 2 % 5 - 1) * -0.5]


class Phase(enum.Enum):
    UP = 1.0
    DOWN = -2.0


def sorts(x):
    pairs = [(value, -at) for at, value in enumerate(x) if value < 1]
    pairs.sort(reverse=True)
    scores = {"a": x[0], "b": x[1], "c": 0.0}
    ranked = sorted(scores.items(), key=lambda pair: -pair[1])
    return sorted(x), pairs, ranked, heapq.nlargest(7, range(12), key=lambda at: x[at])


def heaps(x):
    heap = [(0.0, -1)]
    for at, value in enumerate(x):
        heapq.heappush(heap, (float(value), at))
    return heapq.heappop(heap), heap


def searches(x):
    known, ordered = [x[0], x[1], x[7]], []
    for value in x:
        bisect.insort(ordered, value)
    is_earlier = ("b" if x[0] > 0 else "c") < ("c" if x[1] > 0 else "a")
    return (
        is_earlier,
        known.index(max(known)),
        known.count(x[0]),
        ordered,
        bisect.bisect_left((-1, 0, 1), x[2]),
    )


def looks_up(x):
    counts, phase, level = {"low": 0, "high": 0}, Phase.UP, 0.0
    for value in x:
        counts["low" if value < 0 else "high"] += 1
        level += phase.value + {0: 10, 0.5: 20, None: 30}.get(value, 0)
        phase = Phase.DOWN if value in {-1, 1} else Phase.UP
    return counts, level, phase.name, (int(x[1]), 2) in {(1, 2): 0, 1: 0}, np.float32(x[1] / 10) in {0.1}


def snapshots(x):
    taken = {"first": None}
    for step in range(1_000_000):
        x = x + 1
        if step % 3 == 0:
            taken[step % 9] = x
            taken[f"at {step}"] = {"side": "up" if x[0] > 5 else "down"}
        if x[0] > 12:
            break
    taken["last"] = step
    return taken


def sets_attributes(x):
    made = SimpleNamespace()
    for k in range(40):
        vars(made)[f"x{k % 2}"] = {"a": 1, "b": 2, None: 3}["a" if x[1] > 0 else "b"] * k
    return made


def reads_what_it_stored(x):
    halves = {0: x[0]}
    for k in range(1, 40):
        halves[k] = halves[k - 1] / 2
    return halves


def series(x):
    n, total = 0, 0.0
    while abs(term := (-1) ** n * x[0] / math.factorial(n)) > 1e-9:
        n, total = n + 1, total + term
    return total, math.comb(n + 50, n), math.perm(n, 3), math.lcm(n, 10)


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(sorts, marks=pytest.mark.slow),
        heaps,
        searches,
        looks_up,
        snapshots,
        sets_attributes,
        reads_what_it_stored,
        series,
    ],
)
def test_does_what_python_does(function):
    jitted = sb.jit(function, device="reference")
    for x in INPUTS:
        assert described(jitted(x)) == described(function(x))


def test_a_counter_as_a_key_needs_no_new_trace():
    class Logger:
        def __init__(self):
            self.step, self.sums = 0, {}

        def note(self, x):
            self.step += 1
            self.last = self.sums[self.step] = x * self.step

    ours, theirs, note = Logger(), Logger(), sb.jit(Logger.note, device="reference")
    for _ in range(12):  # the eighth trace would warn
        note(ours, INPUTS[0]), theirs.note(INPUTS[0])
    assert described(ours) == described(theirs)


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda x: {0: 1, 1: 2}[x[2]], KeyError),
        (lambda x: [x[2], x[3]].index(7), ValueError),
        (lambda x: sorted(x), sb.LaunchError),
        (lambda x: [x[0], x[2]].count(x[1]), sb.LaunchError),
    ],
)
def test_raises_when_it_runs(function, kind):
    with pytest.raises(kind):
        sb.jit(function, device="reference")(np.array([np.nan, np.nan, 2, 3]))


def spells(x):
    text = ""
    while x[0] > 0:
        text, x = text + "-", x - 1
    return text


def leaves_a_generator(x):
    def halves(y):
        while True:
            y = y / 2
            yield y

    for half in halves(x):
        if half[0] < 1:
            return half


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: sorted([(x[0], "b"), (x[1], "a")]), "must be numbers"),
        (lambda x: sorted(x.reshape(3, 4), key=np.sum)[0].fill(0), "picked from a list"),
        (lambda x: len({value: at for at, value in enumerate(x)}), "reads a dict"),
        (spells, "`text` takes another form"),
        (leaves_a_generator, "goes on with a generator"),
    ],
)
def test_what_cannot_be_followed_is_refused(function, words):
    with pytest.raises(sb.CompileError, match=words) as caught:
        sb.jit(function)(INPUTS[0].copy())
    assert caught.value.where[0] == __file__ and caught.value.fix
