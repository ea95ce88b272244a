"""What Python can tell about equal values: which objects they are, and the order in a set."""

import collections
import random

import numpy as np
import pytest

import samebits as sb

pytestmark = pytest.mark.filterwarnings("ignore:.*was traced")

Point = collections.namedtuple("Point", "x y")
MAKERS = {
    "tuple": lambda: tuple([1, "a"]),  # noqa: C409
    "tuple of floats": lambda: tuple([1.5, 2.5]),  # noqa: C409
    "named tuple": lambda: Point(1, 2.5),
    "string": lambda: "".join(["fa", "st"]),
    "float": lambda: float("0.5"),
    "int": lambda: int("1000"),
    "NumPy's scalar": lambda: np.float32(2),
    "list": lambda: [1],
    "dict": dict,
    "range": lambda: range(3),
    "frozenset": lambda: frozenset([1, 2]),
}


@pytest.fixture(autouse=True)
def _on_the_reference():
    with sb.device("reference"):
        yield


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_is_follows_objects_that_are_equal(make):
    held, first, second = {}, make(), make()
    functions = [
        lambda x, a, b: x + (held["a"] is held["b"]),
        lambda x, a, b: x + (held["nested"][0] is not held["table"][-1]),
        lambda x, a, b: x + (a is b),
        lambda x, a, b: x + (b is first),
        lambda x, a, b: x + (id(held["a"]) == id(b)),
    ]
    for function in functions:
        jitted = sb.jit(function)
        for a, b in [(first, first), (first, second), (second, second), (second, first), (first, first)]:
            held.update(a=a, b=b, nested=(a, None), table=[*range(20), b])
            assert jitted(1.0, a, b) == function(1.0, a, b)


def test_a_nan_is_found_by_its_identity():
    held = {}
    functions = [
        lambda x, v: x + (v is np.nan),
        lambda x, v: x + (v in (None, np.nan)),
        lambda x, v: x + held["row"].count(np.nan),
        lambda x, v: x + (held["row"][1] in {np.nan: 1}),
    ]
    for function in functions:
        jitted = sb.jit(function)
        for v in (np.nan, float("nan"), np.nan):
            held["row"] = ("a", v)
            assert jitted(1.0, v) == function(1.0, v)


def test_a_computed_number_has_no_identity():
    with pytest.raises(sb.CompileError, match="which object a number is"):
        sb.jit(lambda x: (np.nan if x > 0 else x) is np.nan)(1.0)


def test_a_class_that_stands_for_a_dtype_may_change():
    class Real:
        dtype = np.dtype("f4")

    function = sb.jit(lambda x: x.astype(Real))
    assert function(np.ones(2)).dtype == "f4"
    Real.dtype = np.dtype("f8")
    assert function(np.ones(2)).dtype == "f8"


def test_sets_made_from_a_set_have_pythons_order():
    generator, held = random.Random(0), {}

    def derived():
        members = held["set"]
        made = [
            members | {7},
            members - {3},
            {1, 2} ^ members,
            members.copy(),
            set(members),
            frozenset(members),
        ]
        return [list(each) for each in (members, *made, {*members, 5})], repr(members)

    function = sb.jit(derived)
    for _ in range(20):
        held["set"] = members = set(generator.sample(range(300), 40))
        for member in generator.sample(sorted(members), generator.randrange(38)):
            members.remove(member)
        assert function() == derived()


def test_a_set_that_was_changed_has_no_order():
    members = {8, 1}
    assert sb.jit(lambda: members.add(4) or (sorted(members | {2}), min(members)))() == ([1, 2, 4, 8], 1)
    for use in (list, lambda each: [*(each - {1})], repr, set.pop):
        with pytest.raises(sb.CompileError, match="order of a set"):
            sb.jit(lambda use=use: members.add(3) or use(members))()
    assert members == {1, 4, 8}
