"""Where a kernel's source and constants come from, and that neither goes stale."""

import collections
import dataclasses
import functools
import math
import runpy
import sys
import types

import numpy as np
import pytest
from frontend.snippets import define, kernel_of

import samebits as sb
from samebits.frontend import ArrayArg, ConstArg, ScalarArg, TupleArg
from samebits.ir.types import F64

TOOLS = {"types": types, "collections": collections, "define": define}


def result_of(kernel, *args):
    out = np.zeros(1)
    kernel.launch(out, *args, threads=1, device="reference")
    return out[0]


@pytest.mark.parametrize(
    ("setup", "expression", "change"),
    [
        ("A = 1", "A", "A = 2"),
        ("A = [[1]]", "A[0][0]", "A[0][0] = 2"),
        ("A = [0]", "len(A)", "A.append(0)"),
        ("A = {'a': 1}", "A['a']", "A['a'] = 2"),
        ("A = types.SimpleNamespace(a=1)", "A.a", "A.a = 2"),
        ("A = types.ModuleType('m'); A.a = 1", "A.a", "A.a = 2"),
        ("class A: a = 1", "A.a", "A.a = 2"),
        ("A = 0.0", "1.5 - math.copysign(0.5, A)", "A = -0.0"),
        ("", "min(1, 2)", "min = max"),
        ("@sb.func\ndef f(): return 1\n@sb.func\ndef g(): return 2", "f()", "f = g"),
        ("other = define('A = 1\\n@sb.func\\ndef f(): return A')", "other['f']()", "other['A'] = 2"),
        ("@sb.func\ndef f(a=1): return a", "f()", "f.__wrapped__.__defaults__ = (2,)"),
        ("@sb.func\ndef f(*, a=1): return a", "f()", "f.__wrapped__.__kwdefaults__['a'] = 2"),
        ("@sb.func\ndef f(): return 1\ndef g(): return 2", "f()", "f.__wrapped__.__code__ = g.__code__"),
        ("def g(out): out[0] = 2", "1", "k.__wrapped__.__code__ = g.__code__"),
        ("@sb.func\ndef f(): return f.a\nf.a = 1", "f()", "f.a = 2"),
        ("P = collections.namedtuple('P', 'a', defaults=[1])", "P().a", "P.__new__.__defaults__ = (2,)"),
        (
            "P = collections.namedtuple('P', 'a')\n@sb.func\ndef f(p): return 2",
            "len(P(0))",
            "P.__len__ = f",
        ),
        ("A, B = {'a': 1}, {'a': 1}", "1 if A == B else 2", "B['a'] = 5"),
        ("class D(dict): pass\nA = D(); A.a = 1", "A.a", "A = D(); A.a = 2"),
        ("class D(dict):\n a = 1\n def __missing__(self, key): return self.a\nA = D()", "A[0]", "D.a = 2"),
    ],
)
def test_a_change_takes_effect_at_the_next_launch(setup, expression, change):
    names = define(f"{setup}\n@sb.kernel\ndef k(out):\n    out[0] = {expression}", **TOOLS)
    assert [result_of(names["k"]), result_of(names["k"])] == [1, 1]
    exec(change, names)
    assert result_of(names["k"]) == 2


def test_a_patched_library_takes_effect(monkeypatch):
    kernel = kernel_of("out", "out[0] = math.tau")
    assert result_of(kernel) == math.tau
    monkeypatch.setattr(math, "tau", 6.0)
    assert result_of(kernel) == 6


def test_a_kernels_own_defaults_and_parameters():
    def plain(out, a=1, *, b=10):
        out[0] = a + b

    def other(out, b, a):
        out[0] = a - b

    kernel = sb.kernel(plain)
    assert result_of(kernel) == 11
    plain.__defaults__, plain.__kwdefaults__["b"] = (2,), 20
    assert result_of(kernel) == 22
    plain.__code__ = other.__code__
    with pytest.raises(sb.CompileError, match="other parameters"):
        result_of(kernel, 1, 2)


def test_a_decorator_between_two_marks_is_compiled():
    def doubled(inner):
        @functools.wraps(inner)
        def outer(v):
            return 2 * inner(v)

        return outer

    @sb.func
    @doubled
    @sb.func
    def successor(v):
        return v + 1

    assert result_of(kernel_of("out", "out[0] = f(3)", f=successor)) == successor(3) == 8


def test_private_names():
    class Parent:
        __rate = 2

        @sb.kernel
        def step(self, out, __extra):
            out[0] = self.__rate + __extra

    setattr(Parent, "__rate", 5)
    assert result_of(Parent().step, 1) == 3


def test_closures():
    scale = 1.0

    @sb.kernel
    def kernel(out):
        out[0] = scale

    assert result_of(kernel) == 1
    scale = 2.0
    assert result_of(kernel) == 2


def test_an_equal_value_needs_no_new_program():
    names = define("A = 0.5\n@sb.kernel\ndef k(out):\n    out[0] = A")
    captures = sb.frontend.compile_kernel(
        names["k"]._definition, (ArrayArg(F64, 1),), 1, (1,), "raise"
    ).captures
    names["A"] = 0.25
    assert not captures.unchanged()
    names["A"] *= 2
    assert captures.unchanged()


@dataclasses.dataclass
class Spring:
    stiffness: float

    @sb.func
    def force(self, stretch):
        return -self.stiffness * stretch

    def apply(self, out, stretch):
        out[0] = self.force(stretch)


