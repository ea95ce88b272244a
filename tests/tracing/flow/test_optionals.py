"""A value that is None on some paths behaves as it does on the path taken."""

import contextlib
import io

import numpy as np
import pytest
from tracing.agreement import agrees, described

import samebits as sb

VALUES = np.array([-1, 3.3, 4.7, 1, -5, 9.1, 2, 6, -5, 3, 5, 8])


def least_positive(x):
    best = None
    for i in range(len(x)):
        if x[i] > 0 and (best is None or x[i] < x[best]):
            best = i
    print(best, [best], isinstance(best, int), best == 3, not best)
    return best, best or -1


def best_record(x):
    best = None
    for i, value in enumerate(x):
        if value < 0:
            continue
        if best is None or value > best["value"]:
            best = {"at": (i, "positive"), "value": value, "before": x[:i] * 2}
    return [best]


def first_above(x, limit):
    for i, value in enumerate(x):
        if value > limit:
            return i
    return None


def from_a_helper(x):
    found, out = [], np.zeros(len(x), int)
    for k in range(len(x)):
        found.append(at := first_above(x, x[k] + 6))
        if at is not None:
            out[k] = at
    return found, out


def spells(x):
    events, start = [], None
    for i, value in enumerate(x):
        if value > 0 and start is None:
            start = i
        elif value <= 0 and start is not None:
            events.append((start, i, x[start:i].max()))
            start = None
    return events, start


def made_on_demand(x):
    total = None
    for value in x:
        if value > 2:
            if total is None:
                total = np.zeros(3)
            total += value
    text = f"{(total, 1)}"
    if total is not None:
        total[0] = 0
    return total, text


class Tracker:
    def __init__(self):
        self.best = None

    def see(self, value):
        if self.best is None or value > self.best:
            self.best = value


def in_an_attribute(x):
    tracker = Tracker()
    for value in x:
        if value > 0:
            tracker.see(value)
    return tracker


def matched(x):
    last = None
    for value in x:
        if value < 0:
            last = [value, "negative"]
    match last:
        case None:
            return 0
        case [value, _]:
            return value


def as_an_option(x):
    """Only unrolling can tell that NumPy is given None."""
    limit = None
    for i in range(12):
        if i == 5:
            limit = x[2]
        x = np.clip(x + 1, -3, limit)
    return x


def outcome(function, x):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        return described(function(x.copy())), printed.getvalue()


@pytest.mark.parametrize(
    "function",
    [
        least_positive,
        best_record,
        from_a_helper,
        spells,
        made_on_demand,
        in_an_attribute,
        matched,
        as_an_option,
    ],
)
def test_like_python(function):
    jitted = sb.jit(function, device="reference")
    for x in VALUES, -abs(VALUES), abs(VALUES):
        assert outcome(jitted, x) == outcome(function, x)


def test_on_a_device(device):
    agrees(spells, VALUES, device=device)


def test_a_use_without_a_test_faults_if_it_is_none():
    @sb.jit(device="reference")
    def where_largest(x):
        largest, place = 0, None
        for i, j in np.ndindex(x.shape):
            if x[i, j] > largest:
                largest, place = x[i, j], (i, j)
        row, column = place
        return row, column

    assert where_largest(VALUES.reshape(3, 4)) == (1, 1)
    with pytest.raises(sb.LaunchError, match=r"(?s)is None in this run.*row, column = place"):
        where_largest(-np.ones((3, 4)))


def test_the_other_values_must_be_alike():
    def pick(x):
        found = None
        if x[0] > 0:
            found = 1.0
        if x[1] > 0:
            found = x
        return found, 0

    with pytest.raises(sb.CompileError, match=r"`found` is .* on one path"):
        sb.jit(pick, device="reference")(VALUES)


def test_tuples_with_two_nans_are_not_guessed_at():
    @sb.jit(device="reference")
    def largest(x):
        best = 0.0, 0
        for i in range(len(x)):
            best = max(best, (float(x[i]) + best[0] * 0, i))
        return best

    assert largest(VALUES) == (9.1, 5)
    twice = sb.jit(lambda x: (float(x[0]), 0) < (float(x[1]), 1), device="reference")
    assert not twice(np.array([np.nan, 1]))
    with pytest.raises(sb.LaunchError, match="two NaNs meet"):
        twice(np.array([np.nan, np.nan]))
