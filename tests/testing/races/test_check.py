"""`sb.check` and `sb.checking`: their reports, their limits, and what they refuse."""

import json
import pickle
import re
import tracemalloc

import numpy as np
import pytest
from testing.races.corpus import CORPUS

import samebits as sb
from samebits.backends.reference import budget
from samebits.runtime.launch import intercept
from samebits.testing.races import Audit, copy_arguments

lost_update = CORPUS["lost_update"].kernel


def report_of(name, fixed=False, **options):
    kernel, arguments, sizes = CORPUS[name]
    return sb.check(kernel, *arguments(), fixed, **sizes | options)


def text_of(report):
    return re.sub(r"\S+/(\w+\.py):\d+", r"\1", str(report))


def test_a_race_in_full():
    assert text_of(report_of("tile_without_barrier")) == (
        "test_check.py: kernel `tile_without_barrier`, 128 threads in groups of 64, on the reference: "
        "1 finding\n"
        "\n"
        "race: threads 63 and 0, of one group, touch tile[63] with nothing ordering them "
        "(128 accesses in all)\n"
        "  corpus.py: thread 63 writes tile[63]\n"
        "      tile[t] = x[sb.global_id()]  # race\n"
        "      ^^^^^^^\n"
        "  corpus.py: thread 0 reads tile[63]\n"
        "      out[sb.global_id()] = tile[63 - t]  # race\n"
        "                            ^^^^^^^^^^^^\n"
        "  fix: put sb.barrier() between the two"
    )


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("lost_update", "sb.atomic_add(total, index, value)"),
        ("histogram", "sb.atomic_add(bins, index, value)"),
        ("tree_sum_trusting_lockstep", "between one turn of the loop and the next; not even a subgroup"),
        ("flag_cleared_on_the_back_edge", "between one turn of the loop and the next"),
        ("barrier_across_groups", "sb.barrier() orders one group only"),
        ("shifted_views", "`source` and `target` overlap in memory"),
        ("inside_a_helper", "called from here\n      bump(counts,"),
        (
            "slots_from_a_counter",
            "out[0] is 1 under the schedule forward, but 128 under the schedule reversed",
        ),
        ("slots_from_a_counter", "sb.grid_scan"),
        ("left_neighbour_at_the_edge", "thread 0 of kernel `left_neighbour_at_the_edge` read u[-1]"),
        ("false_assertion", "assert: thread 127 of kernel `false_assertion`"),
        ("spins_on_another_thread", "must not wait for another"),
    ],
)
def test_a_finding_names_its_cause_and_fix(name, words):
    assert words in str(report_of(name))


@pytest.mark.parametrize(
    ("name", "array", "index", "threads", "count"),
    [
        ("first_and_last_of_many", "out", (0,), (0, 69_999), 1),
        ("more_threads_than_elements", "out", (100,), (100,), 28),
        ("runs_into_the_next_row", "a", (0, 8), ((0, 7),), 3),
        ("slots_from_a_counter", "out", (0,), (0, 127), 128),
    ],
)
def test_a_finding_has_a_witness(name, array, index, threads, count):
    [finding] = report_of(name).findings
    assert (finding.array, finding.index, finding.threads, finding.count) == (array, index, threads, count)


@pytest.mark.parametrize("name", ["flag_cleared_across_groups", "atomic_flag_cleared_across_groups"])
def test_a_flag_is_safe_within_one_group(name):
    assert report_of(name, group_size=128).ok


def test_a_clean_report_says_what_it_covers():
    text = str(report_of("lost_update", fixed=True))
    assert all(words in text for words in ("no findings", "reference", "reversed", "shuffled", "no proof"))


def test_json_has_a_version_and_the_witness():
    report = report_of("runs_into_the_next_row")
    data = json.loads(json.dumps(report.to_json()))
    [finding] = data["findings"]
    assert (data["format"], data["ok"], data["threads"]) == ("samebits check 1", False, [3, 8])
    assert (finding["kind"], finding["index"], finding["threads"]) == ("bounds", [0, 8], [[0, 7]])
    assert finding["lines"] == [finding["places"][0]["line"]] == [*report.findings[0].lines]


