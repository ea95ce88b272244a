"""Kernels from text, so that tests can hold them in tables."""

import copy
import itertools
import linecache
import math
import textwrap

import numpy as np

import samebits as sb

_numbers = itertools.count()


def define(text, **names):
    """Run source text as a notebook runs a cell, and give its globals."""
    text = textwrap.dedent(text).lstrip("\n")
    file = f"<cell {next(_numbers)}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    namespace = {"__name__": "cell", "sb": sb, "np": np, "math": math, **names}
    exec(compile(text, file, "exec"), namespace)
    return namespace


def kernel_of(parameters, body, **names):
    """A kernel whose body starts on line 3."""
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return define(f"@sb.kernel\ndef k({parameters}):\n{body}\n", **names)["k"]


def in_python(body, dtype=np.int64, size=1, **arguments):
    """What the same lines leave in `out` as a plain function of NumPy's scalars and arrays."""
    out, arguments = np.zeros(size, dtype), copy.deepcopy(arguments)
    passed = [name for name in arguments if name.islower()]
    body = textwrap.indent(textwrap.dedent(body).strip("\n").replace("sb.unroll", ""), "    ")
    plain = define(f"def k({', '.join(['out', *passed])}):\n{body}\n", **arguments)["k"]
    with np.errstate(all="ignore"):
        plain(out, *(arguments[name] for name in passed))
    return out.tolist()


def run(body, dtype=np.int64, size=1, **arguments):
    """What one thread leaves in `out`. Capitalised names are captured, and the others passed."""
    passed = {name: value for name, value in arguments.items() if name.islower()}
    captured = {name: value for name, value in arguments.items() if name not in passed}
    out = np.zeros(size, dtype)
    kernel = kernel_of(", ".join(["out", *passed]), body, **captured)
    kernel.launch(out, *passed.values(), threads=1, device="reference")
    return out.tolist()
