"""The derivatives of users' kernels."""

import cmath
import math
from typing import NamedTuple

import numpy as np
import pytest
from derivatives.judging import assert_derivatives, gradient_of
from fuzz import adjoints

import samebits as sb
from samebits.ir.nodes import Atomic, Declare, find
from samebits.runtime.launch import intercept, submit
from samebits.runtime.listing import listing
from samebits.tape.derivatives.kernels import adjoints as kernel_adjoints

RNG = np.random.default_rng(21)
X, W = RNG.uniform(0.5, 1.5, (2, 6))
ROWS = RNG.uniform(0.5, 1.5, (6, 5))
POINTS = RNG.uniform(0, 1, (6, 3))
ENDS = np.array([[0, 1], [1, 2], [2, 0], [3, 1], [4, 5], [5, 1], [0, 4]])
ORDER = np.array([3, 0, 5, 1, 4, 2])


def launching(kernel, *others, shape=(6,), threads=6, dtype=float):
    """A function that passes its arguments, these others and an output, and gives all that may change."""

    def f(*args):
        args, out = [x.copy() for x in args], np.zeros(shape, dtype)
        kernel.launch(*args, *others, out, threads=threads)
        return (out, *args)

    return f


@sb.func
def bump(v, k):
    if v > 1.2:
        return v * v
    return math.exp(-v * k) + math.atan2(v, k) ** 3


@sb.kernel
def formulas(x, w, scale, out):
    i = sb.global_id()
    if i == 4:
        return
    v = bump(x[i], w[i]) / w[5 - i] + x[i] ** w[i] * scale
    out[i] = max(v, 2 * x[0]) + abs(math.sin(v)) + math.hypot(v, scale) % 0.7 + math.erf(sb.f64(v))


@sb.kernel
def stencil(x, out):
    i, j = sb.global_id()
    if 0 < i < 5 and 0 < j < 4:
        out[i, j] = x[i - 1, j] * x[i + 1, j] - x[i, j] ** 2 + x[i, j + 1] * x[j, j]


@sb.kernel
def sums(a, x, out):
    i, total, count = sb.global_id(), 0.0, 0
    for k in range(a.shape[1]):
        if a[i, k] < 0.7:
            continue
        for j in range(k, len(x)):
            if x[j] * a[i, k] > 1.9:
                return
            total += math.sin(x[j] * a[i, k])
            if total > 6:
                break
        count += 1
    out[i] = total**2 / (count + 1)


@sb.kernel
def recurrence(x, w, turns, out):
    i = sb.global_id()
    p, q, n = x[i], w[i], 0
    while n < turns * i // 5:
        p, q = p + 0.01 * q, q - 0.01 * math.sin(p) * w[n % 6]
        n += 1
    out[i] = p * q


@sb.kernel
def in_place(a, x, out):
    i = sb.global_id()
    for k in range(1, a.shape[1]):
        a[i, k] = a[i, k] * a[i, k - 1] + x[k]
    for k in range(a.shape[1]):
        out[i] += a[i, k] * x[i]
    out[i] = math.sqrt(out[i])


def in_a_loop(batch, x):
    return (sb.vmap(lambda a: launching(in_place, shape=1, threads=1)(a, x)[0])(batch),)


@sb.kernel
def permuted(x, w, order, out):
    i = order[sb.global_id()]
    x[i] *= w[i]
    if w[i] > 1:
        x[i] = math.sin(x[i])
    for k in range(i):
        out[i] += x[i] * w[k]
    out[i] *= out[i]


@sb.kernel
def scratch(a, out):
    i, work = sb.global_id(), sb.local(8, sb.f64)
    for k in range(a.shape[1]):
        work[k + 1] = math.cos(work[k] + a[i, k])
    for k in range(i):
        work[0] += work[k + 1] * work[(3 * k) % 5 + 1]
    out[i] = work[0] * np.sum(a[i, : i + 1]) ** 2


@sb.kernel
def springs(x, stiffness, ends, force):
    a, b = ends[sb.global_id()]
    d = x[b] - x[a]
    f = stiffness * d * (1 - 0.3 / np.linalg.norm(d))
    sb.atomic_add(force, a, f)
    sb.atomic_sub(force, b, np.cross(f, x[a]))


