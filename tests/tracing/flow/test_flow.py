"""Python's own branches and loops on run-time values do what they do in Python."""

import copy
import dataclasses
import enum
import itertools
import math
from typing import NamedTuple

import numpy as np
import pytest
from tracing.agreement import described
from tracing.flow.flow_programs import compare

import samebits as sb

CASES = []
INPUTS = [np.arange(40.0) % 7 - 2, -np.arange(40.0), np.arange(40.0) ** 2 % 11 + 1, np.zeros(40)]


def case(function):
    """It takes a vector of small whole numbers, so that no order of a sum shows."""
    CASES.append(function)
    return function


@case
def both_sides(x):
    if x[1] > 0:
        y = x * 2
    elif x[2] < -1:
        y = x - 1
    else:
        y = -x
    return y


@case
def short_circuits(x):
    k = int(abs(x[3]) * 20)
    inside = k < 40 and x[k] > 0
    either = x[0] or x[1]
    return bool(inside), either, not x[2], 0 < x[5] < 4, x[1] if x[0] > x[1] else x[2]


@case
def early_returns(x):
    if x[1] < 0:
        if x[2] == 0:
            return x + 1, 1
        x[0] = 9
    for i in range(len(x)):
        if x[i] > 8:
            return x * 2, i
    return x.copy(), -1


@case
def break_continue_else(x):
    total, skipped = np.float64(0), 0
    for i, value in enumerate(x):  # noqa: B007
        if value < 0:
            skipped += 1
            continue
        if value > 9:
            break
        total += value
    else:
        total = -total
    return total, skipped, i


@case
def while_with_else(x):
    k = 0
    while k < 40 and x[k] <= 3:
        if x[k] < -20:
            break
        k += 1
    else:
        k += 100
    return k


@case
def endless_until_break(x):
    u = x + 0
    while True:
        v = u + 3
        if v.min() > 10:
            break
        u = v * 1
    return u, v


@case
def nested_breaks(x):
    found = -1, -1
    for i in range(40):
        for j in range(i + 1, 40):
            if x[i] + x[j] == 7:
                found = i, j
                break
        else:
            continue
        break
    return found


@case
def returns_from_an_unrolled_nest(x):
    for scale in 1, 2, 3:
        for i in range(20):
            if x[i] * scale > 9:
                x[0] = scale
                return i
    return -1


@case
def iterators(x):
    out = np.zeros((5, 8))
    for i, j in np.ndindex(5, 8):
        out[i, j] = x[8 * i + j] * i
    for i, j in itertools.product(range(1, 5), range(0, 8, 2)):
        out[i, j] += out[i - 1, j]
    for k, (a, b) in enumerate(zip(reversed(x), x[3:], strict=False), 2):
        out[k % 5, 0] += a * b
    for row in out.T.reshape(20, 2):
        out[0, 0] += row[1]
    for k in reversed(range(3, 39, 3)):
        x[k] = x[k + 1]
    return out


@case
def run_time_bounds(x):
    total = 0
    for i in range(int(x[1]), int(x[2]) * 3, int(x[4]) or 1):
        total += i
    for i in range(int(x[3]), 0, -1):
        total = total * 2 + i
    return total


@case
def rows_are_views(x):
    for k, row in enumerate(x.reshape(20, 2)):
        row *= k
    return x


@case
def double_buffers(x):
    u, v = x, np.zeros(40)
    for _ in range(11):
        v[1:] = u[:-1] + 1
        u, v = v, u
    return u + 0


@case
def double_buffers_until_done(x):
    u, v = x, np.zeros(40)
    while u[5] < 7:
        v[:] = u + 1
        u, v = v, u
    u[0] = 77
    return u + 0


@case
def double_buffers_counted_by_data(x):
    u, v = x, np.ones(40)
    for _ in range(int(x[3])):
        v += u
        u, v = v, u
    return u + v * 2


@case
def three_buffers(x):
    a, b, c = x, x + 1, np.zeros(40)
    for _ in range(20):
        c[:] = b - a
        a, b, c = b, c, a
    return a + 0, b + 0, c + 0


@case
def may_be_the_argument(x):
    u = x
    if x[1] > 0:
        u = u + 1
    u[0] = 50
    x[1] = 60
    return u + 0


@case
def first_turn_writes_the_argument(x):
    u = x
    for _ in range(12):
        u[0] += 1
        u = u + 1
    return u


@case
def starts_as_an_alias(x):
    r = x + 0
    p = r
    for _ in range(10):
        r -= 1
        p = r + p
    return p, r


