"""The pages on the architecture quote what the compiler prints, and name files that exist."""

import inspect
import re
import runpy

import numpy as np
import pytest
from test_docs import ROOT, script_of

import samebits as sb
from samebits.backends.cpu.targets import runnable_targets
from samebits.ir.printer import print_program
from samebits.runtime.launch import intercept
from samebits.tape.primitives.sorting import Sort
from samebits.tracing.rules import primitives

PAGE = ROOT / "docs" / "architecture.md"
TEXT = "".join(page.read_text(encoding="utf-8") for page in [PAGE, *ROOT.glob("docs/internals/*.md")])
EXCERPTS = dict(re.findall(r"(?s)```text (\w+)\n(.*?)```", TEXT))


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The names that the page's examples define."""
    script = tmp_path_factory.mktemp("architecture") / "page.py"
    script.write_text(script_of(PAGE), encoding="utf-8")
    return runpy.run_path(str(script))


def listing(page, name):
    if name == "primitive":
        return inspect.getsource(Sort)
    if name == "rule":
        return inspect.getsource(primitives)
    if name == "tape":
        return page["gaps"].explain(np.ones(100_000)).text
    if name == "fused":
        launches = []
        with intercept(launches.append):
            page["gaps"](np.ones(100_000))
        return print_program(launches[1].program)
    if name == "asm" and "x86-64-v3" not in runnable_targets():
        pytest.skip("the excerpt is for x86-64-v3")
    device = sb.device("cpu", cpu_target="x86-64-v3") if name == "asm" else None
    return page["difference"].source(page["x"], page["out"], threads=1000, form=name, device=device)


def plain(code):
    """Without comments, blank lines, and differences in spacing or in the choice of registers."""
    code = re.sub(r"%[a-z]\w*", "%register", code)
    lines = (" ".join(re.sub(r"(#|//) .*", "", line).split()) for line in code.splitlines())
    return "\n".join(filter(None, lines))


@pytest.mark.parametrize("name", ["ir", "asm", "ptx", "tape", "fused", "primitive", "rule"])
def test_an_excerpt_is_what_the_code_prints(page, name):
    assert plain(EXCERPTS[name]) in plain(listing(page, name))


def test_its_paths_exist():
    paths = re.findall(r"`(?:python )?(\w+(?:/[\w.]+)+|\w+\.py)[ `]", TEXT)
    assert len(paths) > 50
    known = [each.as_posix() for folder in ("src", "tests") for each in (ROOT / folder).rglob("*")]
    assert [path for path in paths if not any(each.endswith(f"/{path}") for each in known)] == []
