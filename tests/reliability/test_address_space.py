"""Compiling in a process whose free addresses lie far apart."""

import subprocess
import sys

import pytest

SCRIPT = """
import ctypes
import numpy as np
import samebits as sb

@sb.kernel
def scale(x, k: sb.Const):
    x[sb.global_id()] *= k

x = np.ones(64)
scale.launch(x, 1.5, threads=64)

libc, word = ctypes.CDLL(None), ctypes.c_int64
libc.mmap.restype, libc.mmap.argtypes, libc.munmap.argtypes = word, [word] * 6, [word] * 2
def reserve(size):
    return libc.mmap(0, size, 0, 0x4022, -1, 0)  # private, anonymous and without memory behind it

base = reserve(100 << 32)
if base > 0:  # leave free only single pages, 4 GiB apart
    for _ in range(1 << 18):
        if reserve(4096) < base:
            break
    for hole in range(1, 99):
        libc.munmap(base + (hole << 32), 4096)
for k in (2.5, 3.5):
    scale.launch(x, k, threads=64)
print(x[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's flags for mmap")
def test_code_reaches_its_constants(tmp_path):
    (tmp_path / "sparse.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, tmp_path / "sparse.py"], capture_output=True, text=True, timeout=60
    )
    assert done.stdout == "13.125\n", done.stderr
