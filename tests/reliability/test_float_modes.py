"""Flush-to-zero and rounding modes that another library left on change no bit."""

from pathlib import Path

import pytest
from float_register import FLUSH, TOWARDS_ZERO, UPWARD

# All inputs are made first, but no kernel is compiled, nor is the math library loaded, until the mode is set.
SCRIPT = """
    import math

    sys.path.append(os.environ["TESTS"])
    from float_register import foreign_mode

    @sb.kernel
    def mix(x, out, weak, narrow: sb.f32, tiny):
        i = sb.global_id()
        out[i] = x[i] * 0.1, x[i] * 1e-310 * 0.3, (2**62 + 1) / 7, weak * x[i] + narrow, tiny, math.exp(x[i])

    @sb.func
    def shrink(i, current):
        return current[i] * 0.3

    x = np.arange(1, 41) / 41
    subnormal, large = np.float32(x * 1e-39), np.array([2**60 + 1, 2**55 + 3])

    def results():
        mix.launch(x, out := np.zeros((40, 6)), 0.1, 0.1, subnormal[0], threads=40)
        yield out, sb.full(2, 0.1, sb.f32), sb.asarray([0.1, 1e-41], sb.f32), sb.asarray(x, sb.f32)
        yield sb.arange(0.1, 1, 0.3, sb.f32), sb.arange(1, 1.3, 0.1)
        yield sb.asarray(subnormal).tolist(), sb.asarray(subnormal)[0].item()
        if str(sb.device()) == "reference":  # the rest is kernels like any other
            yield sb.ops.fsum(subnormal), sb.ops.histogram(subnormal), sb.ops.scatter_add([0, 0], 0.1, 1)
            yield sb.fixpoint(shrink, subnormal, tol=1e-43).passes
            for weights in (subnormal[:2], large):
                yield sb.graph.shortest_paths(sb.graph.from_edges([0, 1], [1, 2], weights), 0)

    with foreign_mode(int(os.environ["MODE"])):
        for device in sb.devices():
            with device:
                print(*map(sb.fingerprint, results()))
"""


@pytest.mark.slow
def test_compiling_converting_and_running(python):
    tests = str(Path(__file__).parents[1])
    usual = python(SCRIPT, MODE="0", TESTS=tests)
    for mode in (FLUSH | TOWARDS_ZERO, UPWARD):
        assert python(SCRIPT, MODE=str(mode), TESTS=tests) == usual
