"""Whole kernels, as users write them, on every device."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from frontend.snippets import kernel_of

import samebits as sb
from samebits import frontend
from samebits.frontend.builtins import library
from samebits.ir.types import F32, F64, I64


@sb.kernel
def tiled_product(a, b, out, tile: sb.Const):
    rows, columns = sb.shared((tile, tile), a.dtype), sb.shared((tile, tile), b.dtype)
    i, j = sb.global_id()
    y, x = sb.local_id()
    total = 0
    for step in range(sb.cdiv(a.shape[1], tile)):
        start = step * tile
        rows[y, x] = a[i, start + x] if i < len(a) and start + x < a.shape[1] else 0
        columns[y, x] = b[start + y, j] if start + y < len(b) and j < b.shape[1] else 0
        sb.barrier()
        for k in sb.unroll(range(tile)):
            total += rows[y, k] * columns[k, x]
        sb.barrier()
    if i < out.shape[0] and j < out.shape[1]:
        out[i, j] = total


def test_tiled_product(device):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-9, 9, (7, 10), np.int32), rng.integers(-9, 9, (10, 5), np.int32)
    out = np.zeros((7, 5), np.int32)
    tiled_product.launch(a, b, out, 4, groups=sb.cdiv(out.shape, 4), group_size=(4, 4), device=device)
    assert np.array_equal(out, a @ b)


class Bodies(NamedTuple):
    position: np.ndarray
    softening: float


@sb.func
def pull(here, there, softening):
    delta = tuple(there[axis] - here[axis] for axis in range(3))
    distance = (sum(d * d for d in delta) + softening) ** 0.5
    return tuple(d / distance**3 for d in delta)


@sb.kernel
def gravity(bodies: Bodies, out):
    i = sb.global_id()
    total = (0.0, 0.0, 0.0)
    for j in range(len(bodies.position)):
        if j == i:
            continue
        force = pull(bodies.position[i], bodies.position[j], bodies.softening)
        total = tuple(t + f for t, f in zip(total, force, strict=True))
    out[i] = total


def test_gravity(device):
    position = np.random.default_rng(1).random((20, 3), np.float32)
    out, expected = np.zeros_like(position), np.zeros_like(position)
    gravity.launch(Bodies(position, 0.01), out, threads=20, device=device)
    for other in position:
        delta = other - position
        distance = np.sqrt(delta[:, 0] ** 2 + delta[:, 1] ** 2 + delta[:, 2] ** 2 + 0.01)
        expected += delta / (distance * distance * distance)[:, None]
    assert np.array_equal(out, expected)


@sb.kernel
def compact(x, kept, counts, ballots, histogram):
    i = sb.global_id()
    keep = x[i] % 3 == 0
    slot = sb.group_scan(keep, exclusive=True)
    if keep:
        kept[sb.group_id(), slot] = x[i]
    counts[sb.group_id()] = sb.group_reduce(keep, op="sum")
    ballots[i] = sb.subgroup_ballot(keep) ^ sb.u32(sb.subgroup_shuffle(x[i], sb.lane_id() ^ 1))
    sb.atomic_add(histogram, (int(keep), x[i] % 4), 1)


def test_collectives_and_atomics(device):
    x = np.random.default_rng(2).integers(0, 99, 128, np.int32)
    kept, counts = np.zeros((2, 64), np.int32), np.zeros(2, np.int64)
    ballots, histogram = np.zeros(128, np.uint32), np.zeros((2, 4), np.uint32)
    compact.launch(x, kept, counts, ballots, histogram, threads=128, group_size=64, device=device)
    keep = x % 3 == 0
    assert [*kept[0, : counts[0]], *kept[1, : counts[1]]] == x[keep].tolist()
    words = np.packbits(keep, bitorder="little").view("<u4")
    assert np.array_equal(ballots, np.repeat(words, 32) ^ x[np.arange(128) ^ 1])
    assert np.array_equal(histogram.ravel(), np.bincount(keep * 4 + x % 4, minlength=8))


@sb.kernel
def medians(x, out):
    window = sb.local(5, x.dtype)
    i = sb.global_id()
    for k in range(5):
        place = k
        while place > 0 and window[place - 1] > x[i + k]:
            window[place] = window[place - 1]
            place -= 1
        window[place] = x[i + k]
    out[i] = window[2]


def test_local_arrays_and_lazy_conditions(device):
    x = np.random.default_rng(3).random(54)
    out = np.zeros(50)
    medians.launch(x, out, threads=50, device=device)
    assert np.array_equal(out, np.median(np.lib.stride_tricks.sliding_window_view(x, 5), axis=1))


@pytest.mark.parametrize(
    ("statement", "looks"),
    [
        ("x[0] = sb.global_id() + sb.num_threads()", False),
        ("sb.local(2, sb.f32)", False),
        ("if x.ndim == 2:\n    sb.barrier()", False),
        *(
            (f"x[0] = sb.{name}()", True)
            for name in ("local_id", "group_id", "group_size", "num_groups", "lane_id")
        ),
        ("sb.shared(2, sb.f32)", True),
        ("sb.subgroup_barrier()", True),
        ("x[0] = sb.subgroup_reduce(1)", True),
    ],
)
def test_a_program_has_a_group_size_only_if_it_looks_at_its_group(statement, looks):
    source = kernel_of("x", statement)._definition
    program = frontend.compile_kernel(source, (frontend.ArrayArg(F32, 1),), 1, (64,), "raise").program
    assert program.group_size == ((64,) if looks else None)


def test_a_library_is_loaded_at_the_first_call_that_needs_it():
    def halve(v):
        raise NotImplementedError

    @sb.func
    def implementation(v):
        return v / 2

    loads = []
    library.defer(lambda: loads.append(library.register_float(implementation, "halve", halve)))
    out = np.zeros(2)
    kernel_of("out", "out[0] = abs(-1)").launch(out, threads=1, device="reference")
    assert not loads
    kernel = kernel_of("out, v", "out[0], out[1] = halve(3), halve(0.2) * v", halve=halve)
    kernel.launch(out, np.float32(1), threads=1, device="reference")
    assert (out.tolist(), len(loads)) == ([1.5, float(np.float32(0.1))], 1)


def test_a_helper_that_is_inlined_again_gives_the_code_and_lines_of_a_first_call(monkeypatch):
    from samebits.frontend.lowering.inlining import Inlined
    from samebits.ir import nodes
    from samebits.ir.printer import print_program

    @sb.func
    def settle(v, w, turns):
        assert v >= 0, "negative"
        for _ in range(turns):
            v = math.exp(-v) if v > w else v + sb.group_size()
        return v, sb.i32(turns)

    @sb.kernel
    def twice(x, n):
        a, _ = settle(x[0], x[0], n)
        b, _ = settle(x[1], x[2], n)
        total = 0
        total += settle(a, b, n)[0] + settle(b, a, n)[1] + settle(b, a, 2)[0]
        x[3] = total

    def compiled():
        signature = frontend.ArrayArg(F64, 1), frontend.ScalarArg(I64)
        program = frontend.compile_kernel(twice._definition, signature, 1, (32,), "raise").program
        return print_program(program), program.group_size, [each.span for each in nodes.walk(program.body)]

    copies, copy = [], Inlined.copy
    monkeypatch.setattr(Inlined, "copy", lambda *args: copies.append(1) or copy(*args))
    reused = compiled()
    monkeypatch.setattr(Inlined, "can_be_copied", False)
    assert len(copies) > 4 and reused == compiled()


def test_an_error_in_a_helper_is_not_lost_when_its_caller_is_lowered_again():
    @sb.func
    def bump(v):
        return v + 300

    @sb.kernel
    def widens(x, out):
        total = 0
        total += bump(x[0]) + bump(x[1]) + out[0]
        out[0] = total

    with pytest.raises(sb.CompileError, match="300 does not fit u8"):
        widens.launch(np.zeros(2, np.uint8), np.zeros(1), threads=1, device="reference")


def test_branches_do_not_carry_variables_that_are_done_with(monkeypatch):
    """Otherwise generated code, with thousands of temporaries, would take quadratic time."""
    from samebits.frontend.lowering.variables import Variables

    carried, merge = [], Variables._merge
    monkeypatch.setattr(
        Variables, "_merge", lambda self, *args: merge(self, *args) or carried.append(len(self.bindings))
    )
    steps = "".join(f"    t{k} = x[{k}]\n    if t{k} > 0:\n        total += t{k}\n" for k in range(50))
    kernel = kernel_of("x", f"total = 0.0\nif x[0] < 1:\n{steps}x[0] = total")
    kernel.launch(x := np.arange(50.0), threads=1, device="reference")
    assert x[0] == sum(range(50))
    carried.clear()
    frontend.compile_kernel(kernel._definition, (frontend.ArrayArg(F64, 1),), 1, (1,), "raise")
    assert 0 < max(carried) < 6
