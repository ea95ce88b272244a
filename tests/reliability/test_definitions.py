"""Kernels work wherever Python lets a function be defined."""

import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
from frontend.snippets import define

import samebits as sb


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    """Runs a cell in a real Jupyter kernel, and gives what it printed and the text of its error."""
    manager = pytest.importorskip("jupyter_client.manager")
    for variable in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    kernel = manager.KernelManager(transport="ipc", ip=str(tmp_path / "k"))
    kernel.start_kernel()
    client = kernel.client()
    client.start_channels()

    def run(cell, *, interrupts=False):
        shown = []

        def note(message):
            content = message["content"]
            shown.append(content.get("text", "") + content.get("ename", "") + content.get("evalue", ""))
            if interrupts and "text" in content:
                threading.Timer(0.3, kernel.interrupt_kernel).start()

        client.execute_interactive(cell, output_hook=note, timeout=60)
        return "".join(shown)

    try:
        client.wait_for_ready(60)
        yield run
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


def test_jupyter_cells(notebook):
    notebook("import numpy as np, samebits as sb\nx = np.zeros(2, int)")
    notebook("@sb.func\ndef f(v):\n    return v + 1")
    notebook("%pwd\n\n@sb.kernel\ndef k(x):\n    x[sb.global_id()] = f(x[sb.global_id()])")
    assert notebook("k.launch(x, threads=2)\nprint(x)") == "[1 1]\n"
    notebook("@sb.func\ndef f(v):\n    while v < 0:\n        pass\n    return v * 7")
    assert notebook("k.launch(x, threads=2)\nprint(x)") == "[7 7]\n"
    assert notebook("k.launch(x, threads=3)").startswith("BoundsErrorCell In[3]:5: thread 2")
    endless = "print(end='.', flush=True)\nk.launch(-x, threads=2)"
    assert notebook(endless, interrupts=True) == ".KeyboardInterrupt"
    notebook("%%time\n@sb.kernel\ndef k(x):\n    x[0] += 1")
    assert "writes x[0]\n      x[0] += 1" in notebook("print(sb.check(k, x, threads=2))")
    for factor in (2, 3):
        notebook(f"@sb.jit\ndef scaled(u):\n    return u * {factor}")
        assert notebook("with sb.device('reference'): print(scaled(x)[0])") == f"{49 * factor}\n"


def test_python_dash_c():
    script = "import samebits as sb\n@sb.kernel\ndef k(x):\n    x[1] = 1\nk.launch(sb.zeros(1), threads=1)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "wrote x[1], but `x` has shape (1,)\n    x[1] = 1\n" in done.stderr


class Heater:
    def __init__(self, rate):
        self.rate = rate

    @sb.func
    def gain(self, v):
        return v * self.rate

    @sb.kernel
    def step(self, x, extra=0):
        x[sb.global_id()] += self.gain(2) + extra

    @sb.kernel
    def clear(x):
        x[sb.global_id()] = 0

    def made_inside(self, offset):
        @sb.kernel
        def shift(x):
            x[sb.global_id()] += self.rate + offset

        return shift


def test_methods_and_closures(device):
    slow, fast, x = Heater(1), Heater(10), np.zeros(2)
    for _ in range(2):
        slow.step.launch(x, threads=2, device=device)
        fast.step.launch(x, extra=100, threads=2, device=device)
    assert x.tolist() == [244, 244]
    slow.clear.launch(x, threads=2, device=device)
    slow.rate = 3
    slow.step.launch(x, threads=2, device=device)
    pickle.loads(pickle.dumps(fast.step)).launch(x, threads=1, device=device)
    fast.made_inside(0.5).launch(x, threads=2, device=device)
    assert x.tolist() == [36.5, 16.5]
    assert sb.check(fast.step, x, threads=2).ok
    with pytest.raises(sb.LaunchError, match=r"(?s)takes 2 arguments, but got 0.*step.launch\(x, extra,"):
        fast.step.launch(threads=2)


def test_names_outside_ascii(device):
    cell = define(
        """
        ℓ, ПРИЧИНА = 2.0, "θ ≥ 3"

        @sb.func
        def 平方(µ):
            return µ * µ

        @sb.kernel
        def étape(θ, Δt):
            tuile_é = sb.shared(4, sb.f64)
            tuile_é[sb.local_id()] = 平方(θ[sb.global_id()]) * Δt + ℓ
            assert θ[sb.global_id()] < 3, ПРИЧИНА
            θ[sb.global_id()] = tuile_é[sb.local_id()]
        """  # noqa: RUF001
    )
    kernel, x = cell["étape"], np.array([0.0, 1, 2, 2])
    kernel.launch(x, Δt=0.5, groups=1, group_size=4, device=device)
    assert x.tolist() == [2, 2.5, 4, 4]
    assert kernel.source(x, 0.5, groups=1, group_size=4, form="ptx").isascii()
    with pytest.raises(sb.LaunchError, match=r"thread 2 of kernel `étape`.* failed: θ ≥ 3"):
        kernel.launch(x, 0.5, groups=1, group_size=4, device=device)


def test_sizes_in_brackets_get_advice():
    with pytest.raises(sb.LaunchError, match=r"clear.launch\(arguments, groups="):
        Heater.clear[4, 256](np.zeros(2))
