"""What a user's class defines is called as a helper, or refused, and never ignored."""

import numpy as np
import pytest
from frontend.snippets import define, in_python, kernel_of, run

import samebits as sb

CLASSES = define("""
    import collections, enum
    from typing import NamedTuple

    class Vec(NamedTuple):
        x: float
        y: float

        @sb.func
        def __add__(self, other: "Vec") -> "Vec":
            return Vec(self.x + other.x, self.y + other.y)
        @sb.func
        def __radd__(self, other):
            return self if not isinstance(other, tuple) else Vec(other[0] - self.x, 0)
        @sb.func
        def __iadd__(self, other):
            return Vec(self.x + 10 * other.x, self.y)
        @sb.func
        def __mul__(self, other):
            if isinstance(other, Vec):
                return NotImplemented
            return Vec(self.x * other, self.y * other)
        @sb.func
        def __rmul__(self, other):
            return Vec(self.y * other, self.x * other)
        @sb.func
        def __matmul__(self, other):
            return self.x * other.x + self.y * other.y
        @sb.func
        def __neg__(self):
            return Vec(-self.x, -self.y)
        @sb.func
        def __abs__(self):
            return abs(self.x) + abs(self.y)
        @sb.func
        def __eq__(self, other):
            return self.x == other[0]
        @sb.func
        def __lt__(self, other):
            return self.y < other.y
        @sb.func
        def __bool__(self):
            return bool(self.x > 1)
        @sb.func
        def __contains__(self, v):
            return self.x <= v <= self.y
        @sb.func
        def scaled(self, by=2):
            return self * by
        @property
        @sb.func
        def area(self):
            return self.x * self.y
        @classmethod
        @sb.func
        def both(cls, v):
            return cls(v, v)

    Base = collections.namedtuple("Base", "x y")

    class Ring(Base):
        __slots__ = ()
        TURNS = 3
        @sb.func
        def __getitem__(self, at):
            return self.y if at % 2 == 0 else self.x
        @sb.func
        def __len__(self):
            return 0
        @sb.func
        def __iter__(self):
            return iter((self.y, self.x, 7))

    class Masked(Base):
        @property
        @sb.func
        def x(self):
            return 99

    class Metres(float):
        @sb.func
        def __add__(self, other):
            return float(self) + other / 100

    class Access(enum.IntFlag):
        READ = 1
        WRITE = 2
        RUN = 4

    class Kind(enum.IntEnum):
        SOLID = 3

    class Doubled(dict):
        def __getitem__(self, key):
            return 2 * super().__getitem__(key)

    FOREIGN = {
        "M": Metres(2), "ACCESS": Access, "KIND": Kind, "DOUBLED": Doubled(a=4), "LIST": [1, 2],
        "COUNTS": collections.Counter(), "V": Vec, "RING": Ring, "MASKED": Masked, "ORIGIN": Vec(5.0, 6.0),
    }
""")


@pytest.mark.parametrize(
    "lines",
    [
        "v = (p + q)[1]",
        "v = (p * 2).y + (2 * p).x * 10",
        "v = ((9, 9) + p)[0]",
        "v = sum((p, q, ORIGIN)).y",
        "p += q\nv = p.x",
        "for k in range(int(q.x)):\n    p = p + q\nv = p.y",
        "v = p @ -q + abs(-p)",
        "v = (p == V(1, 8)) + 2 * (p != V(1, 8)) + 4 * ((1, 8) == p) + 8 * ((p,) == (V(1, 0),))",
        "v = (p < q) + 2 * (q < p) + 4 * (p < q < ORIGIN) + 8 * (V(3, 0) in (p, q))",
        "v = bool(p) + 2 * (not q) + (p or q).x",
        "v = 1.5 in p",
        "v = p.scaled().y + q.scaled(by=3).area + p.both(4).area + V.both(1).x + ORIGIN.area",
        "r = RING(1, 2)\nv = r[0] + 10 * r[5] + len(r) + bool(r) + r.TURNS",
        "a, b, c = RING(1, 2)\nv = a + 10 * b + 100 * c + 1000 * sum(RING(1, 2)) + len((*RING(1, 2),))",
        "v = MASKED(1, 2).x + MASKED(1, 2)[0]",
        "v = (M + 50) + M * 3 + (M < 3) + float(M)",
        "v = 255 & ~ACCESS.READ",
        "f = ACCESS.READ | ACCESS.RUN\nv = ~f + KIND.SOLID",
        "v = DOUBLED['a'] + COUNTS['absent']",
        "v = (LIST == (1, 2)) + 2 * isinstance(LIST, tuple) + 4 * (LIST[:1] == LIST[:1])",
        "a, *rest = 1, 2, 3\nv = rest == (2, 3)",
    ],
)
def test_the_result_is_pythons(lines):
    body = f"q = V(a[0], a[1])\n{lines}\nout[0] = v"
    given = {**CLASSES["FOREIGN"], "p": CLASSES["Vec"](1.0, 2.0), "a": np.array([3.0, 4.0])}
    assert run(body, np.float64, **given) == in_python(body, np.float64, **given)


