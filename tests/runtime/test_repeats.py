"""A launch that has run often takes a native shortcut, which must notice how the next one differs."""

from typing import NamedTuple

import numpy as np
import pytest

import samebits as sb
from samebits.runtime.dispatch.known import RUNS_BEFORE_A_SHORTCUT

OFFSET = 0


class Pair(NamedTuple):
    first: object
    second: object


@sb.kernel
def blend(x, out, pair, count, bias, table: sb.Const):
    i = sb.global_id()
    extra = 0 if bias is None else bias
    out[i] = x[i] * pair[0] + pair[1] + count * (i + 1) + extra + table[0] + OFFSET


def usual():
    arguments = {"x": np.arange(8.0), "out": np.zeros(8), "pair": (np.float32(2), 0.5), "count": 3}
    return arguments | {"bias": None, "table": (1, 2)}


def wear_in(kernel, *args, **options):
    for _ in range(RUNS_BEFORE_A_SHORTCUT + 3):
        kernel.launch(*args, **options)


def outcome(changes, **options):
    arguments = usual() | {name: make() for name, make in changes.items()}
    try:
        blend.launch(*arguments.values(), **{"threads": 8} | options)
    except sb.Error as error:
        return str(error)
    return np.asarray(arguments["out"]).tolist()


def read_only():
    return np.broadcast_to(np.zeros(8), 8)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"x": lambda: np.arange(8.0) + 5, "pair": lambda: (np.float32(-7), 1e300), "count": lambda: -9},
        {"x": lambda: np.arange(8)},
        {"x": lambda: np.arange(16.0)[::2]},
        {"x": lambda: np.arange(7.0)},
        {"x": lambda: np.zeros((8, 1))},
        {"x": lambda: list(range(8))},
        {"x": lambda: np.ma.zeros(8)},
        {"out": read_only},
        {"pair": lambda: (np.float32(2),)},
        {"pair": lambda: Pair(np.float32(2), 0.5)},
        {"count": lambda: 1 << 40},
        {"count": lambda: 1 << 70},
        {"bias": lambda: 4.0},
        {"table": lambda: (5, 2)},
    ],
    ids=lambda changes: ",".join(changes),
)
def test_other_arguments_give_what_the_reference_gives(changes):
    expected = outcome(changes, device="reference")
    wear_in(blend, *usual().values(), threads=8)
    assert blend._shortcut
    assert outcome(changes) == expected


def test_options_settings_captures_and_handlers_are_heeded(monkeypatch):
    arguments = usual()

    def after_wearing_in(**options):
        wear_in(blend, *arguments.values(), threads=8)
        return outcome({}, **options)

    whole = after_wearing_in()
    assert after_wearing_in(threads=4) == whole[:4] + [0] * 4
    assert "not valid" in after_wearing_in(threads=8.0)
    assert "but not both" in after_wearing_in(groups=1)
    assert "not valid" in after_wearing_in(device="abacus")
    wear_in(blend, *arguments.values(), threads=8)
    with sb.record() as plan:
        assert outcome({}) == [0] * 8
    assert len(plan) == 1
    wear_in(blend, *arguments.values(), threads=8)
    monkeypatch.setitem(globals(), "OFFSET", 100)
    assert outcome({}) == [value + 100 for value in whole]
    monkeypatch.undo()
    wear_in(blend, *arguments.values(), threads=8)
    monkeypatch.setenv("SAMEBITS_DEVICE", "abacus")
    assert "not valid" in outcome({})


def test_a_list_that_changes_in_place():
    arguments = usual()
    blend.launch(*(arguments | {"table": [1, 2]}).values(), threads=8)
    arguments["table"] = [1, 2]
    wear_in(blend, *arguments.values(), threads=8)
    arguments["table"][0] = 1001
    blend.launch(*arguments.values(), threads=8)
    assert arguments["out"][0] == 1004.5


@sb.kernel
def pick(x, out, at, a, b, c, d, e):
    out[0], out[1], out[2], out[3], out[4], out[5] = x[at], a, b, c, d, e


def test_device_arrays_every_sort_of_scalar_and_a_fault():
    x, out = sb.arange(4.0), sb.zeros(6)
    wear_in(pick, x, out, 0, True, np.True_, np.int8(1), np.float16(1), np.uint64(1), threads=(1,))
    assert pick._shortcut
    scalars = False, np.False_, np.int8(-5), np.float16(-0.5), np.uint64(7)
    pick.launch(x + 1, out, 3, *scalars, threads=(1,))
    assert out.tolist() == [4, 0, 0, -5, -0.5, 7]
    with pytest.raises(sb.BoundsError, match=r"(?s)read x\[4\].*launched here\n +pick.launch\(x, out, 4,"):
        pick.launch(x, out, 4, *scalars, threads=(1,))
    with pytest.raises(sb.LaunchError, match="different devices"):
        pick.launch(sb.arange(4.0, device="reference"), out, 3, *scalars, threads=(1,))
