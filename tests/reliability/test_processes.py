"""Threads, child processes, exit, and how many workers there are. Ctrl-C is in backends/test_signals.py."""

import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from systems import linux_only, needs_fork

import samebits as sb
from samebits import system
from samebits.backends.cpu import device as cpu_device
from samebits.frontend.builtins import library
from samebits.passes.kernel_traits import traits_of
from samebits.runtime.launch import intercept
from samebits.system import limits


@pytest.fixture
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(usual)


def test_threads_compile_launch_and_fault_at_once(device, frequent_switches):
    @sb.kernel
    def deposit(x, cells, width: sb.Const):
        sb.atomic_add(cells, sb.global_id() % width, x[sb.global_id()])

    start = threading.Barrier(4)

    def work(number):
        x, width = np.arange(3000.0 + 6 * number), 2 + number % 2
        start.wait()
        with sb.device(device):
            for _ in range(3):
                cells = sb.zeros(width)
                deposit.launch(sb.asarray(x), cells, width, threads=len(x))
                assert cells.tolist() == x.reshape(-1, width).sum(0).tolist()
                assert sb.ops.sum(x) == x.sum()
                if sb.device(device).on_host:  # there, a fault goes to whichever thread waits next
                    with pytest.raises(sb.BoundsError, match=rf"x\[{len(x)}\]"):
                        deposit.launch(x, cells, width, threads=len(x) + 1)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))


def test_threads_first_use_the_packages_at_once(python):
    script = """
        from concurrent.futures import ThreadPoolExecutor

        def use(text):
            start.wait()
            return np.asarray(eval(text)).tolist()

        x = sb.full(2, 2.0, device="reference")
        uses = "x + 1", "sb.jit(np.fft.irfft)(x)", "sb.grad(np.prod)(x)", "not sb.interp", "not sb.ode"
        start = threading.Barrier(len(uses))
        sys.setswitchinterval(1e-4)
        print(*ThreadPoolExecutor(len(uses)).map(use, uses))
    """
    assert python(script) == "[3.0, 3.0] [2.0, 0.0] [2.0, 2.0] False False"


@needs_fork
def test_a_fork_while_other_threads_compile_and_launch(python):
    script = """
        import itertools, signal

        def keep_busy(amounts):
            while not done:
                added(next(amounts), sb.device("cpu", workers=3))

        added(1)
        done = False
        for amounts in (itertools.count(), itertools.repeat(1)):
            threading.Thread(target=keep_busy, args=[amounts]).start()
        for amount in range(-4, 0):
            time.sleep(0.013)
            if os.fork() == 0:
                signal.alarm(20)
                os._exit(added(amount, sb.device("cpu", workers=3)) != amount)
            print(os.wait()[1], end="")
        done = True
    """
    assert python(script, SAMEBITS_CACHE_SIZE="0") == "0000"


def test_spawned_processes_take_kernels_helpers_arrays_and_errors(python):
    script = """
        import multiprocessing

        @sb.func
        def halve(i, current):
            return current[i] // 2

        def plain(x):
            x[sb.global_id() - 1] = 1

        wrapped = sb.kernel(plain, bounds="zero")

        def work(kernel, args, x, device):
            kernel.launch(x, *args, threads=3, device=device)
            return x

        if __name__ == "__main__":
            cpu = sb.device("cpu", workers=2)
            added(1, cpu)
            with multiprocessing.get_context("spawn").Pool(1) as child:
                print(child.apply(work, [add, [5], sb.arange(3), cpu]).tolist())
                print(child.apply(work, [wrapped, [], sb.arange(3), "reference"]).tolist())
                print(child.apply(sb.fixpoint, [halve, np.arange(5)], {"device": "reference"}).passes)
                try:
                    child.apply(work, [add, [5], sb.arange(2), cpu])
                except sb.BoundsError as error:
                    print(error.where.line, "x[2]" in str(error))
    """
    assert python(script).splitlines() == ["[5, 6, 7]", "[1, 1, 2]", "4", "7 True"]


def test_exit_is_clean_with_launches_under_way_and_at_exit(python):
    script = """
        import atexit

        @sb.kernel
        def spin(x):
            x[1] = 1
            while x[0] == 0:
                pass

        atexit.register(lambda: print(added(2, sb.device("cpu", workers=5))))
        added(1, sb.device("cpu", workers=3))
        x = np.zeros(2)
        threading.Thread(target=lambda: spin.launch(x, threads=1), daemon=True).start()
        while not x[1]:
            time.sleep(0.01)
        sys.exit(3)
    """
    assert python(script, status=3) == "2"


@needs_fork
def test_a_shortcut_survives_a_fork_and_an_exit(python):
    script = """
        def keep_adding(x, times):
            for _ in range(times):
                add.launch(x, 1, threads=len(x), device=sb.device("cpu", workers=2))

        keep_adding(x := np.zeros(1 << 18, np.int32), 100)
        assert add._shortcut
        if not os.fork():
            keep_adding(x, 100)
            print(set(x.tolist()), threading.active_count(), flush=True)
            os._exit(0)
        os.wait()
        threading.Thread(target=keep_adding, args=(x, 10**9), daemon=True).start()
        time.sleep(0.1)
    """
    assert python(script) == "{200} 2"


