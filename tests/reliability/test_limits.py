"""Input past a stated limit is refused quickly and in little memory, and code below it grows linearly."""

import sys
import textwrap

import numpy as np
import pytest
from frontend.snippets import kernel_of

# The body of a kernel of `x`, and words from its refusal.
TOO_MUCH = [
    ("for k in sb.unroll(range(10**15)):\n    x[0] += k", "at most 16,384 items"),
    ("for j in sb.unroll(range(16000)):\n    for k in sb.unroll(range(16000)):\n        pass", "too large"),
    ("x[0] = ((0,) * 10**12)[0]", "at most 16,384 items"),
    ("t = (0, 0)\nfor k in sb.unroll(range(99)):\n    t = (t, t)", "too large"),
    ("x[0] = ((0,) * 300)[sb.global_id()]", "at most 256 values"),
    ("x[0] = 9**9**9", "4096 bits"),
    ("x[0] = deeper(0)", "more than 48 deep"),
    ("x[0] = " + " if x[0] else ".join(["1"] * 140), "nested"),
    ("x[0] = sb.shared((10**9, 10**9), sb.f32)[0, 0]", "49,152"),
    ("x[0] = sb.local(10**9, sb.f32)[0]", "32,768"),
]


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_each_limit_is_enforced_under_a_cap(python):
    script = """
import resource

@sb.func
def deeper(depth: sb.Const):
    return deeper(depth + 1)

def refusal(kernel):
    try:
        kernel.launch(np.zeros(4), groups=1)
    except sb.CompileError as error:
        print(error.why)

in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, [in_use + (1 << 29)] * 2)
resource.setrlimit(resource.RLIMIT_CPU, [60, 60])
"""
    for body, _ in TOO_MUCH:
        script += f"@refusal\n@sb.kernel\ndef k(x):\n{textwrap.indent(body, '    ')}\n"
    for why, (_, words) in zip(python(script).splitlines(), TOO_MUCH, strict=True):
        assert words in why


@pytest.mark.parametrize(
    "turn",
    [
        "s = s * x[i + k] + 1",
        "if s > k:\n    s = x[i]",
        "if s * s == k:\n    return",
        "while s > k:\n    s /= 2",
        "s = sb.group_reduce(s + k)",
    ],
)
def test_the_compilers_own_work_grows_linearly(turn, monkeypatch):
    """Counted in Python's calls, up to the text that LLVM gets."""
    from samebits.backends.cpu import compiler
    from samebits.passes import pipeline

    def calls(turns):
        loop = f"for k in sb.unroll(range({turns})):\n{textwrap.indent(turn, '    ')}"
        kernel = kernel_of("x", f"i = sb.global_id()\ns = x[i]\n{loop}\nx[i] = s")
        count = 0

        def note(frame, event, argument):
            nonlocal count
            count += 1

        sys.settrace(note)
        try:
            size = len(kernel.source(np.zeros(64), threads=64, group_size=32, form="llvm", device="cpu"))
        finally:
            sys.settrace(None)
        return np.array([count, size])

    monkeypatch.setattr(pipeline, "check_each_pass", False)
    monkeypatch.setattr(compiler, "translate", lambda module, *_: module.encode())
    calls(1)
    assert np.all(calls(40) < 9 * calls(5))
