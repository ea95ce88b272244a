"""Dataclasses, named tuples and structured arrays, against the same lines in Python."""

import copy
import dataclasses
import enum
import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest
from frontend.snippets import define, in_python, kernel_of, run

import samebits as sb


@dataclass(order=True)
class Vec:
    x: float
    y: float = 2.5

    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y)

    def __rmul__(self, scale):
        return dataclasses.replace(self, x=scale * self.x)

    def __neg__(self):
        return type(self)(-self.x, y=-self.y)

    def __iter__(self):
        yield self.y
        yield self.x

    @property
    def area(self):
        return self.x * self.y

    @functools.cached_property
    def length(self):
        return abs(self.x) + abs(self.y)

    def __call__(self, t, power=1):
        return self.x + self.y * t**power

    @classmethod
    def both(cls, v):
        return cls(v, v)

    @staticmethod
    def half(v):
        return v / 2


@dataclass(frozen=True, slots=True, kw_only=True)
class Body:
    at: Vec
    spin: np.ndarray
    name: str = "rock"
    age: int = field(default=0, compare=False)
    tag: tuple = field(default_factory=tuple)


@dataclass
class Derived:
    h: float

    def __post_init__(self):
        self.inverse = 1 / self.h


@dataclass(eq=False)
class Plain:
    x: float


class Pair(NamedTuple):
    a: object
    b: object

    def __sub__(self, other):
        return self._replace(a=self.a - other.a)

    def total(self, scale=1):
        return scale * (self.a + self.b)

    @property
    def swapped(self):
        return Pair(self.b, self.a)


NAMES = {"V": Vec, "B": Body, "D": Derived, "P": Pair, "PLAIN": Plain, "R": dataclasses.replace}
GIVEN = {
    **NAMES,
    "ORIGIN": Vec(5.0, 6.0),
    "p": Vec(1.0, 2.0),
    "a": np.array([3.0, 4.0]),
    "rock": Body(at=Vec(7.0), spin=np.array([1.0, 2, 3]), age=4),
    "d": Derived(0.25),
}


@pytest.mark.parametrize(
    "lines",
    [
        "v = (p + q).y + (3 * -p).x + q.area + V(1).y",
        "v = p.both(4).area + V.both(1).x + p.half(3) + V.half(1)",
        "v = (ORIGIN + q).x + (q + ORIGIN).area + (2 * ORIGIN).x + R(ORIGIN, y=q.x).area",
        "for k in range(int(q.x)):\n    p = p + q if k else -p\nv = p.area",
        "best = ORIGIN\nfor k in range(2):\n    if a[k] > 3:\n        best = V(k, a[k])\nv = best.area",
        "v = (p == V(1, 2)) + 2 * (p != q) + 4 * (p == (1, 2)) + 8 * (q in (p, V(3, 4)))",
        "v = (p == ORIGIN) + 2 * (ORIGIN != V(5, 6)) + 4 * (p < ORIGIN)",
        "v = (p < q) + 2 * (p >= V(1, 2)) + 4 * (p > V(1, 1)) + 8 * (q <= p) + 16 * bool(p)",
        "v = isinstance(p, V) + 2 * isinstance(p, tuple) + 4 * isinstance(a, V) + 8 * isinstance(ORIGIN, V)",
        "v = 0\nfor c in q:\n    v = v * 10 + c",
        "v = rock.at.area + rock.spin[1] + rock.age + (rock.name == 'rock') + len(rock.tag)",
        "other = R(rock, at=q)\nother.spin[0] = 9\nv = rock.spin[0] + other.at.x + other.age",
        "b = B(at=q, spin=np.zeros(3))\nb.spin[1] += 2\nv = b.spin.sum() + b.age + len(b.tag)",
        "b = B(at=q, spin=a * 1)\nfor k in range(3):\n    b = R(b, spin=b.spin * 2, age=k)\nv = b.spin[1]",
        "v = d.inverse + d.h",
        "v = p(2) + q(2, power=3) + ORIGIN(1) + V(1)(2) + q.length + p.length",
        "v = (p, q)[int(a[0]) - 2].x",
        "t = P(a[0], 2) - P(1, 1)\nv = t.total(scale=2) + t.swapped.a + t._replace(b=7).b + len(t._fields)",
        "t = P._make((p, q))._replace(a=q)\nv = t.a.x + t.total().y",
    ],
)
def test_the_result_is_pythons(lines):
    body = f"q = V(a[0], a[1])\n{lines}\nout[0] = v"
    assert run(body, np.float64, **copy.deepcopy(GIVEN)) == in_python(body, np.float64, **GIVEN)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("p.x = 1", r"dataclasses\.replace"),
        ("rock.spin += 1", r"dataclasses\.replace"),
        ("t = P(1, 2)\nt.a = 3", "_replace"),
        ("v = p.z", "its fields are x, y"),
        ("v = R(p, z=1)", "`z`"),
        ("v = P(1, 2)._replace(z=1)", "`z`"),
        ("v = D(1.0)", "__post_init__"),
        ("v = R(d, h=1.0)", "__post_init__"),
        ("v = V()", "missing"),
        ("v = B(p, a)", "positional"),
        ("v = p[0]", "cannot be indexed"),
        ("v = len(p)", "no length"),
        ("v = p - p", "must be a number, not a `Vec`"),
        ("v = PLAIN(1) == PLAIN(1)", "not a `Plain`"),
        ("v = p < (1, 2)", "not a `Vec`"),
        ("x, y, z, u, w = rock", "cannot iterate"),
        ("v = p if a[0] else (1, 2)", "cannot choose"),
    ],
)
def test_what_cannot_work_is_refused(lines, message):
    with pytest.raises(sb.CompileError, match=message):
        run(lines, np.float64, **GIVEN)