@case
def may_return_the_argument(x):
    u = x
    while u[1] > 0:
        u = u - 1
    return u


@case
def swaps_new_arrays_under_a_condition(x):
    a, b = x + 1, x + 2
    for k in range(20):
        a = a + 1
        inner = a[1:]
        if x[k] > 0:
            a, b = b, a
        b[1] += k
        x[k] += inner[0]
    return a + 0, b + 0


@case
def one_of_two_rows(x):
    table = x.reshape(4, 10)
    row = table[0] if x[1] > 0 else table[2]
    row[3] = 99
    return table.sum(1)


@case
def keeps_the_best(x):
    best, least = x + 0, np.inf
    for k in range(15):
        trial = (x + k) % 5
        if trial.sum() < least:
            best, least = trial, trial.sum()
    return best, least


@case
def starts_as_none(x):
    previous = None
    for value in x:
        if previous is None or value > previous:
            previous = value
    return previous


@case
def starts_as_a_number(x):
    total, narrow = 0, 0.1
    for k in range(12):
        total = total + x * k
        narrow = narrow * 0.3 + x.astype(np.float32)[k]
    return total, narrow


@case
def set_by_the_first_turn(x):
    for i in range(20):
        if i > 0:
            x[i] += before  # noqa: F821
        before = x[i] * 2  # noqa: F841


@case
def indexes_a_tuple(x):
    weights = tuple(range(20))
    for i in range(20):
        for j in range(i):
            x[j] += weights[i]


@case
def needed_after_the_loop(x):
    n = 1
    for _ in range(12):
        x += 1
        n += n % 3
    return np.zeros(n), "abcdefghijklmnopqrstuvwxyz"[n]


@case
def large_ints(x):
    factorial = 1
    for k in range(1, 30):
        factorial *= k
        x[k] = x[k] + factorial % 7
    return factorial


@case
def break_among_objects(x):
    for k, step in enumerate([np.abs, np.negative, np.sign] * 4):
        x = step(x) + k
        if x[1] > 5:
            break
    return x, k


class Pair(NamedTuple):
    u: np.ndarray
    t: float


@dataclasses.dataclass
class State:
    u: np.ndarray
    steps: int = 0

    def step(self):
        self.u = self.u + 1
        if self.u[1] % 2:
            self.steps += 1


@case
def containers_and_objects(x):
    pair, table, state, other, box = Pair(x, 0.0), {"n": 0}, State(x), State(x), [0, x]
    while pair.u[1] < 9:
        pair = Pair(pair.u + 2, pair.t + 0.5)
        table["n"] += 2
        state.step()
        other = State(other.u * 2, other.steps + 1)
        box[0] -= 1
    return pair.u + 0, pair.t, table, state.u + 0, state.steps, other.u + 0, other.steps, box[0]


@case
def closures(x):
    count = 0

    def visit(value):
        nonlocal count
        if value > 0:
            count += 1
            return value
        return np.float64(0)

    for i in range(40):
        x[i] = visit(x[i]) + sum(x[j] for j in range(i) if x[j] < 3)
    return count


@case
def consumers(x):
    return (
        sum(x),
        max(abs(x[i] - x[i - 1]) for i in range(1, 40)),
        any(value > 5 for value in x),
        all(x[i] >= 0 for i in range(40)),
        min(x),
        x[1] in (-1, 2),
    )


@case
def history(x):
    sums, times, pairs = [x.sum()], [], []
    while sums[-1] < 200:
        x = x + 1
        sums.append(x.sum())
        times.append(len(sums))
        if x[0] % 2:
            pairs.append((x[0], "odd", x[:2] * 1))
    return np.array(sums), times, pairs


@case
def comprehensions(x):
    doubled = [2 * value for value in x]
    positive = [value for value in x if value > 0]
    total = 0.0
    for value in positive:
        total += float(value)
    return np.array(doubled), doubled[3], positive, len(positive), total


@case
def appends_a_view_that_changes(x):
    seen = []
    for _ in range(40):
        x += 1
        seen.append(x)
    return np.array(seen)


@case
def texts(x):
    status = "running"
    for value in x:
        if value > 8:
            status = "large"
        elif value < -8:
            status = "small"
    return status, status == "large", f"{x[0]}" if x[1] > 0 else "none"


@case
def growing(x):
    tail = x[:2]
    while tail.sum() < 60:
        tail = np.concatenate([tail, [abs(tail[-1]) + 1]])
    return tail * 1


