"""`samebits check` and `samebits verify`, as a CI job would run them."""

import json
import os
import sys
import textwrap

import pytest
from systems import needs_fork
from typer.testing import CliRunner

from samebits.cli import app

KERNELS = """
import sys
import numpy as np
import samebits as sb

@sb.kernel
def fill(out, value):
    out[sb.global_id()] = value

@sb.kernel
def total(out, race):
    if race:
        out[0] += sb.global_id()

@sb.kernel
def last(out):
    sb.atomic_exchange(out, 1, sb.global_id())

@sb.kernel
def spin(out):
    while out[0] == 0:
        pass

out = np.zeros(8, np.int64)
"""
RACE_LINE = KERNELS.split("\n").index("        out[0] += sb.global_id()") + 1
FIRST_LINE = KERNELS.count("\n") + 1


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))

    def run(command, body, *arguments):
        script = tmp_path / "script.py"
        script.write_text(KERNELS + textwrap.dedent(body).lstrip("\n"))
        result = CliRunner().invoke(app, [command, str(script), *arguments], catch_exceptions=False)
        return result.exit_code, json.loads(result.stdout) if "--json" in arguments[:1] else result.stdout

    return run


def test_check_runs_the_script_unchanged(run, tmp_path, capfd):
    (tmp_path / "neighbour.py").write_text("VALUE = 5")
    body = """
        import neighbour
        for step in range(7):
            fill.launch(out, neighbour.VALUE + step, threads=8)
        print(__name__, sys.argv[1:], out[0])
        sys.exit(0)
    """
    code, text = run("check", body, "-n5", "--size", "3", "--", "--all")
    assert code == 0 and "Checked 3 of 7 launches: the first 3 of each kernel and shape" in text
    assert capfd.readouterr().out.splitlines() == ["__main__ ['-n5', '--size', '3', '--all'] 11"]


def test_check_finds_a_late_race_only_with_all(run, capfd):
    body = "for step in range(5): total.launch(out, step == 4, threads=8)\nsb.arange(9)\nprint('done')"
    code, report = run("check", body, "--json")
    assert (code, report["ok"], report["checked"], report["first"]) == (0, True, 3, 3)
    assert report["unchecked_library_launches"] == 1
    assert [text.splitlines() for text in capfd.readouterr()] == [[], ["done"]]
    code, report = run("check", body, "--json", "--all")
    assert (code, report["format"], report["checked"]) == (1, "samebits check script 1", 5)
    assert [(f["kernel"], f["kind"], f["lines"]) for f in report["findings"]] == [
        ("total", "race", [RACE_LINE])
    ]


def test_check_sees_other_threads_merges_shapes_and_ends_a_hang(run):
    body = """
        import threading
        for n in (4, 8):
            thread = threading.Thread(target=lambda: total.launch(out.copy(), True, threads=n))
            thread.start()
            thread.join()
        spin.launch(out, threads=1)
    """
    code, report = run("check", body, "--json", "--max-steps", "50")
    assert code == 1 and [finding["kind"] for finding in report["findings"]] == ["race", "hang"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "body", "code", "words"),
    [
        ("check", "raise ValueError('\\x1b')", 2, r"it raised ValueError: \x1b"),
        ("check", "import os; os._exit(0)", 2, "ended abruptly"),
        ("check", "fill.launch(out, 1, threads=9)", 1, "bounds: "),
        ("check", "", 2, "nothing was checked"),
        ("check", "sb.ops.sum(out)", 0, "more inside samebits"),
        ("verify", "np.exp(out)", 2, "samebits ran nothing"),
        ("verify", "sys.exit(3)", 2, "it exited with status 3"),
    ],
)
def test_exit_codes(run, command, body, code, words):
    result = run(command, body)
    assert result[0] == code and words in result[1]


def test_verify_passes_a_sound_script_and_shows_its_output_once(run, capfd):
    body = """
        assert not sb.verify(last, out, threads=64, devices="reference", group_sizes=32).ok
        same_fill = sb.zeros(4)
        for step in range(9):
            print(step, end="")
            fill.launch(sb.zeros(4), step, threads=4)
    """
    code, report = run("verify", body, "--json", "--launches", "3")
    assert (code, report["format"], report["divergences"]) == (0, "samebits verify script 1", [])
    assert {entry["configuration"]["device"] for entry in report["compared"]} >= {"reference", "cpu"}
    assert all(entry["launches"] == 3 for entry in report["compared"])
    assert capfd.readouterr() == ("", "012")