@sb.kernel
def extremes(x, w, out):
    i = sb.global_id()
    sb.atomic_max(w, i // 2, x[i] ** 2)
    sb.atomic_min(out, i % 2, -x[i])


@sb.kernel
def repeated_stores(x, out):
    i = sb.global_id()
    out[i // 3] = x[i // 3] ** 2


@sb.kernel(bounds="zero")
def ghost_cells(x, out):
    i = sb.global_id()
    out[i + 1] = x[i - 1] * x[i + 2] + x[i]
    out[i + 1] *= out[i + 1]


class Spring(NamedTuple):
    rest: float
    stiffness: sb.Array

    def energy(self, i, length):
        return self.stiffness[i] * (length - self.rest) ** 2


@sb.kernel
def energies(spring, x, out):
    i = sb.global_id()
    out[i] = spring.energy(i, x[i])


def with_record(x, w):
    energies.launch(Spring(x[0], w), x, out := np.zeros(6), threads=6)
    return (out,)


@sb.kernel
def waves(z, c, out):
    i = sb.global_id()
    z[i] *= c
    out[i] = cmath.exp(z[i]) / (c + abs(z[i])) + z[i].conjugate() ** 2


@sb.kernel
def density(grid, x, mass, out):
    i, total = sb.global_id(), 0.0
    for j in sb.neighbors(grid, x[i]):
        d = x[j] - x[i]
        total += mass[j] * (0.36 - d @ d) ** 3
    out[i] = total * grid.positions[i, 0]


def with_neighbors(x, mass):
    density.launch(sb.ops.neighbor_grid(x, 0.6), x, mass, out := np.zeros(6), threads=6)
    return (out,)


@sb.kernel
def drift(x, v):
    i = sb.global_id()
    x[i] += math.sin(v[i]) * x[i]
    v[i] *= x[i]


@sb.kernel
def squared(x, out):
    i = sb.global_id()
    out[i] = x[i] * x[i]
    out[i] += x[i]


def with_views(a, z):
    a, z = a.copy(), z.copy()
    drift.launch(a[:, 0], a[::-1, 3], threads=6)
    squared.launch(a[1], a[1], threads=5)
    drift.launch(a.reshape(-1)[:7], a.reshape(-1)[8::3], threads=7)
    drift.launch(z.real, z.imag, threads=6)
    return a, z


@sb.kernel
def small_matrices(a, out):
    i = sb.global_id()
    m = a[i]
    u, s, vh = np.linalg.svd(m)
    w, v = np.linalg.eigh(m)
    out[i] = u @ vh * s[0] + v * w @ v + np.linalg.qr(m)[0] + np.linalg.inv(m) * np.linalg.det(m)


Z = X + 1j * W
CASES = {
    "formulas": (launching(formulas), X, W, np.array(0.7)),
    "stencil": (launching(stencil, shape=(6, 5), threads=(6, 5)), ROWS),
    "sums": (launching(sums), ROWS, X),
    "recurrence": (launching(recurrence, 45), X, W),
    "in place": (launching(in_place), ROWS, X),
    "long logs in a loop": (in_a_loop, RNG.uniform(0.2, 0.6, (2, 1, 40)), RNG.uniform(0.2, 0.6, 40)),
    "permuted": (launching(permuted, ORDER), X, W),
    "scratch": (launching(scratch), ROWS),
    "springs": (launching(springs, ENDS, shape=(6, 3), threads=7), POINTS, np.array(2.0)),
    "extremes": (launching(extremes), X, W),
    "repeated stores": (launching(repeated_stores), X),
    "ghost cells": (launching(ghost_cells), X),
    "record": (with_record, X, W),
    "complex": (launching(waves, dtype=complex), Z, np.array(0.3 - 0.4j)),
    "views": (with_views, ROWS, Z),
    "neighbors": (with_neighbors, POINTS, W),
    "small matrices": (launching(small_matrices, shape=(2, 2, 2), threads=2), RNG.normal(size=(2, 2, 2))),
}


SLOW = "recurrence", "complex", "neighbors", "small matrices", "scratch", "views"


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in CASES]
)
def test_both_modes_agree_with_differences(name):
    assert_derivatives(*CASES[name])


def both_modes(name, device):
    f, *args = CASES[name]

    def run(args):
        values, tangents = sb.jvp(f, args, args)
        return tangents, sb.vjp(f, *args)[1](values)

    with sb.device(device):
        return sb.fingerprint(sb.jit(run)(tuple(args)))


@pytest.mark.parametrize("name", ["permuted", "repeated stores", "stencil"])
def test_derived_kernels_pass_the_checker(name):
    with sb.checking():
        both_modes(name, "reference")


def test_a_gpu_gives_the_bits_of_the_reference(cuda):
    assert [name for name in CASES if both_modes(name, cuda) != both_modes(name, "reference")] == []


def derived_launches(name):
    launches = []
    with intercept(lambda launch: (launches.append(launch), submit(launch))):
        both_modes(name, "reference")
    return {launch.program.name: launch for launch in launches}


def test_only_shared_elements_take_atomics_and_a_sum_takes_no_checkpoints():
    def summed(program):
        return {each.buffer.name for each in find(program.body, Atomic)}

    assert summed(derived_launches("record")["energies_adjoint"].program) == {"sum_spring.rest"}
    program = derived_launches("sums")["sums_adjoint"].program
    assert summed(program) == {"sum_x"} and not find(program.body, Declare)
    adjoint = derived_launches("stencil")["stencil_adjoint"]
    assert len(find(adjoint.program.body, Atomic)) == 1
    assert "atom" in listing(adjoint.program, adjoint.geometry, adjoint.arguments, "ptx", None)


