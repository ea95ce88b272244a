"""A plan gives what its calls would give, or refuses."""

import contextlib
import copy
import functools
import operator
import runpy
import textwrap
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import samebits as sb
from samebits.runtime.recorder import guard_recording


def test_a_plan_refuses_to_run_while_a_guard_fails():
    x, state = sb.zeros(2), {"valid": True}
    with sb.record() as inner:
        guard_recording(lambda: state["valid"], "the rate")
        x[:] = 1
    with sb.record() as outer:
        inner.run()
    state["valid"] = False
    for use in (inner.run, inner.profile, outer.run):
        with pytest.raises(sb.LaunchError, match="the rate has changed since the plan was recorded"):
            use()
    assert x.tolist() == [0, 0]
    state["valid"] = True
    outer.run()
    assert x.tolist() == [1, 1]


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_number_that_a_kernel_captured_is_never_stale(is_warm):
    settings, x = types.ModuleType("settings"), np.zeros(1)

    @sb.kernel
    def grow(x):
        x[0] += settings.rate

    settings.rate = 1
    if is_warm:
        grow.launch(np.zeros(1), threads=1)
    with sb.record() as plan:
        grow.launch(x, threads=1)
        settings.rate = 10  # the block's own change belongs to the recording
        grow.launch(x, threads=1)
    plan.run(2)
    assert x[0] == 22
    settings.rate = 100
    with pytest.raises(sb.LaunchError, match="a value that kernel `grow` reads from outside has changed"):
        plan.run()


@sb.kernel
def advance(old, new):
    i = sb.global_id()
    new[i] = old[i] + 1


def clear(array, really=True):
    if really:
        array[...] = 0


without_source = eval("lambda array: array.fill(0)")


class Holder:
    def __init__(self, array):
        self._array = array

    @property
    def field(self):
        return self._array

    def __call__(self):
        self.field[...] = 0


class Simulation:
    def __init__(self):
        self.old, self.new = np.zeros((2, 4))

    def step(self):
        self.old[:] = self.new
        advance.launch(self.old, self.new, threads=4)


@pytest.fixture
def record_around(tmp_path):
    """Record lines before and after a launch that reads `a` and writes `b`."""

    def record(before, after=""):
        lines = f"{before}\nadvance.launch(a, b, threads=4)\n{after}"
        (script := tmp_path / "block.py").write_text(
            "with sb.record('cpu') as plan:\n" + textwrap.indent(lines, "    ")
        )
        both = np.zeros((2, 4))
        given = {"a": both[0], "b": both[1], "both": both, "fields": {"b": both[1]}, "ours": sb.zeros(4)}
        given |= {"cleaner": functools.partial(clear, both[1]), "copy": copy}
        return runpy.run_path(script, globals() | given | {"simulation": Simulation(), "verbose": False})

    return record


@pytest.mark.parametrize("is_before", [True, False])
@pytest.mark.parametrize(
    "line",
    [
        "b[:] = 0",
        "b.fill(0)",
        "b *= 1",
        "b[1:][0] = 0",
        "np.copyto(b, 0)",
        "np.multiply(a, 2, out=b)",
        "np.add.at(b, [0], 0)",
        "fields['b'][-1] = 0",
        "clear(b)",
        "for each in (a, b): clear(array=each)",
        "for k in range(4): b[k] = 0",
        "a, b = b, a; a[:] = 0; a, b = b, a",
        "simulation.step()",
        "a[:] = b",
        "dt = 0.1 * b.max()",
        "ours[:] = b * 2",
        "ours[:] = b[2]",
        "norm = np.linalg.norm(both)",
        "if np.sum(b) > 0: pass",
        "if not a.any(): b[:] = 0",
        "(b if a.sum() == 0 else a)[:] = 0",
        "for k in range(2): both[k] = 0",
        "for field in fields.values(): field[:] = 0",
        "for name, field in fields.items(): field.flat = 0",
        "[clear(each) for each in (a, b)]",
        "(lambda: b.fill(0))()",
        "clear(*[b], **{})",
        "def reset(): b[:] = 0\nreset()",
        "Holder(b).field[:] = 0",
        "Holder(b)()",
        "functools.partial(clear, b)() if verbose else cleaner()",
        "b.reshape(2, 2).T[0] = 0",
        "text = f'{b[0]}'",
        "old = copy.deepcopy(b)",
        "without_source(b)",
    ],
)
def test_numpy_may_not_use_an_array_that_the_plan_writes(record_around, line, is_before):
    with pytest.raises(
        sb.LaunchError, match=r"(?s)NumPy (does this at once|leaves alone).*sb\.asarray"
    ) as caught:
        record_around(line) if is_before else record_around("", line)
    assert caught.value.where.file in (__file__, "<string>", caught.value.notes[0][1].file)


