"""Every public function has a docstring with an example, which takes `np` and `sb` as imported."""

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
from test_public_names import NAMES

import samebits as sb

# The optional package that an example needs.
NEEDS = {
    "sb.graph.from_scipy": "scipy",
    "sb.graph.read": "pyarrow",
    "sb.torch.function": "torch",
    "sb.torch.reproducible": "torch",
}


def public_functions():
    for package, names in NAMES.items():
        for name in names.split():
            value = getattr(getattr(sb, package) if package else sb, name)
            if callable(value) and not inspect.isclass(value):
                yield ".".join(filter(None, ("sb", package, name))), value


FUNCTIONS = dict(public_functions())
DISTRIBUTED = [name for name in FUNCTIONS if name.startswith("sb.dist.")]


def example_of(name):
    text = inspect.getdoc(FUNCTIONS[name]) or ""
    return doctest.DocTestParser().get_doctest(text, {"np": np, "sb": sb}, name, None, None)


def is_explained(name):
    example, shown = example_of(name), pydoc.render_doc(FUNCTIONS[name], renderer=pydoc.plaintext)
    return (
        any(step.want for step in example.examples)
        and any(name in step.source for step in example.examples)
        and not example.docstring.startswith(">>>")
        and all(line in shown for line in example.docstring.splitlines())
    )


def test_help_shows_a_description_and_an_example_that_uses_the_function():
    assert [name for name in FUNCTIONS if not is_explained(name)] == []


def failures_of(name):
    report = []
    with sb.device("reference"):  # the runner lends `linecache` the source that kernels need
        outcome = doctest.DocTestRunner(verbose=False).run(example_of(name), out=report.append)
    return "".join(report) if outcome.attempted else f"{name} has no example"


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name not in DISTRIBUTED])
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