@pytest.mark.parametrize(
    ("base", "method", "use"),
    [
        *(
            ("Base", method, use)
            for method, use in {
                "__add__": "(t + t)[0]",
                "__radd__": "((1,) + t)[0]",
                "__mul__": "(t * 2)[0]",
                "__rmul__": "(2 * t)[0]",
                "__eq__": "(t,) == ((1, 0),)",
                "__ne__": "(1, 0) != t",
                "__bool__": "1 if t else 0",
                "__contains__": "1 in t",
                "__getattribute__": "t.x",
                "__reversed__": "tuple(reversed(t))[0]",
                "__new__": "T(1, 2).x",
                "__init__": "T(1, 2).x",
            }.items()
        ),
        *(("tuple", "__getitem__", use) for use in ("t[0]", "t[:1][0]", "grid[t]", "sum(reversed(t))")),
        *(("list", "__len__", use) for use in ("len(t)", "not t")),
        *(("list", "__iter__", use) for use in ("sum(t)", "max(t)", "sb.random.bits(1, t)")),
        ("float", "__mul__", "t * 2"),
        ("float", "__rsub__", "2 - t"),
        ("float", "__abs__", "abs(t)"),
        ("float", "__float__", "float(t)"),
        ("int", "__lt__", "t < 2"),
        ("int", "__gt__", "2 < t"),
        ("int", "__bool__", "not t"),
        ("int", "__neg__", "-t"),
        ("np.float32", "__add__", "t + 1"),
    ],
)
def test_a_plain_method_is_refused(base, method, use):
    make = {"Base": "tuple.__new__(T, (1, 0))", "tuple": "T((1, 0))", "list": "T((1, 0))"}.get(base, "T(1)")
    inherited = f"def {method}(self, *args): return {base}.{method}(self, *args)"
    text = f"class T({base}):\n    {inherited}\nt = {make}"
    names = define(text, Base=CLASSES["Base"])
    with pytest.raises(sb.CompileError, match=method):
        kernel_of("grid", f"grid[0, 0] = {use}", T=names["T"], t=names["t"]).source(
            np.zeros((2, 2)), threads=1
        )


@pytest.mark.parametrize(
    "lines",
    [
        "v = max(M, 1)",
        "v = M if out[0] else 1.0",
        "v = ~(ACCESS.READ if out[0] else 0)",
        "t = LIST\nt += (1,)",
    ],
)
def test_what_would_lose_the_class_is_refused(lines):
    with pytest.raises(sb.CompileError):
        run(lines, **CLASSES["FOREIGN"])


def test_an_argument_keeps_its_class():
    kernel, out = kernel_of("out, p", "out[0] = (p + p)[0]"), np.zeros(1)
    for sort, expected in [("Base", 1), ("Vec", 2)] * 2:
        kernel.launch(out, CLASSES[sort](1.0, 5.0), threads=1, device="reference")
        assert out[0] == expected
    with pytest.raises(sb.LaunchError, match="own operators"):
        run("out[0] = m + 1", m=CLASSES["Metres"](1))
    with pytest.raises(sb.CompileError, match="`~` of a `Access`"):
        run("out[0] = ~f", f=CLASSES["Access"].READ)
