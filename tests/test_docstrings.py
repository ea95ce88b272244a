"""Each public function, class and method has an example in its docstring, with `np` and `sb` imported."""

import doctest
import inspect
import os
import pydoc
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from test_public_names import NAMES, result_classes

import samebits as sb
from samebits.backends.protocol import Device
from samebits.runtime import methods

# The optional package that an example needs.
NEEDS = {
    "sb.graph.from_scipy": "scipy",
    "sb.graph.read": "pyarrow",
    "sb.torch.function": "torch",
    "sb.torch.reproducible": "torch",
}


def methods_of(path, kind):
    """Those that only call NumPy's function of their name say so, and need no example."""
    for name, value in inspect.getmembers(kind, inspect.isfunction):
        if not name.startswith("_") and value.__module__ != methods.__name__:
            yield f"{path}.{name}", value


def public_callables():
    for package, names in NAMES.items():
        for name in names.split():
            path = ".".join(filter(None, ("sb", package, name)))
            value = getattr(getattr(sb, package) if package else sb, name)
            if not inspect.isclass(value):
                if callable(value):
                    yield path, value
            elif value.__module__.startswith("samebits"):
                yield path, value
                yield from methods_of(path, value)
    for name, kind in result_classes():
        yield from methods_of(name, kind)
    yield from {"device.describe": Device.describe, "device.synchronize": Device.synchronize}.items()


CALLABLES = dict(public_callables())
DISTRIBUTED = [name for name in CALLABLES if name.startswith(("sb.dist.", "distributed."))]


def example_of(name):
    text = inspect.getdoc(CALLABLES[name]) or ""
    return doctest.DocTestParser().get_doctest(text, {"np": np, "sb": sb}, name, None, None)


def is_explained(name):
    example, shown = example_of(name), pydoc.render_doc(CALLABLES[name], renderer=pydoc.plaintext)
    owner, _, last = name.rpartition(".")
    use = name if owner == "sb" or owner.removeprefix("sb.") in NAMES else f".{last}("
    return (
        any(step.want for step in example.examples)
        and any(use in step.source for step in example.examples)
        and not example.docstring.startswith(">>>")
        and all(line in shown for line in example.docstring.splitlines())
    )


def test_help_shows_a_description_and_an_example_that_uses_the_name():
    assert [name for name in CALLABLES if not is_explained(name)] == []


def failures_of(name):
    report = []
    with sb.device("reference"):  # the runner lends `linecache` the source that kernels need
        outcome = doctest.DocTestRunner(verbose=False).run(example_of(name), out=report.append)
    return "".join(report) if outcome.attempted else f"{name} has no example"


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CALLABLES if name not in DISTRIBUTED])
def test_the_example_prints_what_it_says(name, tmp_path, monkeypatch):
    if name in NEEDS:
        pytest.importorskip(NEEDS[name])
    monkeypatch.chdir(tmp_path)
    failures = failures_of(name)
    assert not failures, failures


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("mpi4py"), reason="mpi4py is not installed")
def test_the_distributed_examples_print_what_they_say(tmp_path):
    """They run in a child, as MPI cannot be unloaded from the process that runs the other tests."""
    environment = os.environ | {"PYTHONPATH": str(Path(sb.__file__).parent.parent)}
    command = [sys.executable, __file__, *DISTRIBUTED]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    sys.exit("".join(map(failures_of, sys.argv[1:])) or None)
