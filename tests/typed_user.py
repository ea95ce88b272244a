"""A user's program, which `mypy` must accept: all but the misspelt names at the end. It is not run."""

import math
from typing import NamedTuple

import numpy as np

import samebits as sb


class P(NamedTuple):
    dt: float
    n: int


@sb.func
def square(v: float) -> float:
    return v * v


@sb.func
def sq32(v: sb.f32) -> sb.f32:
    return v * v


@sb.kernel
def norms(
    x: sb.Array[sb.f32], out: sb.Array, scale: sb.f32, n: int, k: sb.Const, m: sb.Const[int], p: P
) -> None:
    tile = sb.shared(sb.group_size(), sb.f32)
    t = sb.local_id()
    tile[t] = square(x[sb.global_id()] * scale) + math.sqrt(x[t]) + sq32(x[0])
    sb.barrier()
    acc = 0.0
    acc += x[t]
    for j in sb.unroll(range(k)):
        acc += j * m
    for j in range(out[0]):
        acc += sb.f32(x[j]) * sb.f32(2)
    if x[t] > 0 and k > 2:
        out[sb.group_id()] = tile[0] + sb.group_reduce(acc) + sb.popcount(sb.u32(n)) + min(x[0], 1.0)
    sb.atomic_add(out, (0, t), sb.bf16(1))
    a, b, c = x[t]
    out[0] = a + b + c + p.dt
    out[x[t]] = sb.random.uniform(1, (t, 2), sb.f32)
    out[sb.i32(t)] = sb.subgroup_shuffle(acc, sb.i32(t) + 1)
    sb.atomic_add(out, sb.i32(t), 1)


@sb.kernel(bounds="zero")
def other(x: np.ndarray) -> None:
    i, j = sb.global_id()
    x[i, j] = 0


@sb.jit
def heat(u: np.ndarray, dt: float) -> None:
    u[1:-1] += dt * u[2:]


@sb.custom_vjp(nondiff_argnums=(0,))
def clipped(limit: float, x: np.ndarray) -> np.ndarray:
    return x


clipped.defvjp(lambda limit, x: (x, None), lambda limit, saved, g: (np.clip(g, -limit, limit),))


def main() -> None:
    x = sb.zeros(1024, sb.f32)
    out = sb.asarray(np.zeros(4), device="cpu")
    norms.launch(x, out, 0.5, 3, 2, 2, P(1.0, 2), threads=x.shape, group_size=256, device=sb.device("cpu"))
    norms.launch(x, out, threads=np.int64(3), groups=sb.cdiv(3, 2))
    y = x + 1
    print(y.numpy(), x.sum(), x.mean(), x[2:].T.shape, x[0].item(), (x * 2).sum(), np.sqrt(x), float(x[0]))
    report = sb.check(norms, x, threads=3)
    print(report.ok, [f.kind for f in report.findings], sb.verify(norms, x, threads=3).digest)
    with sb.record(barriers="coarse") as plan:
        other.launch(x, threads=(2, 2))
    plan.run(times=3)
    r = sb.fixpoint(square, x)
    print(r.passes, r.state, sb.ops.sum(x), sb.fingerprint(x))
    heat(np.zeros(3), 0.1)
    u = sb.dist.zeros((4, 4))
    v = sb.zeros_like(u)
    print(v.gather())
    try:
        with sb.checking():
            other.launch(x, threads=(2, 2))
    except sb.CheckError as e:
        print(e.report.ok)
    with sb.device("cpu", workers=1) as d:
        print(d.name)


def wrong() -> None:
    sb.globl_id()  # type: ignore[attr-defined]
    norms.lanch()  # type: ignore[attr-defined]
    sb.zeros(3).nmupy()  # type: ignore[attr-defined]