@pytest.mark.slow
def test_second_derivatives():
    f, *args = CASES["permuted"]
    assert_derivatives(gradient_of(f), *args, tolerance=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 5, 8])
def test_random_kernels(seed, tmp_path):
    with sb.device("reference"):
        adjoints.check(seed, tmp_path)


def slopes(kernel, x):
    """In both modes, for a kernel from each `x[i]` to `out[i]`."""

    def f(x):
        kernel.launch(x, out := np.zeros_like(x), threads=len(x))
        return out

    with sb.device("reference"):
        backward = sb.grad(lambda x: f(x).astype(float).sum())(x)
        assert np.array_equal(backward, sb.jvp(f, (x,), (np.ones_like(x),))[1]) and backward.dtype == x.dtype
    return backward.tolist()


@sb.kernel
def guarded(x, out):
    i = sb.global_id()
    if x[i] > 0:
        out[i] = math.sqrt(x[i])
    out[i] += np.where(x[i] < 0, np.log(-x[i]), 0) + (1 / x[i] if x[i] > 9 else 0)


@sb.kernel
def kinks(x, out):
    i = sb.global_id()
    held, row = sb.stop_gradient((x[i], np.array([x[i], 1])))
    noise = sb.bitcast(sb.bitcast(sb.f32(held), sb.u32) & 0, sb.f32)
    out[i] = abs(x[i]) + np.maximum(x[i], 2) + x[i] * row[0] + noise + math.floor(x[i])


@sb.kernel
def flat_volume(x, out):
    i = sb.global_id()
    out[i] = np.linalg.det(np.array([[x[i], 2, 0], [0, 3, 1], [0, 1, 1]]))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_branch_that_did_not_run_adds_nothing(dtype):
    assert slopes(guarded, np.array([-2, 0, 4], dtype)) == [-0.5, 0, 0.25]


def test_ties_and_constants():
    assert slopes(kinks, np.array([0.0, 2, 3])) == [0, 3.5, 5]
    assert slopes(flat_volume, np.array([0.0, 1])) == [2, 2]


@sb.kernel
def long_product(x, out):
    i, product = sb.global_id(), 1.0
    for _ in range(37 * i):
        product *= x[i]
    out[i] = product


@pytest.mark.slow
def test_the_number_of_checkpoints_changes_no_bit(monkeypatch):
    def f(x):
        long_product.launch(x, out := np.zeros_like(x), threads=len(x))
        return out.sum()

    x, turns, found = np.full(9, 1.001), 37 * np.arange(9), []
    for slots in (34, 8, 5):
        monkeypatch.setattr(kernel_adjoints, "_MOST_SLOTS", slots)
        kernel_adjoints.adjoint_of.cache_clear()
        with sb.device("reference"):
            found.append(sb.grad(f)(x).tolist())
    assert np.allclose(found[0], turns * x ** (turns - 1), rtol=1e-12) and found == [found[0]] * 3


@sb.kernel
def with_barrier(x, out):
    sb.barrier()  # here
    out[sb.global_id()] = x[0]


@sb.kernel
def with_shared_memory(x, out):
    tile = sb.shared(1, sb.f64)  # here
    tile[0] = x[0]
    out[sb.global_id()] = tile[0]


@sb.kernel
def with_collective(x, out):
    out[sb.global_id()] = sb.group_reduce(x[0])  # here


@sb.kernel
def with_bits(x, out):
    bits = sb.bitcast(x[0], sb.i64)  # here
    out[sb.global_id()] = bits * 2.0**-52


@sb.kernel
def with_ticket(x, counter, out):
    out[sb.atomic_add(counter, 0, 1)] = x[sb.global_id()]  # here


@pytest.mark.parametrize(
    "kernel", [with_barrier, with_shared_memory, with_collective, with_bits, with_ticket]
)
def test_what_has_no_rule_is_an_error_on_its_line(kernel):
    def f(x):
        counters = [np.zeros(1, int)] if kernel is with_ticket else []
        kernel.launch(x, *counters, out := np.zeros(1), groups=1, group_size=1)
        return out[0]

    for differentiated in (sb.grad(f), lambda x: sb.jvp(f, (x,), (x,))):
        with pytest.raises(sb.CompileError, match=r"(?s)has no derivative.*# here.*sb\.custom_vjp"):
            differentiated(X)
    with sb.device("reference"):
        assert sb.grad(lambda x, y: f(x) * y, 1)(X, 2.0) == sb.jit(f)(X)


if __name__ == "__main__":
    for name, (f, *args) in CASES.items():
        with sb.checking():
            assert_derivatives(gradient_of(f), *args, device="cpu", tolerance=1e-6)
        print(name, "has right second derivatives")
