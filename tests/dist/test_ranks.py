"""Jobs under mpiexec. The checks themselves are in the scripts beside this file."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import samebits as sb
from samebits.cli.demo import runoff, trials
from samebits.device_kinds import GPU_KINDS

HERE = Path(__file__).parent
MPIEXEC = shutil.which(
    "mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
)

needs_mpi = pytest.mark.skipif(not MPIEXEC, reason="there is no mpiexec")


def job(ranks, *arguments, **variables):
    """Run Python on some ranks, or with no launcher for 0."""
    environment = os.environ | {"PYTHONPATH": str(Path(sb.__file__).parents[1]), "MPIEXEC_TIMEOUT": "500"}
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks else []
    command = [*launcher, sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment | variables, capture_output=True, text=True, timeout=550)


def output(ranks, *arguments, **variables):
    done = job(ranks, *arguments, **variables)
    assert done.returncode == 0, done.stderr
    return done.stdout


@needs_mpi
def test_every_rank_count_gives_the_digests_of_a_plain_run(tmp_path):
    """One test, so that the jobs share their compiled code and restart from one file."""
    expected = json.loads(output(0, HERE / "cases.py", "plain", "cpu", tmp_path))
    for ranks, *parts in ((2, "sweep"), (3, "behaviour"), (5,), (1, "reach")):
        assert json.loads(output(ranks, HERE / "everything.py", "cpu", tmp_path, *parts)) == expected, ranks


@needs_mpi
@pytest.mark.parametrize("device", GPU_KINDS, indirect=True)
def test_ranks_that_share_a_gpu_give_the_digests_of_a_plain_run(device, tmp_path):
    expected = json.loads(output(0, HERE / "cases.py", "plain", "cpu", tmp_path))
    for ranks, part in ((2, "sweep"), (3, "behaviour")):  # of three, one has two edges
        assert json.loads(output(ranks, HERE / "everything.py", device, tmp_path, part)) == expected


@needs_mpi
@pytest.mark.parametrize(
    ("ending", "others", "message"),
    [
        ("1 / 0", "MPI.COMM_WORLD.Barrier()", "ZeroDivisionError"),
        ("raise SystemExit", "sb.dist.zeros(4)", "rank 1 is at the end of its program"),
    ],
)
def test_a_rank_that_ends_early_ends_the_job(ending, others, message):
    start = "import samebits as sb; sb.dist.size(); from mpi4py import MPI"
    done = job(2, "-c", f"{start}\nif sb.dist.rank(): {ending}\n{others}")
    assert done.returncode != 0 and message in done.stderr


@needs_mpi
@pytest.mark.parametrize("start", ["", "from mpi4py import MPI"], ids=["before MPI", "before sb.dist"])
def test_an_exception_before_the_first_call_ends_the_job(start):
    script = f"import os, samebits as sb\n{start}\n1 / (os.environ['PMI_RANK'] == '0')\nsb.dist.zeros(4)"
    done = job(2, "-c", script, MPIEXEC_TIMEOUT="60")
    assert done.returncode != 0 and "ZeroDivisionError" in done.stderr
    assert "TIMED OUT" not in done.stdout + done.stderr


@needs_mpi
@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("is_last and os._exit(0)\nimport samebits as sb", "a rank ended before its first call"),
        ("import samebits as sb\nis_last and sys.exit()\nfrom mpi4py import MPI", "rank 1 is at the end of"),
        ("import samebits as sb\nfrom mpi4py import MPI\nis_last and sys.exit()", "rank 1 is at the end of"),
        (
            "import samebits as sb\nsb.dist.rank()\nfrom mpi4py import MPI\n"
            "is_last and sys.exit(MPI.Finalize())",
            "rank 1 is at the end of",
        ),
    ],
    ids=["before samebits", "before MPI", "before sb.dist", "by finalizing"],
)
def test_a_rank_that_exits_before_its_first_call_ends_the_job(script, message):
    script = f"import os, sys\nis_last = os.environ['PMI_RANK'] == '1'\n{script}\nsb.dist.zeros(4)"
    done = job(2, "-c", script, MPIEXEC_TIMEOUT="60")
    assert done.returncode != 0 and message in done.stderr
    assert "TIMED OUT" not in done.stdout + done.stderr


@needs_mpi
def test_a_rank_that_exits_at_once_on_another_host_ends_the_job(tmp_path):
    (script := tmp_path / "early.py").write_text(
        "import os, samebits as sb\nif os.environ['PMI_RANK'] == '0':\n    sb.dist.zeros(4)"
    )
    (hosts := tmp_path / "hosts").write_text("localhost:1\n127.0.0.1:1\n")
    done = job(2, script, MPIEXEC_TIMEOUT="60", HYDRA_LAUNCHER="fork", HYDRA_HOST_FILE=str(hosts))
    assert done.returncode != 0 and "rank 1 is at the end of" in done.stderr


@needs_mpi
def test_ranks_that_do_not_use_mpi_are_not_waited_for():
    output(2, "-c", "import os\nif os.environ['PMI_RANK'] == '0': import samebits", MPIEXEC_TIMEOUT="60")


@needs_mpi
def test_a_rank_that_is_only_late_is_waited_for():
    script = (
        "import os, time, samebits as sb\ntime.sleep(4.5 * int(os.environ['PMI_RANK']))\nsb.dist.zeros(4)"
    )
    output(2, "-c", script)


@needs_mpi
def test_the_next_save_removes_the_draft_of_a_killed_one(tmp_path):
    save = f"sb.dist.save({str(tmp_path / 'state.npy')!r}, sb.dist.zeros(4))"
    kill = "os.fsync = lambda _: os.kill(os.getpid(), 9)"
    assert job(2, "-c", f"import os, samebits as sb\n{kill}\n{save}").returncode != 0
    (draft,) = tmp_path.iterdir()
    output(2, "-c", f"import samebits as sb\n{save}")
    assert draft.name != "state.npy" and [file.name for file in tmp_path.iterdir()] == ["state.npy"]


@needs_mpi
def test_the_demo_prints_the_digest_of_one_process(tmp_path):
    pytest.importorskip("matplotlib")
    from samebits.cli.demo.terrain import load_elevation

    water, step = runoff.storm(load_elevation(), "cpu")
    step.run(trials.SHORT_STEPS)
    printed = output(2, "-m", "samebits", "demo", "--steps", trials.SHORT_STEPS, "-o", tmp_path / "map.png")
    assert re.findall("[0-9a-f]{32}", printed) == [sb.fingerprint(*water)[:32]]
    assert (tmp_path / "map.png").exists()


@needs_mpi
def test_the_commands_for_scripts_under_a_launcher(tmp_path):
    (script := tmp_path / "ranks.py").write_text(
        "import samebits as sb\n@sb.kernel\ndef one(u): u[sb.global_id()] = 1\n"
        "one.launch(sb.dist.zeros(1), threads=1)"
    )
    assert output(2, "-m", "samebits", "check", script).count("Checked 1 of 1 launches") == 2
    assert "leave out mpiexec" in job(1, "-m", "samebits", "verify", script).stderr


def test_only_sb_dist_needs_mpi4py():
    script = (
        "import sys, samebits as sb; assert 'samebits.dist' not in sys.modules; sys.modules['mpi4py'] = None"
    )
    done = job(0, "-c", f"{script}; sb.dist.rank()")
    assert "DeviceError" in done.stderr and "samebits[mpi]" in done.stderr