def test_a_million_races_are_one_finding_in_little_memory():
    x = np.ones(1 << 20, np.int64)
    tracemalloc.start()
    [finding] = sb.check(lost_update, x, np.zeros(1, np.int64), False, threads=len(x)).findings
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(x) <= finding.count <= 2 * len(x) and peak < 32 << 20


def test_ghost_cells_and_prints_are_silent(capsys):
    @sb.kernel(bounds="zero")
    def shift(x, out):
        print("hello")
        out[sb.global_id()] = x[sb.global_id() - 1]

    assert sb.check(shift, np.ones(4), np.ones(4), threads=9).ok
    assert sb.check(shift, np.ones(0), np.ones(0), threads=0).ok
    assert capsys.readouterr().out == ""


@sb.kernel
def loops(out, n, step, which: sb.Const):
    i, k = sb.global_id(), 0
    if which == "range":
        for _ in range(0, n + i, step):
            k += 1
    elif which == "nested":
        for _ in range(n // 100):
            for _ in range(100):
                k += 1
    elif which == "float":
        t = 0.0
        while t < n:
            t += 0.5 * step
    elif which == "cycle":
        while k < n:
            k = (k + step) % 700
    elif which == "late":
        while k < n:
            k += 1 if i != 3000 else step
    out[i] = k


@pytest.mark.parametrize(
    ("which", "n", "step", "thread"),
    [
        ("range", 1000, 1, None),
        ("nested", 1000, 1, None),
        ("float", 500, 1, None),
        ("range", 10**12, 1, 0),
        ("float", 500, 0, 0),
        ("float", 500, -1, 0),
        ("cycle", 1000, 1, 0),
        ("late", 100, 0, 3000),
    ],
)
def test_the_default_budget_tells_long_from_endless(monkeypatch, which, n, step, thread):
    monkeypatch.setattr(budget, "_DEFAULT_COST", 0)
    monkeypatch.setattr(budget, "_FEWEST_DEFAULT_STEPS", 200)
    report = sb.check(loops, np.zeros(4096, np.int64), n, step, which, threads=8 if thread is None else 4096)
    assert [(f.kind, *f.threads) for f in report.findings] == ([] if thread is None else [("hang", thread)])


def test_a_wide_loop_of_grid_syncs_gets_fewer_steps(monkeypatch):
    @sb.kernel
    def settle(passes):
        left, changed = passes[sb.global_id()], True
        while sb.grid_reduce(changed, "or"):
            left -= 1
            changed = left > 0

    monkeypatch.setattr(budget, "_MOST_GRID_THREAD_STEPS", 10_000)
    monkeypatch.setattr(budget, "_FEWEST_GRID_STEPS", 50)
    launches = (10, 200), (1000, 40), (1000, 200)
    assert [sb.check(settle, np.full(n, passes), threads=n).ok for n, passes in launches] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(("which", "steps"), [("range", 307), ("nested", 303)])
def test_max_steps_is_exact(which, steps):
    outcomes = [
        sb.check(loops, np.zeros(8, np.int64), 300, 1, which, threads=8, max_steps=limit).ok
        for limit in (steps - 1, steps)
    ]
    assert outcomes == [False, True]


def test_checking_runs_good_launches_and_stops_a_bad_one(device):
    x, total = sb.asarray(np.arange(10), device=device), sb.zeros(1, np.int64, device=device)
    with sb.checking():
        lost_update.launch(x, total, True, threads=10)
        with pytest.raises(sb.CheckError, match="kernel `lost_update` failed its check: race") as caught:
            lost_update.launch(x, total, False, threads=10)
    assert total.numpy()[0] == 45
    assert caught.value.where.file == __file__
    assert pickle.loads(pickle.dumps(caught.value)).report.findings[0].array == "total"


def test_an_audit_checks_the_first_launches_of_each_shape():
    audit, total = Audit(first=2, raises=False), np.zeros(1, np.int64)
    with sb.device("reference"), intercept(audit):
        for size in (4, 4, 4, 4, 5):
            lost_update.launch(np.ones(size, np.int64), total, True, threads=4)
        lost_update.launch(np.array([1, 0, 0, 0]), total.copy(), False, threads=4)
        with pytest.raises(sb.CheckError, match="hang"), intercept(Audit(max_steps=9, raises=False)):
            loops.launch(total, 5, 0, "cycle", threads=1)
    assert (audit.launches, audit.checked, total[0]) == (6, 4, 20)
    assert [report.ok for report in audit.reports.values()] == [True, True, False]


@sb.func
def right_neighbour(i, current):
    return current[i + 1]


def test_built_in_kernels_are_checked_on_the_reference_or_if_they_call_the_users_code():
    with intercept(audit := Audit()):
        for device in ("cpu", "cpu", "reference"):
            sb.arange(9, device=device)
    assert (audit.passed_on, audit.checked) == (2, 1)
    with pytest.raises(sb.CheckError, match="bounds"), sb.checking():
        sb.fixpoint(right_neighbour, np.zeros(9), device="cpu")


def test_copies_overlap_as_their_originals_do():
    whole, other = np.arange(10), np.arange(3)
    odd, backwards, scalar, unwritten = copy_arguments((whole[1::2], whole[::-1], 2.5, other), written=[0])
    odd[0] = -1
    assert backwards.tolist() == [9, 8, 7, 6, 5, 4, 3, 2, -1, 0]
    assert whole[1] == 1 and scalar == 2.5 and unwritten is other


@pytest.mark.parametrize(
    ("kernel", "options", "words"),
    [
        (print, {}, "takes a kernel, not a `builtin_function_or_method`"),
        (lost_update, {"max_steps": 0}, "max_steps=0 is not valid"),
        (lost_update, {"max_steps": "9"}, "max_steps='9' is not valid"),
        (lost_update, {"threads": 1 << 40}, "check a smaller launch"),
        (lost_update, {"threads": None}, "needs `threads=` or `groups=`"),
        (CORPUS["tile_without_barrier"].kernel, {"group_size": 64}, "needs whole groups"),
    ],
)
def test_bad_input(kernel, options, words):
    with pytest.raises(sb.LaunchError, match=re.escape(words)) as caught:
        sb.check(kernel, np.ones(4, np.int64), np.ones(4, np.int64), True, **{"threads": 4} | options)
    assert caught.value.where.file == __file__


@sb.kernel
def set_and_read(flag, out, reads_first: sb.Const):
    i = sb.global_id()
    before = flag[0] if reads_first else 0
    for _ in range(3):
        flag[0] = 1
    out[i] = flag[0] + before


@pytest.mark.parametrize(
    ("start", "reads_first", "ok"), [(0, False, True), (1, True, True), (0, True, False)]
)
def test_a_store_races_only_if_it_can_change_what_is_found(start, reads_first, ok):
    assert (
        sb.check(set_and_read, np.full(1, start), np.zeros(70_000, int), reads_first, threads=70_000).ok == ok
    )


def test_a_verdict_that_rests_on_the_data_says_so():
    report = sb.check(lost_update, np.zeros(4, np.int64), np.zeros(1, np.int64), False, threads=4)
    assert report.ok and "while others read it" in str(report)


@pytest.mark.parametrize("swaps", [False, True])
def test_a_compare_and_swap_that_fails_only_reads(swaps):
    @sb.kernel
    def attempt(cell, out, expected):
        i = sb.global_id()
        if i == 0:
            out[0] = cell[0]
        else:
            sb.atomic_cas(cell, 0, expected, 7)

    assert sb.check(attempt, np.zeros(1, int), np.zeros(1, int), 0 if swaps else 5, threads=4).ok != swaps


@pytest.mark.parametrize("threads", [8, 600])
def test_a_scatter_through_helpers_is_told_to_use_atomics(threads):
    @sb.func
    def row(a, i):
        return a[i, 0], a[i, 1]

    @sb.func
    def put(a, i, x, y):
        a[i, 0] = x
        a[i, 1] = y

    @sb.kernel
    def scatter(force, ends):
        e = sb.global_id()
        for side in sb.unroll(range(2)):
            x, y = row(force, ends[e, side])
            put(force, ends[e, side], x + e, y - e)

    ends = np.random.default_rng(0).integers(0, 5, (threads, 2))
    findings = sb.check(scatter, np.zeros((5, 2)), ends, threads=threads).findings
    assert findings and all("sb.atomic_add(force" in finding.fix for finding in findings)
