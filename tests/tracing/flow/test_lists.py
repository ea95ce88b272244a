"""Lists and deques that compiled loops and branches change do what they do in Python."""

import copy
import math
from collections import deque

import numpy as np
import pytest
from tracing.agreement import described
from tracing.flow.list_programs import compare

import samebits as sb
from samebits.tracing.core.hints import Hints
from samebits.tracing.traced import trace_until_settled

KEPT, OTHERS = [], []
INPUTS = [np.arange(40) * 5 % 13 - 3, np.arange(40) ** 2 % 11 + 1]


def kept(function):
    """It takes 40 small ints, and none of its long loops may be unrolled."""
    KEPT.append(function)
    return function


def case(function):
    OTHERS.append(function)
    return function


@kept
def joined_by_numpy(x):
    rows = [x[:3] * 1]
    for i in range(37):
        if x[i] > 2:
            rows.append(x[i : i + 3] * i)
    joins = np.stack, np.vstack, np.hstack, np.dstack, np.column_stack, np.concatenate, np.block
    return [join(rows) for join in joins], np.stack(rows, axis=1), np.sum(rows, 0), np.concatenate(rows, None)


@kept
def blocks_after_another_shape(x):
    blocks = [np.ones((2, 5))]
    for i in range(34):
        if x[i] > 2:
            blocks.append(x[i : i + 6].reshape(2, 3) + 0)
    return np.concatenate(blocks, axis=1), np.hstack(blocks)


@kept
def lists_among_arguments(x):
    times, values = [], []
    for i in range(40):
        if x[i] > 0:
            times.append(i)
            values.append(x[i] / 2)
    return np.column_stack((times, values)), np.array([times, values]), x[times], np.dot(times, values)


@kept
def two_types_make_one_array(x):
    values = []
    for value in x:
        if value > 4:
            values.append(0.5)
        elif value > 1:
            values.append(value.astype(np.float32))
    return np.array(values), values


@kept
def slices_and_copies(x):
    found = [v for v in x if v > 1]
    other = found.copy()
    other.append(x[0])
    other.reverse()
    return found[::-1], found[1:], found[-3:], found[2 : x[3] + 9 : 2], other, found + other, [0.5, *found]


@kept
def searches(x):
    found = [v for v in x if v > 1]
    return min(found), max(found), sum(found), 5 in found, x[1] in found, found.count(5), found.index(5)


@kept
def removes(x):
    found = [v for v in x if v > 1]
    found.remove(5)
    del found[x[2] % 4]
    found.insert(int(x[3]), x[0])
    found.insert(-2, x[1])
    return found.pop(3), found


@kept
def backtracks(x):
    steps = []
    for i in range(40):
        steps.append((x[i : i + 1] + np.arange(4)) % 4)
    path = [0]
    for step in reversed(steps):
        path.append(int(step[path[-1]]))
    path.reverse()
    return path


@kept
def permutes(x):
    order = list(range(40))
    for i in range(40):
        j = int(x[i]) * 3
        order[i], order[j] = order[j], order[i]
    return order, x[order]


@kept
def knapsack(x):
    best = [0] * 50
    for weight in abs(x) + 1:
        for room in range(49, weight - 1, -1):
            best[room] = max(best[room], best[room - weight] + weight % 5)
    return best[-1]


@kept
def edit_distance(x):
    before = list(range(41))
    for i, a in enumerate(x, 1):
        row = [i]
        for j, b in enumerate(x[::-1], 1):
            row.append(min(before[j] + 1, row[j - 1] + 1, before[j - 1] + (a != b)))
        before = row
    return before


@kept
def breadth_first(x):
    depth, queue = np.full(40, -1), deque([(0, 0)])
    while queue:
        at, level = queue.popleft()
        if depth[at] < 0:
            depth[at] = level
            queue.extend([((at + int(x[at])) % 40, level + 1), (at * 3 % 40, level + 1)])
    return depth, queue


@kept
def level_by_level(x):
    seen, frontier, levels = [False] * 40, [0], 0
    while frontier:
        following = []
        for at in frontier:
            for step in (1, int(x[at])):
                if not seen[other := (at * 2 + step) % 40]:
                    seen[other] = True
                    following.append(other)
        frontier, levels = following, levels + 1
    return seen, levels


@kept
def lower_hull(x):
    hull = []
    for p in np.stack([np.arange(40), x], 1):
        while len(hull) > 1:
            u, v = hull[-1] - hull[-2], p - hull[-2]
            if u[0] * v[1] > u[1] * v[0]:
                break
            hull.pop()
        hull.append(p)
    return np.array(hull)


