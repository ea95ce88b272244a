"""Compare random kernels with the reference, and print each failure, shrunk, as a standalone script."""

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from fuzz.generate import generate
from fuzz.shrink import shrink
from fuzz.worker import Worker

WIDE_EVERY = 12


def _options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0:200", help="A:B, without B")
    parser.add_argument(
        "--devices", default="cpu", help="devices' names, or ptx or spirv to assemble only, with commas"
    )
    parser.add_argument("--staged", action="store_true", help="only kernels with grid syncs or float sums")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start nothing after this long")
    parser.add_argument("--timeout", type=float, default=120, help="seconds after which a kernel has hung")
    parser.add_argument("--shrink", type=int, default=3, help="how many failures of one kind to shrink")
    parser.add_argument("--save", type=Path, help="a folder for the scripts; only their kernels are printed")
    return parser.parse_args()


class Campaign:
    def __init__(self, options):
        self.options, self.devices = options, options.devices.split(",")
        self.seeds = iter(range(*map(int, options.seeds.split(":"))))
        self.deadline = time.monotonic() + options.seconds
        self.passed, self.failed = [], []

    def work(self, worker):
        for seed in self.seeds:
            if time.monotonic() > self.deadline:
                break
            wide = self.devices != ["cpu"] and seed % WIDE_EVERY == 0
            case = generate(seed, wide, self.options.staged)
            if failure := worker.judge(case.script(), self.devices):
                self._report(worker, seed, case, failure)
            else:
                self.passed.append(seed)
        worker.close()

    def _report(self, worker, seed, case, failure):
        kind = failure.partition("\n")[0]
        self.failed.append((seed, kind))
        print(f"seed {seed}: {kind}", flush=True)
        if sum(kind == other for _, other in self.failed) > self.options.shrink:
            return

        def still_fails(smaller):
            nonlocal failure
            found = time.monotonic() < self.deadline and worker.judge(smaller.script(), self.devices)
            same = bool(found) and found.partition("\n")[0] == kind
            failure = found if same else failure
            return same

        script = (case if kind == "hang" else shrink(case, still_fails)).script()
        if self.options.save:
            self.options.save.mkdir(parents=True, exist_ok=True)
            (self.options.save / f"seed_{seed}.py").write_text(script)
            script = script[script.index("THREADS, ") : script.index("if __name__")]
        print(f"===== seed {seed}: {failure}\n-----\n{script}=====", flush=True)


def main():
    options = _options()
    campaign, workers = Campaign(options), [Worker(options.timeout) for _ in range(options.jobs)]
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(campaign.work, workers))
    total, seconds = len(campaign.passed) + len(campaign.failed), sum(w.cpu_seconds for w in workers)
    for kind, number in Counter(kind for _, kind in campaign.failed).most_common():
        print(f"{number} x {kind}: seeds {[seed for seed, other in campaign.failed if other == kind][:20]}")
    print(f"{total} kernels on {options.devices}: {len(campaign.failed)} failed; {seconds:.0f} s of CPU")
    return int(bool(campaign.failed))


if __name__ == "__main__":
    sys.exit(main())