@linux_only
def test_idle_workers_sleep_and_affinity_sets_their_number(python):
    script = """
        from pathlib import Path

        def states():
            ids = [thread.native_id for thread in threading.enumerate() if thread.name.startswith("samebits")]
            texts = [Path(f"/proc/self/task/{each}/status").read_text() for each in ids]
            return [line for text in texts for line in text.splitlines() if "State" in line or "ctxt" in line]

        added(1, sb.device("cpu", workers=3))
        before = None
        while before != (before := states()) or "running" in str(before):  # ends only if nothing wakes them
            time.sleep(0.3)
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(str(before).count("sleeping"), sb.device("cpu").workers)
    """
    assert python(script) == "2 1"


@pytest.mark.parametrize(
    ("texts", "cores"),
    [
        (["250000 100000\n"], 3),
        (["10000 100000\n"], 1),
        (["max 100000\n"], 64),
        (["9900000 100000\n"], 64),
        (["200000\n", "100000\n"], 2),
        (["-1\n", "100000\n"], 64),
        ([""], 64),
    ],
)
def test_a_containers_quota_limits_the_workers(texts, cores, tmp_path, monkeypatch):
    files = [tmp_path / str(number) for number in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text)
    monkeypatch.setattr(limits, "_QUOTA_FILES", ([tmp_path / "absent"], files))
    monkeypatch.setattr(system, "allowed_cores", lambda: frozenset(range(64)))
    assert cpu_device.CpuDevice().workers == cores


def test_code_stays_loaded_when_another_thread_compiles_it_too():
    @sb.kernel
    def bump(x):
        x[sb.global_id()] += 1

    seen = []
    with intercept(seen.append):
        bump.launch(x := np.zeros(3), threads=3)
    bump.launch(x, threads=3)
    (task,) = traits_of(seen[0].program).variants.values()
    code = weakref.ref(task.library)
    traits_of(seen[0].program).variants.clear()  # as the thread that finishes second replaces it
    del task
    assert code()
    bump.launch(x, threads=3)
    assert x.tolist() == [2, 2, 2]


def test_an_interrupted_load_of_a_library_is_tried_again(monkeypatch):
    def outside(v): ...

    @sb.func
    def inside(v):
        return v + 1

    @sb.kernel
    def call(x):
        x[0] = outside(x[0])

    interruptions = [KeyboardInterrupt]

    def load():
        if interruptions:
            raise interruptions.pop()
        library.register(inside, outside)

    monkeypatch.setattr(library, "_loaders", [load])
    with pytest.raises(KeyboardInterrupt):
        call.launch(x := np.zeros(1), threads=1, device="reference")
    call.launch(x, threads=1, device="reference")
    assert x[0] == 1


FORKS = """
    import signal

    def in_child(check):
        if os.fork() == 0:
            signal.alarm(20)
            os._exit(not check())
        print(os.wait()[1], end="")

    def behind(work, has_begun):
        threading.Thread(target=work, daemon=True).start()
        while not has_begun():
            time.sleep(0.001)
"""


@needs_fork
def test_a_fork_in_the_middle_of_another_threads_plan_or_jitted_function(python):
    script = """
    @sb.kernel
    def deposit(gate, cells):
        sb.atomic_add(cells, sb.global_id(), 1.5)
        gate[1] = 1
        while sb.atomic_add(gate, 0, 0) == 0:
            pass

    jitted = sb.jit(lambda gate, cells: deposit.launch(gate, cells, threads=1))
    for is_plan in (True, False):
        gate, cells = np.zeros(2, np.int64), np.zeros(1)
        with sb.record() as plan:
            deposit.launch(gate, cells, threads=1)
        run = plan.run if is_plan else lambda: jitted(gate, cells)
        behind(run, lambda: gate[1])
        in_child(lambda: (gate.fill(1), run(), cells[0] == 1.5)[-1])  # the abandoned addend must not count
        gate[0] = 1
    """
    assert python(FORKS + script) == "00"


@needs_fork
def test_a_fork_in_the_middle_of_another_threads_import_or_cached_property(python, tmp_path):
    (tmp_path / "slow.py").write_text("import time\ntime.sleep(0.3)\nready = True")
    script = """
    from samebits.locking import cached_property

    def load():
        exec("import slow", library := {"__name__": "samebits.library"})
        return library["slow"].ready

    behind(load, lambda: "slow" in sys.modules)
    in_child(load)

    class Model:
        @cached_property
        def value(self):
            entered.set()
            return threading.current_thread() is threading.main_thread() or time.sleep(99)

    model, entered = Model(), threading.Event()
    behind(lambda: model.value, entered.is_set)
    in_child(lambda: model.value)
    """
    assert python(FORKS + script) == "00"