@sb.kernel
def spin_up(body, out):
    body.spin[sb.global_id()] += body.at.x
    out[sb.global_id()] = body.age


def test_each_launch_reads_the_fields_anew(device):
    body, out = Body(at=Vec(0.0), spin=sb.zeros(3, device=device)), sb.zeros(3, device=device)
    for step in range(80):
        body.at.x = float(step)
        spin_up.launch(dataclasses.replace(body, age=step), out, threads=3)
    assert (body.spin.tolist(), out.tolist()) == ([79 * 40] * 3, [79] * 3)


def test_a_jitted_function_passes_a_dataclass_on():
    @sb.jit
    def twice(body, out):
        spin_up.launch(body, out, threads=3)
        body.at.x *= 2
        spin_up.launch(Body(at=body.at, spin=body.spin, age=5), out, threads=3)

    body, out = Body(at=Vec(1.0), spin=np.zeros(3)), np.zeros(3)
    for _ in range(3):
        twice(body, out)
    assert (body.spin.tolist(), out.tolist(), body.at.x) == ([3 + 6 + 12] * 3, [5] * 3, 8)


def test_a_field_that_names_a_choice_is_a_constant():
    side = enum.Enum("Side", "LEFT RIGHT")
    kernel = kernel_of("v, out", "out[0] = v.y(300) if v.x is SIDE.LEFT else -1", SIDE=side)
    out, jitted = np.zeros(1), sb.jit(lambda v, out: kernel.launch(v, out, threads=1))
    for choice, sort, expected in (side.LEFT, sb.f32, 300), (side.RIGHT, sb.f32, -1), (side.LEFT, bool, 1):
        for launch in functools.partial(kernel.launch, threads=1), jitted:
            out[0] = 0
            launch(Vec(choice, sort), out)
            assert out[0] == expected


def test_bad_fields_are_named():
    with pytest.raises(sb.LaunchError, match=r"`body\.spin` is a `list`"):
        spin_up.launch(Body(at=Vec(0.0), spin=[0.0]), np.zeros(1), threads=1)
    loop = Vec(0.0)
    loop.x = loop.y = loop
    with pytest.raises(sb.LaunchError, match="holds itself"):
        spin_up.launch(loop, np.zeros(1), threads=1)


def test_a_changed_class_takes_effect():
    names = define("import dataclasses\n@dataclasses.dataclass\nclass T:\n    x: int = 1")
    kernel, out = kernel_of("out", "out[0] = T().x", T=names["T"]), np.zeros(1)
    for default in (1, 2):
        names["T"].__init__.__defaults__ = (default,)
        kernel.launch(out, threads=1, device="reference")
        assert out[0] == default


# Structured arrays

INNER = [("flag", "?"), ("z", "c8")]
FIELDS = [("id", "i1"), ("m", "f8"), ("x", "f4", (3,)), ("inner", INNER), ("parts", INNER, (2,)), ("n", "i4")]
LAYOUTS = [np.dtype(FIELDS), np.dtype(FIELDS, align=True)]


def leaves(array):
    names = array.dtype.names
    return [leaf for name in names for leaf in leaves(array[name])] if names else [array]