@case
def slices(x):
    out = np.zeros(40)
    for i in range(40):
        out[i] = x[:i].sum() + x[i : i + 3] @ x[i : i + 3] + len(x[i::2]) + x[i - 45 :].max()
        out[i:] += x[: 40 - i][::-1]
    return out, x[: int(x[3])] * 2


class Mode(enum.Enum):
    QUIET = 1
    LOUD = 2


@case
def state_machine(x):
    mode, loud = Mode.QUIET, 0
    for value in x:
        if mode is Mode.QUIET:
            mode = Mode.LOUD if value > 2 else mode
        elif value < 0:
            mode = Mode.QUIET
        loud += mode == Mode.LOUD
    return mode, loud


@case
def tables_indexed_by_data(x):
    weights, counts = (0.5, 2, 4.0), [0] * 5
    for _, value in np.ndenumerate(x.reshape(5, 8)):
        counts[int(value) % 5 - 5] += int(2 * weights[int(value) % 3])
    return counts


@case
def may_find_nothing(x):
    for i in range(40):
        if x[i] > 5:
            return i, max(range(40), key=lambda k: x[k]), next((k for k in range(40) if x[k] > 9), -1)
    return None


@case
def a_generator_goes_on(x):
    values = (k * k for k in range(20))
    return x + any(value > 5 for value in values), list(values)


@case
def whole_number_functions(x):
    n = int(x[5]) * 7 + 50
    return math.gcd(n, 12), math.isqrt(n * n - 1), n.bit_length(), math.isclose(x[1], x[2], abs_tol=1)


@case
def catches_its_own(x):
    for i in range(40):
        try:
            if x[i] < 0:
                raise ValueError("negative")
            x[i] += 1
        except ValueError:
            x[i] = 0
        finally:
            x[0] += 1


@case
def powers_of_the_counter(x):
    t = 0.5
    for k in range(12):
        x[k] += (-1) ** k * x[k] ** k + 2.0**-k + t**2 + math.floor(t)
        t += 0.5


@case
def tuples_in_order(x):
    best, at_origin = (0, 0), 0
    for i in range(40):
        here = int(x[i]), i % 3
        if here > best:
            best = here
        at_origin += here == (0, 0) or here != (*here, 1) < (-1,)
    return best, at_origin, min((value, i) for i, value in enumerate(x)), max((x[0], 1), (x[1], 2))


@pytest.mark.parametrize("function", CASES)
def test_like_python(function, device):
    jitted = sb.jit(function, device=device)
    for x in INPUTS:
        ours, theirs = x.copy(), x.copy()
        assert described((jitted(ours), ours)) == described((function(theirs), theirs))


@pytest.mark.parametrize("seed", [*range(9, 14), *range(19, 24)])
@pytest.mark.slow
def test_random_programs(seed):
    assert compare(seed)


def test_prints_in_order(device, capsys):
    def talk(x):
        print("start")
        for i in range(40):
            if x[i] > 2:
                print(f"{i}: {x[i]:.1f}", x[:2])
            elif i % 10 == 0:
                print("tenth")
        print("end", x[0])

    for x in INPUTS:
        talk(x)
        wanted = capsys.readouterr().out
        sb.jit(talk, device=device)(x)
        assert capsys.readouterr().out == wanted


class TooLargeError(Exception):
    pass


def test_raises_what_python_raises(device):
    def check(value, i):
        assert value > -30 and i >= 0 and value < 1e9, "far too small"
        if value > 10:
            raise TooLargeError(f"x[{i}] is {value:.1f}")

    def checked(x):
        with np.errstate(all="ignore"):
            for i in range(40):
                check(x[i], i)
        return x.sum()

    jitted = sb.jit(checked, device=device)
    assert jitted(INPUTS[0]) == INPUTS[0].sum()
    with pytest.raises(AssertionError, match=r"^far too small"):
        jitted(INPUTS[1])
    with pytest.raises(TooLargeError, match=r"^x\[1\] is 11.0$"):
        jitted(np.arange(10.0, 50))


def test_an_int_never_wraps(device):
    def triple(x):
        n = 1
        while x[0] < 100:
            n, x = n * 3, x + 1
        return n

    assert sb.jit(triple, device=device)(np.full(1, 90.0)) == 3**10
    with pytest.raises(OverflowError, match="64 bits"):
        sb.jit(triple, device=device)(np.zeros(1))


def test_an_int_does_not_wrap_in_the_type_of_another_path(device):
    def doubled(data):
        level = 200
        if data[0] > 100:
            level = data[0]
        return level + level

    def lowered(data):
        return max(1, data[0]) - 2

    for function, typed, wrapped in (doubled, 130, 4), (lowered, 9, 7):
        jitted = sb.jit(function, device=device)
        assert jitted(np.array([typed], np.uint8)) == wrapped
        with pytest.raises(OverflowError, match=r"(400|-1) does not fit uint8"):
            jitted(np.zeros(1, np.uint8))


