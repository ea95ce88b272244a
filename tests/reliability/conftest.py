"""Programs that need a process of their own."""

import os
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """\
import os, sys, threading, time
import numpy as np
import samebits as sb

@sb.kernel
def add(x, amount: sb.Const):
    x[sb.global_id()] += amount

def added(amount, device=None):
    x = np.zeros(1 << 18, np.int32)
    add.launch(x, amount, threads=len(x), device=device)
    return int(x.sum()) >> 18

"""


@pytest.fixture
def python(tmp_path):
    """Run text as a script that starts with `PRELUDE`, and give what it printed. Nothing may go to stderr."""

    def run(text, *, status=0, **environment):
        (script := tmp_path / "script.py").write_text(PRELUDE + textwrap.dedent(text))
        done = subprocess.run(
            [
                sys.executable,
                "-W",
                "ignore::DeprecationWarning",
                script,
            ],  # Python's own, of fork with threads
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (done.returncode, done.stderr) == (status, "")
        return done.stdout.strip()

    return run
