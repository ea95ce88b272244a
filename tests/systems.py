"""Marks for the tests that not every operating system can run."""

import os
import sys

import numpy as np
import pytest

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="asks Linux about the process")
posix_files = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's links, pipes or permissions")
needs_long_double = pytest.mark.skipif(
    np.finfo(np.longdouble).nmant < 63, reason="long double is no wider than f64 here"
)

KILLED = 9 if sys.platform == "win32" else -9  # the status after `os.kill(pid, 9)`
