"""A function that was planned before, by any process, is not planned again, and behaves the same."""

import importlib.util
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import samebits as sb
from samebits.backends.capabilities import SIMT_GROUPS
from samebits.ops.calls import kernels_for
from samebits.tape import planning
from samebits.tape.caching import entries


@pytest.fixture
def planned(monkeypatch, tmp_path):
    """The tapes that reach the planner. Every plan is kept, however quick."""
    tapes, schedule_for = [], planning.schedule_for
    monkeypatch.setenv("SAMEBITS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(entries, "LEAST_SECONDS", 0)
    monkeypatch.setattr(planning, "schedule_for", lambda *args: tapes.append(args[0]) or schedule_for(*args))
    return tapes


def module_of(path, text):
    path.write_text("import numpy as np, samebits as sb\n" + textwrap.dedent(text))
    module = importlib.util.module_from_spec(spec := importlib.util.spec_from_file_location(path.stem, path))
    spec.loader.exec_module(module)
    return module


@sb.kernel
def scale(x, factor):
    x[sb.global_id()] *= factor


def stencil(a):
    a[1:-1] = a[2:] - a[:-2]
    return a.T * 2


def libraries(a):
    return np.sort(a @ a.T, axis=0), np.cumsum(a), (a * a).sum(), np.bincount(a[0] > 3, minlength=2)


def substitution(a):
    x = a[0].copy()
    for i in range(len(x)):
        x[i] = (x[i] - a[i, :i] @ x[:i]) % 7
    return x


def halving(a):
    while a.max() > 1:
        a = np.sort(a / 2) if a[0, 0] > 2 else a / 4
    return a


def collecting(a):
    found = []
    for value in a.ravel():
        if value > 2:
            found.append(value)
    return np.array(found)


def launching(a):
    scale.launch(a[1], a[0, 0], threads=len(a))
    scale.launch(a[2], 3.0, threads=len(a))


def empty(a):
    return a[:0].sum(0), a[:, :0] + 1


@pytest.mark.parametrize(
    "function", [stencil, libraries, substitution, halving, collecting, launching, empty]
)
def test_a_plan_from_the_disk_serves_other_data(planned, device, function):
    first, second = np.random.default_rng(0).integers(1, 9, (2, 12, 12)).astype(float)
    sb.jit(function, device=device)(first)
    assert planned
    planned.clear()
    plain = second.copy()
    np.testing.assert_equal(sb.jit(function, device=device)(second), function(plain))
    np.testing.assert_equal(second, plain)
    assert not planned


def test_whatever_differs_is_planned_anew(planned):
    a = np.arange(24.0).reshape(4, 6)
    cases = [
        (lambda x: x * 0.0 - 0.0, -a),
        (lambda x: x * 0.0 - -0.0, -a),
        (lambda x: x[1:] - x[:-1], a),
        (lambda x: x[:-1] - x[1:], a),
        (lambda x: x[1:] + x[:-1], a),
        (lambda x: x[1:] + x[:-1], np.asfortranarray(a)),
        (lambda x: x[1:] + x[:-1], a[::-1]),
        (lambda x: x[1:] + x[:-1], a.astype(np.int64)),
        (lambda x: x[1:] + x[:-1], a[:3]),
        (lambda x: np.cumsum(x, 0), a),
        (lambda x: np.cumsum(x, 1), a),
        (lambda x: np.maximum.accumulate(x, 1), a),
        (lambda x: x + 1, a),
        (lambda x: np.add(x, 1, out=x), a),
    ]
    for _ in range(2):
        for function, given in cases:
            mine, theirs = given.copy("K"), given.copy("K")
            if given.strides[0] < 0:
                mine = theirs[::-1].copy()[::-1]
            assert sb.jit(function)(mine).tobytes() == np.ascontiguousarray(function(theirs)).tobytes()
            assert np.array_equal(mine, theirs)
        assert len(planned) == len(cases)


def test_options_and_devices_have_plans_of_their_own(planned):
    def total():
        return sb.jit(lambda x: (x + 1).sum())

    x = np.ones(5000)
    results = [total()(x), total().unfused(x), total()(x, device="reference")]
    results += [total()(x, device=sb.device("cpu", workers=count)) for count in (5, 6)]
    with kernels_for(SIMT_GROUPS):
        results.append(total()(x))
    assert results == [10_000] * 6 and len(planned) == 6


def test_an_edited_kernel_is_not_taken_for_the_old(planned, tmp_path):
    text = """
        @sb.kernel
        def change(x, by):
            x[sb.global_id()] {} by
        run = sb.jit(lambda x: change.launch(x, x[0], threads=2))
    """
    for name, sign, expected in [("a", "+=", [6, 8]), ("b", "*=", [9, 15]), ("c", "+=", [6, 8])]:
        module_of(tmp_path / f"{name}.py", text.format(sign)).run(x := np.array([3.0, 5.0]))
        assert x.tolist() == expected
    assert len(planned) == 2


FAULTY = """
    class {name}(Exception):
        pass

    @sb.kernel
    def poke(x, at):
        x[at] = 1  # kernel

    @sb.jit
    def run(x, index, limit, at):
        y = x[index]  # gather
        for i in range(20):
            if x[i] > limit:
                raise {name}(f"{name} {{x[i]}}")
        poke.launch(x, at, threads=1)  # launch
        return y
"""


def test_faults_name_the_lines_and_raise_the_exceptions_of_this_process(planned, device, tmp_path):
    for name, blank_lines in [("First", 0), ("Second", 7)]:
        path = tmp_path / f"{name}.py"
        module = module_of(path, "\n" * blank_lines + FAULTY.format(name=name))

        def run(index=0, limit=99.0, at=0, module=module):
            module.run(np.arange(20.0), np.array([1, index]), limit, np.int64(at), device=device)

        with pytest.raises(sb.BoundsError, match=r"20.*\[1\]") as gather:
            run(index=20)
        with pytest.raises(getattr(module, name), match=f"{name} 13.0"):
            run(limit=12.5)
        with pytest.raises(sb.BoundsError, match="poke") as kernel:
            run(at=20)
        spans = gather.value.where, kernel.value.where, kernel.value.notes[0][1]
        assert [span.full_line().split()[-1] for span in spans] == ["gather", "kernel", "launch"]
        assert {span.file for span in spans} == {str(path)}
        assert len(planned) == 1


def test_an_entry_holds_no_element_text_or_path_of_the_users(planned, tmp_path):
    secret = np.full(40, 1234.5678)

    def run(x):
        assert x[0] > 0, "a private remark"
        return np.sort(x * secret) @ secret

    sb.jit(run)(secret + 0)
    (entry,) = (tmp_path / "cache").glob("*.plan.sbc")
    for part in (secret[0].tobytes(), secret[0].tobytes()[::-1], b"private", os.fsencode(__file__)):
        assert part not in entry.read_bytes()


def test_a_torn_or_foreign_entry_is_a_miss(planned, tmp_path):
    def both():
        return sb.jit(lambda x: x + 1)(np.ones(1)), sb.jit(lambda x: x - 1)(np.ones(1))

    both()
    one, other = (tmp_path / "cache").glob("*.plan.sbc")
    other.write_bytes(one.read_bytes())
    one.write_bytes(one.read_bytes()[:-9])
    assert both() == both() == (2, 0)
    assert len(planned) == 4


def test_no_plan_is_kept_without_a_cache(planned, monkeypatch, tmp_path):
    monkeypatch.setenv("SAMEBITS_CACHE_SIZE", "0")
    sb.jit(stencil)(np.ones((3, 3))), sb.jit(stencil)(np.ones((3, 3)))
    assert len(planned) == 2 and not (tmp_path / "cache").exists()


def test_the_tools_see_through_a_plan_from_the_disk(planned):
    @sb.kernel
    def race(x):
        x[0] = sb.global_id()

    def run(x):
        race.launch(x, threads=4)
        return x.sum()

    def tools():
        text = sb.jit(run).explain(np.zeros(300)).text
        with pytest.raises(sb.Error, match="race"), sb.checking():
            sb.jit(run)(np.zeros(300))
        with sb.record() as plan:
            sb.jit(stencil)(a := sb.full((3, 3), 1.0))
        plan.run()
        assert sb.verify(lambda a: sb.jit(substitution)(a), np.ones((12, 12)))
        return text, np.asarray(a).tolist()

    assert tools() == tools()


SCRIPT = """
import sys, numpy as np, samebits as sb

def lu(a):
    for i in range(len(a)):
        for j in range(len(a)):
            k = min(i, j)
            a[i, j] -= a[i, :k] @ a[:k, j]
            if j < i:
                a[i, j] /= a[j, j]
    return (a @ a).sum()

print(sb.jit(lu)(np.ones((40, 40)) + 40 * np.eye(40)))
print(*(f"samebits.{name}" in sys.modules for name in ("tape.compiler", "passes.pipeline")))
"""


def test_a_second_process_loads_neither_the_planner_nor_the_compiler(tmp_path):
    environment = os.environ | {"SAMEBITS_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True).split()
        for _ in range(2)
    )
    assert first[1:] == ["True", "True"] and second == [first[0], "False", "False"]
