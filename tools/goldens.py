"""Run the README's programs and `samebits conform` here, and fail unless all give their golden digests.

Arguments name the sections to run. With none, all are run. If $NATIVE_PYTHON names another Python, that
one compiles the sections' kernels, and this one only links and runs them.
"""

import itertools
import os
import platform
import sys

import cross_compiling
import readme

import samebits as sb
from samebits.testing.conform import certify


def check_the_readme() -> bool:
    """The training run is left out, since the emulated platforms have no PyTorch."""
    ok = True
    for name, program in (("simulation", readme.SIMULATION), ("kernels", readme.KERNELS)):
        printed, _ = program.run()
        print(
            f"The README's {name}: {printed}  {'ok' if printed == program.digest else 'FAILED'}", flush=True
        )
        ok &= printed == program.digest
    return ok


def with_progress(trials):
    """Name each section as it starts, since emulation takes minutes."""
    for section, its_trials in itertools.groupby(trials, key=lambda trial: trial[0]):
        print(f"{section} ...", file=sys.stderr, flush=True)
        yield from its_trials


def main() -> int:
    print(f"{platform.system()} on {platform.machine()}, Python {platform.python_version()}")
    readme_is_ok = check_the_readme()
    if python := os.environ.get("NATIVE_PYTHON"):
        cross_compiling.compile_in(python)
    print(certificate := certify(sb.device("cpu"), sys.argv[1:], with_progress))
    return int(not (readme_is_ok and certificate.ok))


if __name__ == "__main__":
    sys.exit(main())