def test_a_huge_int_is_named():
    def digest(data):
        state = 1
        for byte in data:
            state = (state * 31 + int(byte)) & (2**64 - 1)
        return state

    with pytest.raises(sb.CompileError, match=r"(?s)does not fit 64 bits.*np\.uint64"):
        sb.jit(digest)(np.ones(20, np.uint8))


def other_dtype(x):
    y = x
    if x[0] > 0:
        y = x.astype(np.float32)
    return y


def other_rank(x):
    y = x
    if x[0] > 0:
        y = x[0]
    return y


def changes_in_a_loop(x):
    y = x
    while y.sum() > 0:
        y = y[None] - 1
    return y


@pytest.mark.parametrize("function", [other_dtype, other_rank, changes_in_a_loop])
def test_paths_that_disagree_are_named(function):
    with pytest.raises(sb.CompileError, match="`y`") as caught:
        sb.jit(function)(np.ones(3))
    first = function.__code__.co_firstlineno
    lines = {caught.value.where.line - first, *(span.line - first for _, span in caught.value.notes)}
    assert 3 in lines and len(lines) > 1


def test_a_long_loop_that_python_must_run_says_why():
    def lookup(x):
        table = {k: k for k in range(500)}
        for i in range(10**7):
            x += table[i % 5]

    with pytest.raises(sb.CompileError, match="a loop is unrolled because") as caught:
        sb.jit(lookup)(np.ones(3))
    assert "table[i % 5]" in str(caught.value)


def test_the_trace_does_not_grow_with_the_turns():
    def eliminate(a):
        for i in range(len(a)):
            for j in range(i):
                a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]

    assert len({sb.jit(eliminate).explain(np.eye(n)).operations for n in (50, 900)}) == 1


@pytest.mark.filterwarnings("error")
def test_changing_numbers_need_no_new_trace(device):
    class Adam:
        def __init__(self):
            self.m, self.t, self.time, self.counts, self.seen = np.zeros(3), 0, 0.0, [0], [0.5]

        def step(self, g, epoch):
            self.t += 1
            self.time += 0.25
            self.counts[0] += epoch
            self.m = 0.5 * self.m + g
            self.seen.append(self.seen[-1] + len(self.seen))
            return self.m / (1 - 0.5**self.t) + self.time

    plain = Adam()
    ours, step = copy.deepcopy(plain), sb.jit(Adam.step, device=device)
    for epoch in range(30):
        assert described(step(ours, np.ones(3), epoch)) == described(plain.step(np.ones(3), epoch))
        assert described(vars(ours)) == described(vars(plain))


def test_a_condition_may_lie_in_an_argument_or_a_result(device):
    def given(flags, x):
        return np.sort(x) if flags[0] else x * 2

    def returned(flags, x):
        is_set = flags.any()
        return (np.sort(x) if is_set else x * 2), is_set

    def cleared(flags, x):
        while flags[0]:
            x = np.sort(x) + 1
            flags[0] = x.sum() < 20
        return x

    x = np.array([3.0, -1, 4])
    for function in (given, returned, cleared):
        jitted = sb.jit(function, device=device)
        for flags in [np.array([each]) for each in (True, False, True, False)]:
            expected = function(flags.copy(), x)
            np.testing.assert_equal(jitted(flags, x), expected)


def test_text_that_one_path_makes_outlives_the_branch():
    @sb.jit
    def verdict(x):
        if x[0] < 0:
            return f"{x[0]} is among {x[x < 0]}"
        return "fine"

    assert [verdict(np.array([sign, -2.0])) for sign in (-1, 1)] == ["-1.0 is among [-1. -2.]", "fine"]


def test_an_int_is_not_rounded_where_it_meets_a_float():
    @sb.jit
    def excess(x):
        limit = 2**53 + 1 if x[0] > 0 else 0.5
        return limit - 2**53

    assert excess(np.ones(1)) == 1


def test_a_plan_takes_the_branch_of_each_run():
    choose = sb.jit(lambda flags, x: np.sort(x) if flags[0] else x * 2)
    flags, x = sb.asarray(np.array([True])), sb.arange(3.0)
    with sb.record() as plan:
        chosen = choose(flags, x)
    for flag, wanted in (True, [0, 1, 2]), (False, [0, 2, 4]):
        flags[0] = flag
        plan.run()
        assert chosen.tolist() == wanted
