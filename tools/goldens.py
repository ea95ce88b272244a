"""Run the README's example and `samebits conform` here, and fail unless both give their golden digests.

Arguments name the sections to run. With none, all are run. If $NATIVE_PYTHON names another Python, that
one compiles the sections' kernels, and this one only links and runs them.
"""

import itertools
import os
import platform
import re
import runpy
import sys
import tempfile
from pathlib import Path

import cross_compiling

import samebits as sb
from samebits.testing.conform import certify

README = Path(__file__).parent.parent / "README.md"
EXAMPLE = "f2388cea74ca2a7335b7da225f85151fb911e4ecef0c68166866d3c00482b19e"


def digest_of_the_example() -> str:
    source = re.findall(r"```python\n(.*?)```", README.read_text(encoding="utf-8"), re.DOTALL)[0]
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "example.py")
        script.write_text(source, encoding="utf-8")
        names = runpy.run_path(str(script))
        return sb.fingerprint(names["simulate"](names["position"], names["mass"]))


def with_progress(trials):
    """Name each section as it starts, since emulation takes minutes."""
    for section, its_trials in itertools.groupby(trials, key=lambda trial: trial[0]):
        print(f"{section} ...", file=sys.stderr, flush=True)
        yield from its_trials


def main() -> int:
    print(f"{platform.system()} on {platform.machine()}, Python {platform.python_version()}")
    digest = digest_of_the_example()
    print(f"The README's example: {digest}  {'ok' if digest == EXAMPLE else 'FAILED'}", flush=True)
    if python := os.environ.get("NATIVE_PYTHON"):
        cross_compiling.compile_in(python)
    print(certificate := certify(sb.device("cpu"), sys.argv[1:], with_progress))
    return int(digest != EXAMPLE or not certificate.ok)


if __name__ == "__main__":
    sys.exit(main())