def test_verify_names_the_first_launch_and_element(run):
    body = """
        fill.launch(out, 1, threads=8, device="cpu")
        last.launch(out, threads=64, device="cpu")
        last.launch(out, threads=99, device="cpu")
    """
    code, report = run("verify", body, "--json", "--devices", "reference")
    (found,) = report["divergences"]
    assert code == 1 and found["configuration"]["variant"] == "reversed"
    assert (found["launch"], found["kernel"], found["launched"]["line"]) == (2, "last", FIRST_LINE + 1)
    assert (found["array"], found["index"], found["expected"], found["actual"]) == ("out", [1], "63", "0")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            "fill.launch(out, times, threads=8)",
            "out[0] is 2, not 1 (8 elements differ); `value` differed before",
        ),
        ("for _ in range(times): fill.launch(out, 1, threads=8)", "the count of launches is 2, not 1"),
        ("assert times == 1, 'too many'", "the script did not finish: it raised AssertionError: too many"),
    ],
)
@pytest.mark.slow
def test_verify_blames_a_script_that_looks_at_its_device(run, body, words):
    body = f"times = 1 if sb.device().name == 'reference' else 2\n{body}"
    code, text = run("verify", body, "--devices", "reference,cpu")
    assert code == 1 and words in text and "reference (reversed) parts" not in text


def test_verify_fails_on_an_absent_device(run):
    code, text = run("verify", "", "--devices", "cuda:99")
    assert code == 1 and text.startswith("cuda:99: ")


IN_A_POOL = """
    from multiprocessing.pool import ThreadPool
    def work(n):
        {}.launch(np.empty(8, np.int64), {}threads=n)
    ThreadPool(3).map(work, [8, 2, 5, 3])
"""


def test_verify_compares_the_launches_of_other_threads(run):
    code, report = run("verify", IN_A_POOL.format("fill", "n, "), "--json", "--devices", "reference")
    assert (code, report["launches"], report["compared"][0]["launches"]) == (0, 4, 4)
    code, text = run("verify", IN_A_POOL.format("last", ""), "--devices", "reference")
    assert code == 1 and "a thread's launch, of kernel `last`" in text and "out[1] is 0, not" in text


def test_check_waits_for_threads_and_sees_child_processes(run):
    body = """
        import multiprocessing, threading
        def race():
            total.launch(out, True, threads=8)
        if __name__ == "__main__":
            threading.Timer(0.1, last.launch, (out,), {"threads": 8}).start()
            multiprocessing.get_context("spawn").Process(target=race).start()
    """
    code, report = run("check", body, "--json")
    assert code == 1 and sorted(finding["kind"] for finding in report["findings"]) == ["order", "race"]


@needs_fork
def test_verify_gives_no_verdict_on_a_child_process(run):
    body = "import os\nchild = os.fork()\nfill.launch(out, 1, threads=8)\nchild and os.wait()"
    code, report = run("verify", body, "--json", "--devices", "reference")
    assert (code, report["ok"]) == (2, False) and "child process" in report["inconclusive"]


def test_verify_passes_over_what_a_launch_does_not_write(run):
    body = """
        import os
        unwritten = np.full(8, os.getpid())
        fill.launch(unwritten, 1, threads=4)
        sb.jit(lambda x: x.__setitem__(slice(6), 7))(unwritten)
    """
    assert run("verify", body, "--devices", "reference")[0] == 0


@pytest.mark.parametrize(
    "call",
    ["sb.ops.cumsum(x)", "sb.jit(lambda: np.multiply(x, 2, out=y))()", "plan.run()"],
    ids=["result", "captured", "plan"],
)
@pytest.mark.slow
def test_verify_compares_the_results_of_samebits_own_routines(run, call):
    body = f"""
        x, y = np.arange(8.0) + (sb.device().schedule.order == "reversed"), np.zeros(8)
        with sb.record() as plan:
            sb.ops.cumsum(x, out=y)
        {call}
    """
    code, text = run("verify", body, "--devices", "reference")
    assert code == 1 and "reference (reversed) parts at a call of samebits" in text
