"""Time a stencil loop over MPI ranks: `python -m benchmarks.ranks [RANKS ...] [--size 4096]`.

For each N it runs N ranks of one worker, one rank of N workers, and N ranks of mpi4py with Numba. All
must end with the same bits.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import time

import numpy as np

import samebits as sb
from benchmarks.kernels import stencil

WARM_ROUNDS, ROUNDS, STEPS = 2, 5, 20


def ours(start):
    pair = [sb.dist.distribute(start), sb.dist.distribute(start)]

    def step():
        stencil.launch(*pair, threads=pair[0].shape)
        pair.reverse()

    return step, lambda: pair[0].gather()


def by_hand(start, comm):
    """As people write it: post the halos, do the interior, wait, and do the edges."""
    import numba
    from mpi4py import MPI

    @numba.njit
    def relax(u, out, first, stop):
        for i in range(first, stop):
            above, here, below, new = u[i - 1], u[i], u[i + 1], out[i]
            for j in range(1, u.shape[1] - 1):
                new[j] = np.float32(0.2) * (here[j] + above[j] + below[j] + here[j - 1] + here[j + 1])

    own = comm.scatter(None if start is None else np.array_split(start, comm.size))
    pair, rows = [np.pad(own, ((1, 1), (0, 0))) for _ in range(2)], len(own)
    edges = [(comm.rank - 1, 1, 0), (comm.rank + 1, rows, rows + 1)]
    edges = [edge for edge in edges if 0 <= edge[0] < comm.size]

    def step():
        u, out = pair
        requests = [comm.Irecv(u[halo], peer) for peer, _, halo in edges]
        requests += [comm.Isend(u[row], peer) for peer, row, _ in edges]
        relax(u, out, 2, rows)
        MPI.Request.Waitall(requests)
        for _, row, _ in edges:
            relax(u, out, row, row + 1)
        pair.reverse()

    def result():
        parts = comm.gather(pair[0][1:-1])
        return np.concatenate(parts) if parts else None

    return step, result


def as_a_rank(size, contender):
    """Prints the milliseconds a step of each round, and the digest."""
    from mpi4py import MPI

    comm, samples = MPI.COMM_WORLD, []
    start = np.random.default_rng(0).random((size, size), np.float32) if comm.rank == 0 else None
    step, result = ours(start) if contender == "ours" else by_hand(start, comm)
    for _ in range(WARM_ROUNDS + ROUNDS):
        comm.Barrier()
        begun = time.perf_counter()
        for _ in range(STEPS):
            step()
        samples.append(comm.allreduce(time.perf_counter() - begun, MPI.MAX) / STEPS * 1e3)
    digest = sb.fingerprint(result())
    if comm.rank == 0:
        print(json.dumps([samples[WARM_ROUNDS:], digest]))


def run(contender, ranks, workers, size):
    command = ["mpiexec", "-n", str(ranks), sys.executable, "-m", "benchmarks.ranks"]
    command += [f"--size={size}", f"--inside={contender}"]
    environment = os.environ | {"SAMEBITS_WORKERS": str(workers), "MPIEXEC_TIMEOUT": "300"}
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def measure(count, size, repeats):
    """Each contender has jobs of its own, so that none shares the cache with another's arrays."""
    jobs = [("ours", count, 1), ("ours", 1, count), ("peer", count, 1)]
    samples, digests = {job: [] for job in jobs}, set()
    for job in list(samples) * repeats:
        taken, digest = run(*job, size)
        samples[job] += taken
        digests.add(digest)
    assert len(digests) == 1, "the contenders' results differ"
    return [statistics.median(samples[job]) for job in jobs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[1, 2], metavar="RANKS")
    parser.add_argument("--size", type=int, default=4096)
    parser.add_argument("--repeats", type=int, default=3, help="jobs for each contender, interleaved")
    parser.add_argument("--inside", choices=["ours", "peer"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        as_a_rank(options.size, options.inside)
        return
    print(f"5-point stencil, {options.size}² f32, ms a step, on {sb.device('cpu').describe()}\n")
    print(
        "| N | N ranks | N workers | Ratio (goal 0.85) | mpi4py + Numba | Ratio (goal 1) |\n"
        + "|--:" * 6
        + "|"
    )
    for count in options.counts:
        ranks, workers, peer = measure(count, options.size, options.repeats)
        figures = f"{ranks:.3g} | {workers:.3g} | {workers / ranks:.2f} | {peer:.3g} | {peer / ranks:.2f}"
        print(f"| {count} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
