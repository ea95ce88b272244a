"""Kernels work wherever Python lets a function be defined."""

import pickle

import numpy as np
import pytest
from frontend.snippets import define

import samebits as sb


def test_ipython_cells(python, tmp_path):
    pytest.importorskip("IPython")
    script = r"""
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance()
        for cell in [
            "import numpy as np, samebits as sb\nx = np.zeros(2, int)",
            "@sb.func\ndef f(v):\n    return v + 1",
            "%xdel np\n\n@sb.kernel\ndef k(x):\n    x[sb.global_id()] = f(x[sb.global_id()])",
            "k.launch(x, threads=2)",
            "@sb.func\ndef f(v):\n    return v * 7",
            "k.launch(x, threads=2)\nprint(x)",
            "try:\n    k.launch(x, threads=3)\nexcept sb.BoundsError as e:\n    print(e.where.text())",
        ]:
            shell.run_cell(cell, store_history=True).raise_error()
    """
    assert python(script, IPYTHONDIR=str(tmp_path)).splitlines() == ["[7 7]", "x[sb.global_id()]"]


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
