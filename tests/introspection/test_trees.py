"""Nested values are walked in order, named as a user would write them, and put together again."""

from collections import namedtuple
from dataclasses import dataclass

from samebits.introspection import trees

Point = namedtuple("Point", "x y")


@dataclass
class Cell:
    depth: object


def test_a_flattened_value_is_rebuilt():
    value = {"a": [1, Point(2, (3,))], "b": Cell(4), "c": {}}
    leaves, structure = trees.flatten(value)
    assert leaves == [1, 2, 3, 4] == list(trees.leaves(value).values())
    assert trees.rebuild(structure, iter(leaves)) == value


def test_the_caller_says_what_a_container_is():
    found = trees.leaves((1, Point([2], (3,))), trees.tuple_items)
    assert {trees.spelled("p", path): leaf for path, leaf in found.items()} == {
        "p[0]": 1,
        "p[1].x": [2],
        "p[1].y[0]": 3,
    }


def test_keys_align_in_any_order_but_not_with_positions():
    _, structure = trees.flatten({0: "a", 1: "b"})
    assert trees.aligned({1: "d", 0: "c"}, structure, lambda part: part) == ["c", "d"]
    assert trees.aligned(["c", "d"], structure, lambda part: part) is None


def test_a_value_that_holds_itself_is_reached_once():
    outer = [inner := []]
    inner += [outer, inner]
    assert list(map(id, trees.reachable(outer, iter))) == [id(outer), id(inner)]
