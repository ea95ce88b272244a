"""What a function did before an exception that only some runs raise is done, and the message is whole."""

import contextlib
import traceback

import numpy as np
import pytest

import samebits as sb

VALUES = np.tile([3.0, -1, 4, 1, -5, 9, 2, 6, -5, 3, 5, 8], 3)
INPUTS = [VALUES, -VALUES, VALUES / 16, VALUES * 2]
CASES = []


def case(function):
    CASES.append(function)
    return function


def doubled(value):
    if value > 8:
        raise ValueError(f"{value} is too large")
    if value < -6:
        raise AssertionError("too small")
    return value * 2


class Model:
    def __init__(self):
        self.steps, self.u, self.history = 0, np.zeros(36), []

    def __call__(self, value):
        return doubled(value)

    @property
    def peak(self):
        return doubled(self.u.max())


@case
def prints_of_earlier_turns(model, x):
    for i in range(36):
        x[i] = doubled(x[i])
        print(i, x[i])
    return len(x[x > 0])


@case
def stores_before_and_after(model, x):
    model.steps += 1
    model.u = x + 1
    model.history.append(float(model(x[4]) + model.peak))
    model.steps += 10
    return model.steps


@case
def a_solver_that_gives_up(model, x):
    for _ in range(40):
        x *= 0.96875
        model.history.append(float(x.max()))
        if x.max() < 2:
            break
    else:
        raise RuntimeError(f"stuck at {x[:2]}")


@case
def cleaning_up(model, x):
    try:
        for value in x:
            if value > 8:
                raise ValueError(int(value))
    finally:
        model.steps += 1


@case
def reporting_what_was_caught(model, x):
    try:
        for value in x:
            if value > 8:
                raise ValueError(f"{value} is too large")
    except ValueError as error:
        print(error)


@case
def every_path_raises(model, x):
    def fail():
        if x[0] > 0:
            raise KeyError("positive")
        raise ValueError("negative")

    print("before")
    fail()
    print("after")


@case
def an_array_in_the_message(model, x):
    if (x > 7).any():
        raise ValueError(f"too large at {np.flatnonzero(x > 7)}")


@case
def many_numbers_in_the_message(model, x):
    if x[0] < 0:
        raise ValueError(f"{x[0]} {x[1]} {x[2]} {x[3]} {x[4]} {x[5]} {int(x[6])}")


def counted(model, value):
    model.steps += 1
    return doubled(value)


@case
def a_helper_within_finally(model, x):
    try:
        counted(model, x[5])
        counted(model, x[4] * 2)
    finally:
        model.steps += 100
        print("done", model.steps)


class Noting:
    def __init__(self, model, swallows=False):
        self.model, self.swallows = model, swallows

    def __enter__(self):
        self.model.steps += 10

    def __exit__(self, kind, error, _):
        print("left", kind is None, error)
        return self.swallows


@case
def a_helper_within_with(model, x):
    with Noting(model), np.errstate(all="ignore"):
        for value in x:
            model.history.append(float(counted(model, value)))


@case
def a_manager_that_swallows(model, x):
    with Noting(model, swallows=True):
        counted(model, x[5])
        model.steps += 100
    with contextlib.suppress(ValueError, AssertionError):
        counted(model, x[11] * 2)
    return model.steps


@case
def two_exceptions_through_one_finally(model, x):
    try:
        if x[0] > 4:
            raise KeyError("large")
        model.steps += 1
        if x[0] < 0:
            raise ValueError(f"{x[0]} is negative")
    finally:
        model.steps += 10


@case
def a_caller_that_catches(model, x):
    for value in x:
        try:
            model.history.append(float(counted(model, value)))
        except (ValueError, AssertionError) as error:
            print("skipped:", error)


@case
def a_caller_that_raises_another(model, x):
    try:
        counted(model, x[5])
    except Exception as error:
        raise RuntimeError(f"failed: {error}") from error


@case
def a_caller_that_catches_one_class(model, x):
    try:
        counted(model, x[5])
    except ValueError:
        model.steps += 10
    else:
        model.steps += 100


@case
def the_rest_adds_an_attribute_and_changes_a_type(model, x):
    model.last = None
    counted(model, x[5])
    model.last = x[:2].tolist()
    model.extra = float(x[0])


@case
def a_generator_in_a_sum(model, x):
    model.steps += 1
    return sum(counted(model, value) for value in x)


@case
def stores_into_an_argument(model, x):
    x[0] = 1
    doubled(x[5])
    x[0] = 2
    x[1:] += 1


@case
def stores_only_afterwards(model, x):
    doubled(x[5])
    x += 1


@case
def stores_of_earlier_turns(model, x):
    for i in range(36):
        x[i] = doubled(x[i])


def outcome(function, model, x, capsys):
    try:
        result = function(model, x)
        result = result if result is None else int(result)
    except (AssertionError, KeyError, RuntimeError, ValueError) as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        result = type(error), str(error), [each.lineno for each in frames if each.filename == __file__]
    arrays = [sb.asarray(each).numpy().tolist() for each in (model.u, x)]
    return result, capsys.readouterr().out, {**vars(model), "u": 0, "history": list(model.history)}, arrays


@pytest.mark.parametrize("place", [np.array, lambda x: sb.asarray(x.copy())], ids=["numpy", "device"])
@pytest.mark.parametrize("function", CASES, ids=lambda each: each.__name__)
def test_does_what_python_does(function, place, capsys):
    jitted, ours, theirs = sb.jit(function), Model(), Model()
    for x in INPUTS:
        assert outcome(jitted, ours, place(x), capsys) == outcome(function, theirs, x.copy(), capsys)


def test_a_loop_that_raises_and_prints_is_kept():
    assert "unrolled" not in sb.jit(prints_of_earlier_turns).explain(Model(), VALUES).text


def from_a_callback(x):
    print("before")
    return list(map(doubled, (x[5], x[0])))


def from_a_generator(x):
    def doubles():
        yield doubled(x[5])
        yield doubled(x[0])

    print("before")
    return [each for each in doubles()]  # noqa: C416


@pytest.mark.parametrize("function", [from_a_callback, from_a_generator])
def test_what_cannot_be_done_is_named(function):
    jitted = sb.jit(function)
    assert jitted(VALUES / 2) == [9, 3]
    with pytest.raises(sb.LaunchError, match="did not make its assignments and prints") as caught:
        jitted(VALUES)
    assert "raise ValueError" in str(caught.value) and str(caught.value.__cause__) == "9.0 is too large"


def test_with_nothing_to_lose_a_callback_raises_its_own_exception():
    with pytest.raises(ValueError, match=r"^9\.0 is too large$"):
        sb.jit(lambda x: list(map(doubled, (x[5], x[0]))))(VALUES)
