"""How kernels spell the math functions, and the types that these give."""

import math
import subprocess
import sys

import numpy as np
import pytest

import samebits as sb


def values_of(helper, *args):
    """What a helper returns, as f64, and the width of each value's type."""

    @sb.kernel
    def run(args, out, widths):
        for k, value in enumerate(helper(*args)):
            out[k], widths[k] = value, np.finfo(value.dtype).bits

    out, widths = np.zeros(32), np.zeros(32, int)
    run.launch(args, out, widths, threads=1, device="reference")
    return out[widths > 0].tolist(), widths[widths > 0].tolist()


def test_numpy_spells_the_same_functions():
    @sb.func
    def both(x, y):
        by_numpy = np.arcsin(x), np.arccosh(y), np.arctan2(x, y), np.power(x, y), x**y, pow(x, y), np.log(x)
        power = math.pow(x, y)
        return *by_numpy, math.asin(x), math.acosh(y), math.atan2(x, y), power, power, power, math.log(x)

    values, widths = values_of(both, np.float32(0.3), np.float32(1.7))
    assert values[:7] == values[7:] and set(widths) == {32}


def test_derived_functions():
    @sb.func
    def derived(x):
        return (
            math.log(x, 3),
            math.hypot(1, x, 2.5),
            np.square(x),
            math.radians(x),
            np.rad2deg(x),
            np.power(x, 3),
        )

    expected = [
        math.log(7.5, 3),
        math.hypot(1, 7.5, 2.5),
        56.25,
        math.radians(7.5),
        math.degrees(7.5),
        7.5**3,
    ]
    assert values_of(derived, np.float64(7.5))[0] == pytest.approx(expected, rel=4e-16)
    values, widths = values_of(derived, np.float32(7.5))
    assert values == pytest.approx(expected, rel=3e-7) and set(widths) == {32}


def test_integers_and_weak_floats_are_computed_in_f64_and_stay_weak():
    @sb.func
    def mixed(n, weak, single, half):
        alone = math.exp(n), math.sin(weak), 2**weak
        return *alone, math.exp(n) * single, math.atan2(n, single), single**weak, math.exp(half)

    values, widths = values_of(mixed, 3, 0.25, np.float32(2), np.float16(1))
    assert widths == [64, 64, 64, 32, 32, 32, 32]
    assert values[:3] == pytest.approx([math.exp(3), math.sin(0.25), 2**0.25], rel=3e-16)
    assert values[3] == np.float32(values[0]) * 2


def test_a_function_of_constants_is_a_constant():
    @sb.func
    def sized():
        return (sb.f64(len(sb.local(int(math.log2(256)), sb.f32))),)

    assert values_of(sized)[0] == [8]


def test_an_array_is_refused_on_the_users_line():
    @sb.kernel
    def whole(x):
        x[0] = np.exp(x)

    with pytest.raises(sb.CompileError, match="must be a number, not an array") as caught:
        whole.launch(np.zeros(1), threads=1)
    assert caught.value.where.file == __file__


SCRIPT = """
import sys, numpy as np, samebits as sb
assert "samebits.numerics" not in sys.modules
from scipy.special import erfc

@sb.kernel
def tail(x):
    x[0] = erfc(x[0])

x = np.array([2.0])
tail.launch(x, threads=1, device="reference")
assert abs(x[0] / erfc(2.0) - 1) < 1e-15
"""


def test_the_functions_load_on_first_use_with_scipys_names(tmp_path):
    (tmp_path / "script.py").write_text(f"import sys; sys.path[:0] = {sys.path!r}{SCRIPT}")
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
