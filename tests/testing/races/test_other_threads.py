"""A check covers the threads and the child processes that work for it."""

import contextvars
import multiprocessing
import os
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from systems import needs_fork

import samebits as sb
from samebits.runtime.launch import HANDLER

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")


@sb.kernel
def overwrite(out):
    out[0] = sb.global_id()


@sb.kernel
def number(out, first):
    out[first + sb.global_id()] = first


def race():
    overwrite.launch(np.zeros(1), threads=4)


def in_a_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def test_a_finding_that_ends_a_thread_is_raised_when_the_block_ends():
    for _ in range(100):  # so that the launch has a shortcut
        race()
    with pytest.raises(sb.CheckError, match="race"), sb.checking():
        in_a_thread(lambda: in_a_thread(race))
    assert HANDLER.get() is None


def test_a_pool_from_before_is_seen_inside_the_block_alone():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(race).result()
        with pytest.raises(sb.CheckError), sb.checking():
            pool.submit(race).exception()
        pool.submit(race).result()


def test_a_finding_that_was_caught_is_not_raised_again():
    with ThreadPoolExecutor(1) as pool, sb.checking(), pytest.raises(sb.CheckError):
        pool.submit(race).result()


def test_a_thread_that_had_a_block_of_its_own_is_still_seen():
    def check_and_record():
        with sb.checking(), sb.record():
            pass

    with ThreadPoolExecutor(1) as pool:
        pool.submit(check_and_record).result()
        with sb.checking():
            context = contextvars.copy_context()
        context.run(race)
        for task in ([race], [context.run, race]):
            with pytest.raises(sb.CheckError), sb.checking():
                pool.submit(*task).result()


def test_the_main_thread_works_for_no_other():
    opened, done = threading.Event(), queue.Queue()

    def hold_a_block():
        with sb.checking():
            opened.set()
            return done.get()

    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(hold_a_block)
        opened.wait()
        try:
            race()
        finally:
            done.put("clean")
        assert held.result() == "clean"


def test_threads_may_write_parts_of_one_array():
    out = np.zeros(400)
    with ThreadPoolExecutor(4) as pool, sb.checking():
        list(pool.map(lambda first: number.launch(out, first, threads=10), range(0, 400, 10)))
    assert out.tolist() == np.repeat(range(0, 400, 10), 10).tolist()


@needs_fork
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_forked_child_is_checked():
    def fork(function):
        child = multiprocessing.get_context("fork").Process(target=function)
        child.start()
        child.join()
        return child.exitcode

    with sb.checking():
        assert fork(lambda: number.launch(np.zeros(4), 0, threads=4)) == 0
    with pytest.raises(sb.CheckError, match="overwrite"), sb.checking():
        fork(race)
    assert fork(race) == 0


def test_another_program_is_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    (script := tmp_path / "racy.py").write_text(
        "import samebits as sb\n@sb.kernel\ndef k(out): out[0] = sb.global_id()\n"
        "k.launch(sb.zeros(1), threads=2)"
    )
    environment = dict(os.environ)
    with pytest.raises(sb.CheckError, match="race") as caught, sb.checking():
        subprocess.run([sys.executable, script], capture_output=True)
    assert caught.value.where.file == str(script) and dict(os.environ) == environment


@needs_fork
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_process_pool_from_before_is_named():
    with multiprocessing.get_context("fork").Pool(1), pytest.warns(UserWarning, match="already running"):
        with sb.checking():
            pass
