"""The liveness example, against what functions really read when they run."""

import colorsys
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import samebits as sb

example = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples" / "liveness.py")))


def total_of(items, fallback, unused):
    total = -1
    total = 0
    for item in items:
        try:
            total += int(item)
        except ValueError:
            total += fallback
    spare = total  # noqa: F841
    return total


def test_loops_and_handlers_keep_variables_alive(device):
    first = total_of.__code__.co_firstlineno
    with sb.device(device):
        rows, dead = example.liveness(total_of), example.dead_stores(total_of)
    on_entry = {instruction.positions.lineno: live for instruction, live, _ in reversed(rows)}
    assert on_entry[first + 1] == {"items", "fallback"}
    assert on_entry[first + 5] == {"total", "item", "fallback"}
    assert on_entry[first + 9] == {"total"}
    assert dead == [(first + 1, "total"), (first + 8, "spare")]


def test_what_is_live_in_a_library_function_is_bound_when_it_runs():
    rows = example.liveness(colorsys.rgb_to_hls)
    live_at, seen = {instruction.offset: live for instruction, live, _ in rows}, []

    def trace(frame, event, _):
        if event == "line":
            seen.append((live_at[frame.f_lasti], set(frame.f_locals)))
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        colorsys.rgb_to_hls(0.1, 0.5, 0.9)
    finally:
        sys.settrace(previous)
    assert seen[0][0] == {"r", "g", "b"}
    assert all(live <= bound for live, bound in seen)
    assert seen[-1][0] == {"h", "l", "s"}


def test_it_prints_each_line(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["liveness.py"])
    example.main()
    printed = capsys.readouterr().out
    assert "def rgb_to_hls(r, g, b):" in printed
    assert printed.endswith("never read: nothing\n")