@pytest.mark.parametrize(
    "line",
    [
        "a[:] = 0",
        "n = len(b) + b.shape[0] + np.size(b) + a.sum()",
        "ours[:] = b",
        "ours += b[::-1]",
        "ours[:] = np.sin(ours) * b",
        "np.add(ours, b, out=ours)",
        "sb.asarray(b)[:] = 0",
        "sb.ops.sum(b.reshape(2, 2).T)",
        "c = np.zeros_like(b); c[:] = 1",
        "for k in range(1): both[k] = 0",
        "clear(b, really=False)",
        "if verbose: print(b)",
        "if len(a) > 4 or isinstance(b, sb.Array): b[:] = 0",
        "for k in range(3):\n    if k > 5: ours[:] = 0",
        "ours[:] = b / sb.ops.sum(ours)",
        "kept = [b]; kept.append(Holder(b))",
        "Holder(a).field[:] = 0",
        "c = b; c = np.ones(4); c[:] = 0",
        "fields['b'] = sb.asarray(b); fields['b'][:] = 0",
        "later = lambda: b.sum()",
        "assert b is not None",
    ],
)
def test_what_is_recorded_or_harmless_is_not_refused(record_around, line):
    made = record_around(line)
    made["plan"].run(2)
    assert made["b"].tolist() == [1] * 4


@pytest.mark.parametrize("length", [4, 100_000])
@pytest.mark.parametrize("changed", [0, 1])
def test_a_change_by_any_route_is_refused(device, length, changed):
    arrays = np.zeros((2, 2 * length))[:, ::2]
    with pytest.raises(sb.LaunchError, match="changed on the host"), sb.record(device) as plan:
        advance.launch(*arrays, threads=length)
        operator.setitem(arrays, (changed, -1), 5)
    with pytest.raises(sb.LaunchError, match="its recording failed"):
        plan.run()


def test_a_change_that_is_undone_between_calls_is_refused():
    sign, out = np.ones(1), sb.zeros(3)
    with pytest.raises(sb.LaunchError, match="changed on the host"), sb.record():
        for k in range(3):
            sign[0] = (-1) ** k
            advance.launch(sign, out[k:], threads=1)


@sb.func
def halve(i, current):
    return current[i] // 2


def test_a_recorded_fixpoint_warns_if_any_run_fails_to_converge(device):
    start = sb.full(3, 1000, device=device)
    with sb.record() as inner:
        result = sb.fixpoint(halve, start, max_iterations=6)
        start[:] = result.state
    with sb.record() as outer:
        inner.run()
    for plan in (inner, outer):
        start[:] = 1000
        with pytest.warns(sb.ConvergenceWarning, match="after 6 passes") as caught:
            plan.run(2)
        assert result.converged and [each.filename for each in caught] == [__file__]
        with warnings.catch_warnings(action="error"):
            plan.run()