@kept
def windows(x):
    window, last, first, sums = [], deque(maxlen=3), deque(maxlen=4), []
    for value in x:
        window.append(value)
        last.append(value)
        first.appendleft(value)
        if len(window) > 5:
            window.pop(0)
        sums.append(sum(window) + last[0] * first[-1] + np.max(last))
    return sums, window, last, first, str(last)


@kept
def queue_goes_round(x):
    queue = deque(range(5))
    for i in range(9000):
        queue.append((queue.popleft() + int(x[i % 40])) % 1000)
    return queue


@kept
def outgrows_its_room(x):
    stack = [x[0]]
    for i in range(9000):
        stack.append(x[i % 40])
        if x[i % 40] == 5:
            stack.pop()
    return np.array(stack)


@kept
def long_arrays_become_lists(x):
    long, total = np.tile(x, 50), 0
    for value in long.tolist():
        total = (total * 31 + value) % 1009
    for a, b in long.reshape(-1, 2).tolist():
        total += a * b
    values = list(long / 2)
    for i in range(1, len(values)):
        values[i] += values[i - 1]
    return total, values, x[x > 3].tolist()


TEXT = bytes(range(256)) * 20


@kept
def checksum(x):
    table, total = [n * n % 251 for n in range(256)], int(x[1])
    for byte in TEXT:
        total = table[(total ^ byte) & 255] + TEXT[total]
    return total


@kept
def stores_while_it_walks(x):
    values = [v for v in x if v > 0]
    for i, value in enumerate(values):
        values[-i] = value + 1
    return values


@kept
def shared_by_two_names(x):
    stack = [1, 2, 3]
    state = {"stack": stack}
    for value in x:
        if value > 5 and stack:
            state["stack"].pop()
        elif value > 2:
            stack.append(int(value))
    return stack, state


@kept
def renamed_as_it_goes(x):
    window, sums = [], []
    for value in x:
        window.append(value)
        if len(window) > 4:
            window = window[1:]
        sums = [*sums, sum(window)]
    return window, sums


@kept
def spells_a_path(x):
    moves = ["start"]
    for value in x:
        if value > 4:
            moves.append("up")
        else:
            moves.append(("left", "right")[value % 2])
    return moves[::-1], " ".join(reversed(moves))


@kept
def pieces_of_unequal_lengths(x):
    pieces = []
    for value in x:
        pieces.append(x[: value % 4] * 2)
    joined = np.concatenate(pieces)
    return joined, pieces.pop(3).sum(), pieces[::-2]


@case
def renamed_on_another_path(x):
    values = [1, 2, 3]
    if x[1] > 1:
        if x[2] > 5:
            values = values[1:]
    else:
        values.append(4)
    return values


@kept
def two_rows_in_turn(x):
    before, row = [0] * 41, [0] * 41
    for a in x[1:]:
        for j in range(40):
            row[j + 1] = before[j] + 1 if a == x[39 - j] else max(before[j + 1], row[j])
        before, row = row, before
    return before


class Window:
    def __init__(self):
        self.values, self.rows = [], deque(maxlen=4)

    def push(self, value):
        self.values.append(value)
        self.values = self.values[-3:]
        self.rows.append(np.arange(2) * value)


@kept
def windows_in_an_object(x):
    window, total = Window(), 0
    for value in x:
        window.push(value)
        total += sum(window.values) + np.sum(window.rows)
    return total, window.values


@case
def keeps_the_types_that_unrolling_tells(x):
    sums, scaled = [0] * 40, [0.1] * 40
    for i in range(2, 40):
        sums[i] = sums[i - 1] + x[i]
        scaled[i] = scaled[i - 2] * 0.3 + x.astype(np.float32)[i]
    return sums, scaled


@case
def large_ints(x):
    numbers = [1] * 100
    for i in range(2, 100):
        numbers[i] = numbers[i - 1] + numbers[i - 2]
    return numbers[-1], math.prod(np.arange(1, 300).tolist()), ([2] + [3] * 5000)[-1] ** 99


@case
def changes_an_item_afterwards(x):
    rows = []
    for i in range(40):
        row = [x[i], i]
        rows.append(row)
    rows[3][1] = 77
    row.append(5)
    return rows


@case
def changes_an_array_after_reading_it(x):
    rows = []
    for i in range(40):
        y = x + i
        rows.append(y)
    last = rows[-1]
    y += 1
    return last + 0