def test_methods_and_objects_as_constants():
    spring = Spring(2.0)
    bound = sb.kernel(spring.apply)
    passed = kernel_of("out, spring: sb.Const", "out[0] = spring.force(3)")
    assert (result_of(bound, 3), result_of(passed, spring)) == (-6, -6)
    spring.stiffness = 5.0
    assert (result_of(bound, 3), result_of(passed, spring), result_of(passed, Spring(2.0))) == (-15, -15, -6)


def test_descriptions_are_equal_only_when_a_kernel_cannot_tell_them_apart():
    def descriptions():
        values = [
            1,
            1.0,
            True,
            0.0,
            -0.0,
            float("nan"),
            np.float32(1),
            np.float64(1),
            (1,),
            (1.0,),
            None,
            "1",
        ]
        return [
            *map(ConstArg, values),
            ArrayArg(F64, 1),
            ScalarArg(F64, True),
            TupleArg(()),
            TupleArg((), type(sys.version_info)),
        ]

    assert len({*descriptions(), *descriptions()}) == len(descriptions())


def test_quoted_annotations_see_the_enclosing_function():
    make = define("""
        from __future__ import annotations
        def make(element):
            import samebits as local_name
            @local_name.kernel
            def k(out: local_name.Array[element], n: local_name.Const):
                out[0] = len(sb.local(n, sb.f32))
            return k
    """)["make"]
    assert result_of(make(sb.f64), 3) == 3
    with pytest.raises(sb.CompileError, match=r"annotated sb.Array\[sb.f32\]"):
        result_of(make(sb.f32), 3)


def test_editing_the_file_changes_only_what_is_imported_afterwards(tmp_path):
    path = tmp_path / "edited.py"
    text = "import samebits as sb\n@sb.kernel\ndef k(out):\n    out[0] = {}\n"
    path.write_text(text.format(1))
    before = runpy.run_path(str(path))["k"]
    path.write_text(text.format(22))
    after = runpy.run_path(str(path))["k"]
    assert (result_of(before), result_of(after)) == (1, 22)


FACTORY = """\
import math
import samebits as sb
def make(scale):
    def k(out):
        a, b = 3, 4
        for _ in range(2):
            assert a > -1
            a += math.floor(a - b) + sum(v * scale for v in (1, 2))
        out[0] = a
    return sb.kernel(k)
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [("3, 4", "3, 5"), ("a - b", "b - a"), ("a +=", "a -="), ("  out[0]", "      out[0]"), ("v *", "v +")],
)
def test_a_file_that_is_edited_after_its_import_is_refused(old, new, tmp_path):
    path = tmp_path / "factory.py"
    path.write_text(FACTORY)
    make = runpy.run_path(str(path))["make"]
    path.write_text(FACTORY + "# The function is as it was.\n")
    assert result_of(make(1)) == 9
    path.write_text(FACTORY.replace(old, new))
    with pytest.raises(sb.CompileError, match="no longer holds `k`"):
        result_of(make(1))


def test_a_kernel_whose_asserts_pytest_has_rewritten():
    @sb.kernel
    def checked(out, v):
        assert v > -1, "negative"
        out[0] = math.floor(v) - 1

    assert result_of(checked, 2.5) == 1


@pytest.mark.parametrize(
    "first_line",
    [
        "from __future__ import annotations",
        pytest.param(
            "", marks=pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are eager")
        ),
    ],
)
def test_annotations_that_name_what_comes_later(first_line):
    names = define(f"""
        {first_line or "pass"}
        from typing import NamedTuple
        class Point(NamedTuple):
            x: Unknown
            @sb.func
            def twice(self) -> Point:
                return Point(2 * self.x)
        @sb.kernel
        def later(out, v: Element, n: sb.Const):
            out[0] = Point(v).twice().x + len(sb.local(n, sb.u8))
        @sb.kernel
        def never(out: sb.Array[Unknown]):
            pass
        Element = sb.f32
    """)
    assert result_of(names["later"], 0.1, 2) == 2 * np.float32(0.1) + 2
    with pytest.raises(sb.CompileError, match=r":12: the annotation `sb.Array\[Unknown\]` of `out` cannot"):
        result_of(names["never"])


def test_awkward_layout():
    kernel = define('''
        if True:
        \t@sb.kernel(
        bounds="zero")
        \tdef größe(out):
        \t\t"""A docstring
        at the margin."""
        # and a comment
        \t\tπ = (1 +
        2); out[0] = π
    ''')["größe"]
    assert result_of(kernel) == 3


def test_a_function_without_source():
    names = {}
    exec("def k(out): pass", names)
    with pytest.raises(sb.CompileError, match="the source of `k` is not available"):
        sb.kernel(names["k"])
    with pytest.raises(sb.CompileError, match="cannot be a lambda"):
        sb.func(lambda v: v)
    with pytest.raises(sb.CompileError, match="must be a Python function"):
        sb.func(abs)


def test_language_names_outside_a_kernel():
    with pytest.raises(
        sb.Error, match=r"test_captures.py:\d+: `sb.global_id` has a meaning only inside a kernel"
    ):
        sb.global_id()
    assert (sb.cdiv(7, 2), sb.cdiv((8, 9), 4), sb.cdiv((8, 9), (3, 9))) == (4, (2, 3), (3, 1))
    with pytest.raises(sb.Error, match="cannot divide 7 by 0"):
        sb.cdiv(7, 0)