def test_a_plan_and_the_function_that_it_recorded_take_turns_with_their_temporaries():
    spread = sb.jit(lambda x: np.cumsum(np.cumsum(x + 1)[::-1])[::-1] + 0)
    inputs = np.zeros(50_000), np.ones(50_000)
    expected = [spread(x) for x in inputs]
    with sb.record() as plan:
        result = spread(inputs[0])
    runs = [lambda: plan.run() or result, lambda: spread(inputs[1])]
    with ThreadPoolExecutor(2) as threads:
        assert all(
            threads.map(lambda k: all(np.array_equal(runs[k](), expected[k]) for _ in range(300)), (0, 1))
        )


@sb.kernel
def count_up(x):
    x[sb.global_id()] += 1


def test_a_thread_that_starts_in_the_block_cannot_launch():
    x = sb.zeros(4)
    for work in (lambda: count_up.launch(x, threads=4), lambda: x.fill(1), lambda: sb.ops.sum(x)):
        work()
        x.fill(0)
        with pytest.raises(sb.LaunchError, match="another thread is recording") as caught:
            with sb.record(), ThreadPoolExecutor(1) as pool:
                pool.submit(work)  # nobody asks for its error
        assert caught.value.where.file == __file__ and not x.numpy().any()


def test_an_older_thread_may_launch_on_its_own_arrays_only():
    x, own = sb.zeros(4), sb.zeros(4)
    with ThreadPoolExecutor(1) as pool:

        def count_elsewhere(array):
            pool.submit(lambda: count_up.launch(array, threads=len(array))).result()

        count_elsewhere(own)
        with sb.record() as plan:
            count_elsewhere(own)
            count_up.launch(x, threads=4)
        plan.run(times=3)
        assert (x.tolist(), own.tolist()) == ([3] * 4, [2] * 4)
        with pytest.raises(sb.LaunchError, match="another thread is recording"), sb.record():
            count_elsewhere(x[1:])
            count_up.launch(x, threads=4)
        with pytest.raises(sb.LaunchError, match="another thread is recording"), sb.record():
            count_elsewhere(own)


def copied_back(x):
    new = x.copy()
    count_up.launch(new, threads=4)
    x[:] = new


def summed(x):
    counts = np.zeros(len(x))
    count_up.launch(threads=4, x=counts)
    return counts[1:].sum()


def scaled(x):
    counts = np.zeros_like(x)
    count_up.launch(counts, threads=4)
    counts *= 2


def cleared(x):
    try:
        x[:] = 0
    finally:
        count_up.launch(x, threads=4)


@pytest.mark.parametrize("step", [copied_back, summed, scaled, cleared])
def test_numpy_may_not_use_what_a_step_makes_and_has_a_kernel_write(step):
    x = np.zeros(4)
    with pytest.raises(sb.LaunchError, match="NumPy does this at once"), sb.record():
        step(x)


def test_numpy_may_prepare_an_array_inside_the_block():
    x = np.zeros(4)
    with sb.record() as plan:
        counts = np.ones_like(x)
        counts[0] = counts.sum()
        count_up.launch(counts, threads=counts.size)
        count_up.launch(counts.reshape(-1)[1:], threads=len(counts) - 1)
    plan.run()
    assert counts.tolist() == [5, 3, 3, 3]


def test_a_block_that_is_entered_by_other_code_is_searched():
    x = np.zeros(4)

    @contextlib.contextmanager
    def recording():
        with sb.record() as plan:
            yield plan

    with pytest.raises(sb.LaunchError, match="NumPy does this at once"), recording():
        cleared(x)
    with pytest.raises(sb.LaunchError, match="NumPy does this at once"), contextlib.ExitStack() as stack:
        stack.enter_context(sb.record())
        cleared(x)


def test_a_block_without_source_may_only_launch_on_numpys_arrays():
    names = {"sb": sb, "count_up": count_up, "x": np.zeros(4)}
    block = "x[:] = 0\nwith sb.record() as plan:\n    count_up.launch(x, threads=x.size)\n"
    exec(block + "plan.run(2)\nx *= 2", names)
    assert names["x"].tolist() == [4] * 4
    with pytest.raises(sb.LaunchError, match="no source"):
        exec(block + "    x[:] = 4", names)