@case
def grows_while_it_is_walked(x):
    values = np.tile(x, 8).tolist()
    for i, value in enumerate(values):
        if i == 319:
            values.append(value)
        x[0] += value


@case
def changes_nested_lists(x):
    pairs = np.tile(x, 15).reshape(-1, 2).tolist()
    pairs[5][0] = 99
    return pairs[4:7]


@pytest.mark.parametrize("function", KEPT + OTHERS)
@pytest.mark.slow
def test_like_python(function, device):
    if function in (edit_distance, two_rows_in_turn) and device == "reference":
        pytest.skip("the interpreter would take a minute")
    jitted = sb.jit(function, device=device)
    for x in INPUTS:
        ours, theirs = x.copy(), x.copy()
        assert described((jitted(ours), ours)) == described((function(theirs), theirs))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_random_programs(seed):
    compare(seed)


@pytest.mark.parametrize("function", KEPT)
def test_long_loops_are_kept(function):
    traced = trace_until_settled(function, (INPUTS[0].copy(),), {}, hints=Hints())
    reasons = {"", "it is short", "it works on constants alone", "Python must give its items"}
    assert "" in traced.loops.values() and set(traced.loops.values()) <= reasons


@pytest.mark.filterwarnings("error")
def test_the_callers_lists_change(device):
    def serve(x, stack, queue, log):
        for value in x:
            stack[int(value) % len(stack)] += 1
            queue.append(queue.popleft() + stack[-1])
            if value > 8:
                log.append(len(log))
        return stack

    jitted, theirs = sb.jit(serve, device=device), ([1, 2, 3], deque([5, 6]), [])
    ours = copy.deepcopy(theirs)
    for x in INPUTS * 6:
        assert described((jitted(x, *ours), ours)) == described((serve(x, *theirs), theirs))


def test_prints_a_list_as_it_is_then(device, capsys):
    def talk(x):
        stack = []
        for value in x:
            if value > 5:
                stack.append(int(value))
            elif stack:
                print(stack, stack.pop())

    talk(INPUTS[0])
    wanted = capsys.readouterr().out
    sb.jit(talk, device=device)(INPUTS[0])
    assert capsys.readouterr().out == wanted != ""


@pytest.mark.parametrize(
    ("use", "kind"),
    [
        (lambda found: found[2], IndexError),
        (lambda found: found[-1], IndexError),
        (lambda found: [5, 6][2 - len(found) // 4], IndexError),
        (lambda found: found.pop(), IndexError),
        (lambda found: deque(found).popleft(), IndexError),
        (lambda found: found.__setitem__(0, 1), IndexError),
        (lambda found: max(found), ValueError),
        (lambda found: found.remove(10), ValueError),
        (lambda found: np.stack(found), ValueError),
    ],
)
def test_raises_where_python_does(use, kind, device):
    def function(x):
        return use([int(value) for value in x if value > 9])

    jitted = sb.jit(function, device=device)
    assert described(jitted(INPUTS[1])) == described(function(INPUTS[1]))
    for run in (function, jitted):
        with pytest.raises(kind):
            run(INPUTS[0])


def counts(x):
    seen = {}
    for value in x:
        seen[value] = seen.get(value, 0) + 1


def neighbours(x):
    lists = [[] for _ in range(5)]
    for value in x:
        lists[value % 5].append(value)


def parents(x):
    parent = [None] * 5
    for value in x:
        parent[value % 5] = value


def one_of_two(x):
    first, second = [1], [2, 3]
    chosen = first if x[0] > 0 else second
    chosen.append(4)
    return first[-1]


def handled(x):
    found = [value for value in x if value > 9]
    try:
        return found.pop()
    except IndexError:
        return -1


def walks_a_queue(x):
    queue = [0]
    for at in queue:
        if x[at] > 0:
            queue.append(at + 1)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (counts, "as a key"),
        (neighbours, "an item of a list"),
        (parents, "not all alike"),
        (one_of_two, "which way a run goes"),
        (handled, "may catch"),
        (walks_a_queue, "changes its length"),
        (lambda x: tuple([value for value in x if value > 9]) * 2, "how many"),
    ],
)
def test_what_cannot_be_followed_is_refused(function, words):
    with pytest.raises(sb.CompileError, match=words) as caught:
        sb.jit(function)(INPUTS[0])
    assert caught.value.where[0] == __file__ and caught.value.fix
