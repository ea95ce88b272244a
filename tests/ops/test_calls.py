"""What all primitives share: options, results, `out=`, memory, and calls that repeat an earlier one."""

import numpy as np
import pytest
from ops.fold_definitions import assert_same, quick_tree, resident, sample, tree_scan, waited

import samebits as sb
from samebits.ops.calls import Call
from samebits.runtime.launch import intercept, submit


def test_results_are_numpys_unless_an_input_is_not(on_device):
    x = sample((5, 301))
    for _ in range(2):
        assert type(sb.ops.sum(x)) is np.float32
        assert type(sb.ops.sum(x, 1)) is np.ndarray
        assert sb.ops.sum(resident(x)).device == sb.device(on_device)


def test_out_may_be_strided_or_overlap_the_input(on_device):
    x = sample(400)
    for place in (np.s_[200:], np.s_[:200], np.s_[200:], np.s_[1:201], np.s_[::2], np.s_[::2]):
        for memory in (x.copy(), resident(x.copy())):
            out, expected = memory[place], x.copy()
            expected[place] = tree_scan(x[:200])
            assert sb.ops.cumsum(memory[:200], out=out) is out
            assert_same(memory, expected)


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"axis": 2}, "no axis 2 in an array of 2 axes"),
        ({"axis": -3}, "no axis -3"),
        ({"axis": (0, -2)}, "repeats an axis"),
        ({"axis": 1.0}, "axis=1.0 is not valid"),
        ({"axis": True}, "axis=True is not valid"),
        ({"order": "fast"}, "choose from 'tree', 'serial'"),
        ({"dtype": "text"}, "is not a dtype"),
        ({"out": [0.0]}, "`out` is a `list`"),
        ({"out": np.zeros(5, np.float32)}, r"the result is float32 of shape \(\)"),
        ({"out": np.zeros(())}, "`out` is float64"),
        ({"out": np.broadcast_to(np.float32(0), ())}, "read-only"),
    ],
)
def test_bad_options_name_the_users_line(options, why):
    x = sample((5, 301))
    sb.ops.sum(x, axis=1)
    with pytest.raises(sb.LaunchError, match=why) as raised:
        sb.ops.sum(x, **options)
    assert "test_calls.py" in str(raised.value)


@pytest.mark.parametrize("x", [None, "text", np.ones(2, object), np.ones(2, ">f4"), np.ma.ones(2)])
def test_inputs_that_are_no_arrays_of_numbers(x):
    with pytest.raises(sb.LaunchError, match="`x`"):
        sb.ops.sum(x)


def test_a_repeated_call_plans_nothing_and_reads_its_own_arrays(compiled, monkeypatch):
    def run(seed):
        x, index = sample(140_001, seed=seed), sample(999, np.uint8, seed)
        backwards = np.concatenate([np.float32([0]), tree_scan(x[99::-1])[:-1]])[::-1]
        return [
            (sb.ops.sum(resident(x)), quick_tree(x)),
            (sb.ops.cumsum(resident(x), out=resident(np.empty_like(x))), tree_scan(x)),
            (sb.ops.scan(resident(x[:100]), exclusive=True, reverse=True), backwards),
            (sb.ops.bincount(resident(index), minlength=256), np.bincount(index, minlength=256)),
            *zip(sb.ops.histogram(resident(x[:50]), 9), np.histogram(x[:50], 9), strict=True),
        ]

    results = run(0)
    monkeypatch.delattr(Call, "launch")
    for actual, expected in results + run(1) + run(2):
        assert_same(actual, expected)


def test_what_depends_on_data_is_planned_again(compiled):
    x = resident(sample((5, 5)))
    for value in (0, 1, 0):
        assert sb.ops.bincount(resident(np.uint8([value]))).shape == (value + 1,)
        assert_same(sb.ops.sum(x, np.array(value)), sb.ops.sum(x, value))


def test_an_empty_numpy_array_gives_numpys_result_each_time(compiled):
    for _ in range(2):
        assert type(sb.ops.sum(np.zeros(0))) is np.float64
        assert type(sb.ops.sort(np.zeros(0))) is np.ndarray


def test_a_repeated_call_blames_its_own_line(compiled):
    x = resident(sample(3000))
    sb.ops.segment_reduce(x, resident(np.array([0, 5])))
    with pytest.raises(sb.LaunchError, match=r"\[5, 0\]"):
        waited(sb.ops.segment_reduce(x, resident(np.array([5, 0]))))


def test_handlers_see_a_repeated_call(compiled):
    x, seen = resident(sample(100)), []
    total = sb.ops.sum(x)
    with intercept(lambda launch: (seen.append(launch), submit(launch))):
        assert_same(sb.ops.sum(x), total)
    assert len(seen) == 1


@pytest.mark.parametrize("name", ["sum", "max", "argmax", "cumsum"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((1 << 20,), 0), ((1025, 1024), 0), ((257, 4096), 0), ((4096, 257), 1), ((40_000, 17), 0)],
)
def test_scratch_is_under_a_hundredth_of_the_input(execution, monkeypatch, name, dtype, shape, axis):
    x, taken, scratch = np.zeros(shape, dtype), [], Call.scratch
    monkeypatch.setattr(Call, "scratch", lambda *args: taken.append(scratch(*args)) or taken[-1])
    monkeypatch.setattr(Call, "launch", lambda *args, **sizes: None)
    result = getattr(sb.ops, name).__wrapped__(x, axis, device="reference")
    assert sum(view.nbytes for view in taken) - result.nbytes < x.nbytes / 100