def filled(shape, dtype, seed=0):
    """With rubbish between the fields."""
    random = np.random.default_rng(seed)
    array = random.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype)[..., 0]
    for leaf in leaves(array):
        leaf[...] = np.random.default_rng(leaf.shape).integers(0, 9, leaf.shape) + seed
    return array


def same(one, other):
    return all(np.array_equal(*pair) for pair in zip(leaves(one), leaves(other), strict=True))


MOVES = """
a = p[i]
a["m"] += p["x"][i, 1] * q[i, 1]["x"][2] + len(p) + q.shape[1] + q.ndim + q.size + p["x"].ndim
a["x"] = 2 * a["x"][::-1] + q["x"][i][0]
a["inner"] = q[i][0]["parts"][1]
a["parts"][0]["z"] *= 1j
p["parts"]["flag"][i, 1] = a["id"] > 4
before = a.copy()
a["n"] = -1
q[i, 0] = p[i]
q[i][1] = before
for k, each in enumerate(q[i, 2:]):
    each["n"] = k + one["n"] + before[0]
q[i, -1] = (i, 0.5, (1, 2, 3), (True, 2j), before["parts"], a["id"])
b = q[i, 2] if a["id"] % 2 else q[i, 3]
flag, z = b["inner"]
b["m"] = z.real + flag + one["x"][1] + (b == q[i, 2])
"""


def test_structured_arrays_are_numpys(device):
    p, q, one = filled((9,), LAYOUTS[0]), filled((9, 5), LAYOUTS[1], 1), filled((1,), LAYOUTS[0], 2)[0]
    kernel = kernel_of("p, q, one", "i = sb.global_id()" + MOVES)
    resident = [sb.asarray(each, device=device, copy=True) for each in (p, q)]
    expected = p.copy(), q.copy()
    for _ in range(3):
        kernel.launch(p, q, one, threads=9, device=device)
        kernel.launch(*resident, one, threads=9)
        for i in range(9):
            exec(MOVES, {"p": expected[0], "q": expected[1], "one": one, "i": i})
    assert all(map(same, (p, q, *(each.numpy() for each in resident)), expected * 2))


SHORT = [("id", "i1"), ("m", "f4"), ("x", "f4"), ("n", "i4")]


@sb.kernel
def gather(p, index):
    i = sb.global_id()
    p[i]["m"] = p[index[i]]["n"]
    sb.atomic_add(p["x"], 0, p[i]["m"])


def test_the_tools_see_fields():
    p, index = filled((9,), np.dtype(SHORT, align=True)), np.arange(9)[::-1]
    assert sb.check(gather, p, index, threads=9).ok
    (finding,) = sb.check(kernel_of("p", "p[sb.global_id()]['m'] = p[0]['m'] + 1"), p, threads=9).findings
    assert "p['m'][0]" in str(finding)

    def program(p):
        gather.launch(p, index, threads=9)
        return p.copy()

    assert sb.verify(gather, p, index, threads=9, group_sizes=[32]).ok
    reports = sb.verify(program, p), sb.verify(program, sb.asarray(p))
    assert all(report.ok for report in reports) and reports[0].digest == reports[1].digest
    with pytest.raises(sb.BoundsError, match=r"p\['n'\]\[9\]"):
        gather.launch(p, index + 1, threads=9, device="reference")
    with pytest.raises(sb.LaunchError, match=r"p\['x'\].*not aligned"):
        gather.launch(filled((9,), np.dtype(SHORT)), index, threads=9)


def test_a_plan_copies_and_launches(device):
    start, index = filled((9,), np.dtype(SHORT, align=True)), sb.arange(9, device=device)
    source, p = sb.asarray(start, device=device), sb.zeros(9, start.dtype, device=device)
    with sb.record() as plan:
        p[::-1] = source
        gather.launch(p, index, threads=9)
    plan.run(2)
    gather.launch(expected := start[::-1].copy(), np.arange(9), threads=9, device="reference")
    assert same(p.numpy(), expected)


def through_fields(p, holder):
    q = holder.x
    for _ in range(3):
        gather.launch(p, np.arange(len(p))[::-1], threads=p.shape[0])
        p["n"] += q["id"]
        q["x"][1:] = p["x"][:-1]
    p["id"] = 3
    q[:] = p
    return p, q["m"].sum()


