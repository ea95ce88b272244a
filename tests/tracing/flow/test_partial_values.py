"""Variables that only some paths set, results of unlike types, and tuples whose length only a run knows."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
from tracing.agreement import described

import samebits as sb

INPUTS = [np.arange(12.0) * 5 % 7 - 3, np.arange(12.0) ** 2 % 5 - 1]


def set_when_better(x):
    least = np.inf
    for at, row in enumerate(x.reshape(-1, 1)):
        if row[0] < least:
            least, best, where = row[0], row * 2, at
    return best, [where + k for k in range(2)]


def set_in_a_while(x):
    while x.max() > 1:
        half = x / 2
        x = half + 0
    return half


def set_without_else(x):
    total = 0.0
    for at, value in enumerate(x):
        if value < 0:
            sign = -1
        elif value >= 0:
            sign = 1
        if at:
            total += sign * before  # noqa: F821
        before = value  # noqa: F841
    return total


def starts_as_a_placeholder(x):
    best, momentum = 0, 0
    for at in range(12):
        momentum = momentum / 2 + x
        if x[at] > 2:
            best = momentum + 1
    return best


def sets_entries(x):
    found, notes = {"ok": False}, SimpleNamespace()
    for at, value in enumerate(x):
        if value < -1:
            notes.low = value
        if value == -2:
            found["ok"], found["at"] = True, at
            break
    found["last"] = notes.last = at
    return found, notes


def catches_the_first_read(x):
    for value in x:
        try:
            total = total + value
        except NameError:
            total = value
    return total


def gives_unlike_results(x):
    if x[0] < -2:
        return "too low"
    return x * 2


def mixes_numbers(x):
    return [x[0] > -2 if x[1] > 1 else 0, (x[0] if x[1] > 1 else 1j) * 2]


def transposes(x):
    rows = [(at, value) for at, value in enumerate(x) if value > 0]
    places, values = zip(*rows)  # noqa: B905
    return places, np.array(values), max(values), values[-1], values[1:], len(tuple(rows))


def copies_what_was_joined(x):
    return copy.deepcopy({"x": x if x[0] < -2 else x * 2})


@pytest.mark.parametrize(
    "function",
    [
        *(set_when_better, set_in_a_while, set_without_else, starts_as_a_placeholder, catches_the_first_read),
        *(sets_entries, gives_unlike_results, mixes_numbers, transposes, copies_what_was_joined),
    ],
)
def test_does_what_python_does(function):
    jitted = sb.jit(function, device="reference")
    for x in INPUTS:
        assert described(jitted(x)) == described(function(x))


@pytest.mark.parametrize(
    ("function", "name"),
    [(set_in_a_while, "half"), (set_without_else, "sign"), (starts_as_a_placeholder, "best")],
)
def test_a_run_that_reads_it_too_soon_raises(function, name):
    with pytest.raises(sb.LaunchError, match=f"`{name}` .* before it has its real value") as caught:
        sb.jit(function, device="reference")(np.full(12, np.nan))
    assert caught.value.where[0] == __file__


def test_the_callers_object_gains_an_attribute_only_in_a_run_that_sets_it():
    def fit(model, x):
        if x[0] < -2:
            model.low = x[0]

    ours, theirs, jitted = SimpleNamespace(), SimpleNamespace(), sb.jit(fit, device="reference")
    for x in (INPUTS[1], INPUTS[0], INPUTS[1]):
        jitted(ours, x), fit(theirs, x)
        assert described(ours) == described(theirs)


def test_a_deep_copy_is_traced_again_only_if_its_parts_are_shared_in_another_way():
    jitted = sb.jit(lambda a, b: copy.deepcopy([a, b]), device="reference")
    for pair in [(np.ones(2), np.ones(2)) for _ in range(9)] + [
        (INPUTS[0][:2],) * 2
    ]:  # the eighth trace warns
        assert described(jitted(*pair)) == described(copy.deepcopy(list(pair)))
