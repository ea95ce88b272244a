"""Branches, loops and helpers, against the same source run as plain Python."""

import itertools
import random
import textwrap

import numpy as np
import pytest
from frontend.snippets import define, kernel_of, run

import samebits as sb

MIN, MAX = -(2**63), 2**63 - 1


class RandomProgram:
    """Helpers of three integers, with every kind of jump. `note` makes the order of evaluation visible."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.helpers = 0
        self.counters = itertools.count()
        self.lines = [
            "@sb.func",
            "def note(log, v):",
            "    log[0] = (log[0] * 31 + v) % 1009",
            "    return v",
        ]
        for _ in range(3):
            self.lines += ["@sb.func", f"def f{self.helpers}(log, a, b, c):", "    p = (a, (b, 1))"]
            self.block(1, in_loop=False)
            self.lines.append("    return (a + 3 * b + 5 * c + p[0] + p[1][0]) % 101")
            self.helpers += 1

    def value(self, depth=0):
        forms = ["a", "b", "c", "p[0]", "p[1][1]", "0", "3"]
        if depth < 2:
            forms += ["({v} + {v}) % 17", "({v} - {v}) // 2", "({v} if {t} else {v})", "note(log, {v})"]
            forms += ["({v} or {v})", "({v} and {v})"]
        if depth == 0 and self.helpers:
            forms.append(f"f{self.random.randrange(self.helpers)}(log, {{v}}, c={{v}}, b={{v}})")
        return self.fill(self.random.choice(forms), depth + 1)

    def test(self, depth=0):
        forms = ["{v} < {v}", "{v} <= {v} < {v}", "{v} % 2"]
        if depth < 1:
            forms += ["not {t}", "{t} and {t}", "{t} or {t} or {t}"]
        return self.fill(self.random.choice(forms), depth + 1)

    def fill(self, form, depth=0):
        while "{v}" in form:
            form = form.replace("{v}", self.value(depth), 1)
        while "{t}" in form:
            form = form.replace("{t}", self.test(depth), 1)
        return form

    def block(self, level, in_loop):
        def line(form):
            self.lines.append("    " * level + self.fill(form))

        for _ in range(self.random.randint(1, 3)):
            choice = self.random.randrange(9 if level < 4 else 3)
            if choice < 3:
                line(
                    self.random.choice(["a = b = {v}", "b, c = {v}, b", "c += {v}", "p = p[1][0], ({v}, a)"])
                )
            elif choice < 6:
                for header in ["if {t}:", "elif {t}:", "else:"][: choice - 2]:
                    line(header)
                    self.block(level + 1, in_loop)
            elif choice == 6:
                counter = f"n{next(self.counters)}"
                line(f"{counter} = 0")
                line(f"while {counter} < 3 and ({{t}}):")
                line(f"    {counter} += 1")
                self.block(level + 1, True)
            else:
                sequences = ["range({v} % 4)", "range(3, {v} % 3, -2)", "reversed(range(b % 3))", "(1, b)"]
                line(f"for {self.random.choice('ac')} in {self.random.choice(sequences)}:")
                self.block(level + 1, True)
        if level > 1 and self.random.random() < 0.35:
            line(self.random.choice(["return {v}"] + ["break", "continue"] * in_loop))


def check_random_program(seed, device):
    text = "\n".join(RandomProgram(seed).lines)
    helper = define(text)["f2"]
    kernel = kernel_of(
        "x, log, out", "i = sb.global_id()\na, b, c = x[i]\nout[i] = f(log[i], a, b, c)", f=helper
    )
    x = np.random.default_rng(seed).integers(-3, 9, (40, 3))
    log, out = np.zeros((40, 1), np.int64), np.zeros(40, np.int64)
    kernel.launch(x, log, out, threads=40, device=device)
    logs = [[0] for _ in x]
    assert out.tolist() == [helper(own, *row) for own, row in zip(logs, x.tolist(), strict=True)], text
    assert log.tolist() == logs, text


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_match_python(seed):
    check_random_program(seed, "reference")


@pytest.mark.parametrize("seed", range(40, 44))
def test_random_programs_on_every_device(seed, device):
    check_random_program(seed, device)


RANGES = [
    (0, 7, 1),
    (7, 0, -1),
    (0, 7, 3),
    (7, -2, -3),
    (3, 3, 1),
    (5, 2, 2),
    (2, 5, -2),
    (MAX - 3, MAX, 1),
    (MIN + 3, MIN, -1),
    (MAX - 5, MAX, 3),
    (MIN + 5, MIN, -3),
    (MIN, MAX, 2**62),
    (MAX, MIN, MIN),
    (1, MAX, MAX),
]


@pytest.mark.parametrize(
    ("bounds", "header"),
    [
        *itertools.product(RANGES, ["range(a, b, c)", "range(a, b, C)", "range(A, B, C)"]),
        *itertools.product(RANGES[:9], ["reversed(range(A, B, C))"]),
    ],
)
def test_ranges_never_wrap(bounds, header):
    names = dict(zip("abcABC", bounds * 2, strict=True))
    expected = list(eval(header, dict(names)))
    body = f"n = 0\nfor k in {header}:\n    n += 1\n    out[n] = k\n    if n == 9:\n        break\nout[0] = n"
    assert run(body, size=10, **names)[: len(expected) + 1] == [len(expected), *expected]


@pytest.mark.parametrize("step", ["n", "0"])
def test_a_zero_step_faults_and_runs_nothing(step):
    out = np.zeros(1, np.int64)
    kernel = kernel_of("out, n", f"for k in range(0, 5, {step}):\n    out[0] += 1")
    with pytest.raises(sb.LaunchError, match="the step of a `range` is zero"):
        kernel.launch(out, 0, threads=1, device="reference")
    assert out[0] == 0


def ir_of(body, **names):
    return kernel_of("x", body, **names).source(np.zeros(4, np.float32), threads=4, form="ir")


@pytest.mark.parametrize("stride", ["1", "4", "sb.num_threads()", "sb.num_groups() * sb.group_size()"])
def test_common_loops_have_one_test_and_no_block(stride):
    text = ir_of(f"for i in range(sb.global_id(), len(x), {stride}):\n    x[i] = 0")
    assert (text.count(" if "), text.count(" block"), text.count("assert")) == (1, 0, 0)


def test_only_a_run_time_early_return_costs_a_block():
    helpers = define("""
        @sb.func
        def by_type(v):
            if v.dtype == sb.f32:
                return v + 1
            return no_such_name
        @sb.func
        def by_value(v):
            if v > 0:
                return v + 1
            return 0
    """)
    assert " block" not in ir_of("x[0] = f(x[0])", f=helpers["by_type"])
    assert ir_of("x[0] = f(x[0])", f=helpers["by_value"]).count(" block") == 1


def test_the_loop_variable_outlives_the_loop_and_does_not_steer_it():
    body = "k = -1\nfor k in range(n):\n    out[1] += 1\n    k += 10\nout[0] = k"
    assert run(body, size=2, n=3) == [12, 3]
    assert run(body, size=2, n=0) == [-1, 0]


@pytest.mark.parametrize("steps", ["range(3)", "range(9, 0, -4)", "reversed(range(2**63 - 3, 2**63 - 1))"])
def test_a_constant_range_surely_sets_its_variables(steps, device):
    body = f"""
        i = sb.global_id()
        for j in range(2):
            for k in {steps}:
                v = k - i
                if k == i:
                    break
                if i % 2:
                    continue
                v -= j
        out[i] = j, k, v
    """
    kernel, out = kernel_of("out", body), np.zeros((20, 3), int)
    kernel.launch(out, threads=20, device=device)
    for i in range(20):
        names = {"out": {}, "i": i}
        exec(textwrap.dedent(body).replace("sb.global_id()", "i"), names)
        assert tuple(out[i]) == names["out"][i]


def test_a_name_may_be_used_again_for_another_sort_of_thing():
    body = (
        "t = (1, 2)\nfor k in range(n):\n    t = sb.local(2, sb.i64)\n    t[k % 2] += 5\n    out[0] += t[0]"
    )
    assert run(body, n=3) == [10]


def test_rows_ride_through_branches_and_loops():
    body = (
        "row = x[0]\nfor k in range(len(x)):\n    if x[k, 0] > row[0]:\n        row = x[k]\nout[0] = row[-1]"
    )
    assert run(body, x=np.array([[1, 10], [7, 20], [3, 30]])) == [20]


def test_tuples():
    body = """
    first, *rest = t = (n, *range(2), 5) + (6,) * 2
    grown = ()
    for k, (a, b) in enumerate(zip(t[::2], reversed(rest)), 1):
        grown += (k * a + b,)
    for k in range(3):
        out[k] = grown[k] + TABLE[k][1]
    out[3] = len(rest) + first
    """
    expected = [0] * 4
    names = {"n": 4, "TABLE": [(0, 100), (0, 200), (0, 300)]}
    define(f"def plain(out):{body}".replace("\n    ", "\n  "), **names)["plain"](expected)
    assert run(body, size=4, **names) == expected
    with pytest.raises(sb.LaunchError, match=r"outside 0\.\.1"):
        run("out[0] = (1, 2)[n]", n=2)


def test_helpers_take_helpers_defaults_and_constants():
    helpers = define("""
        from typing import NamedTuple
        class Pair(NamedTuple):
            low: int
            high: int = 9
        @sb.func
        def minus(a, b=1, *more):
            return a - b + len(more)
        @sb.func
        def tree(op, values):
            if len(values) == 1:
                return values[0]
            return op(tree(op, values[: len(values) // 2]), tree(op, values[len(values) // 2 :]))
        @sb.func
        def power(v, n: sb.Const):
            return 1 if n == 0 else v * power(v, n - 1)
    """)
    body = """
    out[0] = Tree(Minus, (n, 2, 3, 5, 7))
    out[1] = Minus(n) + Minus(n, 0, 0, 0)
    out[2] = Power(n, 3)
    out[3] = Pair(n).high - Pair(high=0, low=n).low
    """
    names = {name.capitalize(): helpers[name] for name in ("minus", "tree", "power", "Pair")}
    assert run(body, size=4, n=4, **names) == [(4 - 2) - (3 - (5 - 7)), 9, 64, 5]


def test_a_helpers_types_are_its_own_for_each_constant():
    helper = define("""
        @sb.func
        def third(v, narrow):
            r = 1.0
            if narrow:
                r = v
            return r / 3
    """)["third"]
    body = "out[0], out[1] = F(v, True), F(v, False)"
    assert run(body, np.float64, 2, v=np.float32(1), F=helper) == [float(np.float32(1) / 3), 1 / 3]


def test_nested_helpers_that_each_widen_compile_in_few_steps():
    text = "@sb.func\ndef f0(v):\n    return v\n"
    for level in range(1, 30):  # lowering each level twice per caller would take 2**29 passes
        text += f"@sb.func\ndef f{level}(v):\n    acc = 0.0\n    for k in range(1):\n"
        text += f"        acc += f{level - 1}(v)\n    return acc + 1\n"
    assert run("out[0] = F(v)", np.float32, v=np.float32(1), F=define(text)["f29"]) == [30]


def test_long_chains():
    assert run("out[0] = " + " + ".join(["n"] * 900), n=2) == [1800]
    assert run("out[0] = " + " and ".join(f"n != {k}" for k in range(300)), n=300) == [1]
    clauses = "".join(f"elif n == {k}:\n    v = {k * k}\n" for k in range(1, 200))
    assert run(f"if n == 0:\n    v = 0\n{clauses}else:\n    v = -1\nout[0] = v", n=150) == [22500]


def test_print(capsys):
    run("print('n is', n, (v, 2), f'{v:.2f}|{n:>3}', sep=', ')\nprint(end='.')", n=7, v=0.5)
    assert capsys.readouterr().out == "n is, 7, (0.5, 2), 0.50|  7\n."


def test_assert():
    assert run("assert n > 0, 'needs a size'\nout[0] = 1", n=1) == [1]
    with pytest.raises(sb.LaunchError, match="the assertion `n > 0` failed: needs a size"):
        run("assert n > 0, 'needs a size'", n=0)


@pytest.mark.parametrize("index", ["LAST", "k", "0 - 1", "-n", "-4"])
def test_only_a_written_negative_index_counts_from_the_end(index):
    x = np.array([1, 2, 3])
    assert run("out[0] = x[-1] + sb.atomic_add(x, -3, 0)", x=x) == [4]
    with pytest.raises(sb.BoundsError):
        run(f"k = -1\nout[0] = x[{index}]", x=x, n=1, LAST=-1)


def test_unpacking_a_row_checks_its_length():
    with pytest.raises(sb.LaunchError, match="axis 1 of `x` must have length 2"):
        run("a, b = x[0]", x=np.zeros((1, 3)))