@pytest.mark.parametrize("place", [np.copy, sb.asarray])
def test_a_jitted_function_takes_fields_and_launches_on_them(device, place):
    jitted, dtype = sb.jit(through_fields), np.dtype(SHORT, align=True)
    for seed, is_one in (0, False), (1, False), (2, False), (3, True):
        results = []
        for function in through_fields, jitted:
            with sb.device(device):
                p, q = (place(filled((9,), dtype, seed + k)) for k in range(2))
                given, total = function(p, Vec(p if is_one else q))
            assert given is p
            results.append(sb.fingerprint(p, q, float(total)))
        assert results[0] == results[1]


@pytest.mark.parametrize(
    "line",
    [
        "for k in range(400):\n        p['n'] += p[0]['n']",
        "p['n'] += 1\n    return p.copy()",
        "one = p[1]\n    p['n'] += 1\n    K.launch(p, one, threads=1)",
        "p[0] = (1, 2, 3, 4)",
        "return p[p['n'][0]]",
    ],
)
def test_a_jitted_function_reads_no_element_that_may_be_outdated(line):
    names = define(f"def f(p):\n    {line}", K=kernel_of("p, one", "p[0]['n'] = one['n']"))
    with pytest.raises(sb.CompileError, match=r"would not see|structured array|traced data"):
        sb.jit(names["f"])(filled((9,), np.dtype(SHORT, align=True)))


@pytest.mark.parametrize("dtype", LAYOUTS, ids=["packed", "aligned"])
def test_an_sb_array_holds_them(device, dtype):
    host, other = filled((4, 3), dtype), filled((4, 3), LAYOUTS[0], 1)
    array = sb.asarray(host, device=device, copy=True)
    for each in (host, array):
        each["m"][1] = 0.5
        each[0] = other[1]
        each[1:, 0] = each[:-1, 0].copy() if each is host else each[:-1, 0]
        each[["id", "n"]][2] = (1, 2)
        each[3, 1]["n"] = 77
        each[3, 2] = 1
    assert same(array.numpy(), host) and same(array.T[::2].copy().numpy(), host.T[::2])
    assert same(array.astype(LAYOUTS[0]).numpy(), host) and same(copy.deepcopy(array).numpy(), host)
    assert not sb.zeros_like(array).numpy().view(np.uint8).any()
    assert (array["x"] + 1).tolist() == (host["x"] + 1).tolist()
    assert sb.fingerprint(array) == sb.fingerprint(host)


def test_a_fingerprint_has_names_and_values_but_no_layout():
    packed, aligned = (filled((5,), dtype) for dtype in LAYOUTS)
    assert sb.fingerprint(packed) == sb.fingerprint(aligned)
    assert sb.fingerprint(packed[2]) == sb.fingerprint(aligned[2, ...])
    renamed = packed.view([("key", "i1"), *FIELDS[1:]])
    aligned["parts"]["z"][4, 1] += 1
    assert (
        len({sb.fingerprint(each) for each in (packed, aligned, renamed, packed[["id"]], packed["id"])}) == 5
    )
    assert sb.fingerprint(Vec(1.0)) == sb.fingerprint({"x": 1.0, "y": 2.5})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("v = p[0]['mass']", "its fields are id, m"),
        ("v = p[0].m", r"\['m'\]"),
        ("v = p[0] + 1", "must be a number"),
        ("v = p[0, 0]['x']", "has 1 axis"),
        ("p[0] = (1, 2)", "6 fields"),
        ("p[0] = p[1]['inner']", "6 fields"),
        ("p[0]['n'] = 0.5", "explicit cast"),
        ("v = p[0].copy()\nv['n'] = 1", "copy"),
        ("v = p[0][p[0]['n']]", "known while compiling"),
    ],
)
def test_misuse_of_fields_is_refused(line, message):
    with pytest.raises(sb.CompileError, match=message):
        run(line, p=filled((2,), LAYOUTS[0]))


def test_what_takes_no_structured_array_says_so():
    p = filled((2,), LAYOUTS[1])
    for array in (p, sb.asarray(p)):
        for call in (sb.ops.sum, sb.jit(lambda p: np.sort(p)), lambda p: sb.zeros(2).__setitem__(..., p)):
            with pytest.raises(sb.Error, match="field"):
                call(array)
    for call in (lambda p: p + 1, lambda p: p[[0]], lambda p: p["mass"]):
        with pytest.raises(sb.Error, match="field"):
            call(sb.asarray(p))
    with pytest.raises(sb.LaunchError, match=r"p\['name'\].*<U3"):
        run("pass", p=np.zeros(2, [("x", "f4"), ("name", "U3")]))
