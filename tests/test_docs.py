"""The Python blocks of each page run, in order, as one script."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import samebits as sb
from samebits.testing.conform.sections import GOLDEN

ROOT = Path(__file__).parent.parent


def script_of(page):
    """The page with all but its Python blocks blanked, so that a traceback gives the page's line numbers."""
    lines, indent = [], None
    for line in page.read_text(encoding="utf-8").splitlines():
        if line.strip() == "```":
            indent = None
        lines.append("" if indent is None else line[indent:])
        if fence := re.fullmatch(r"( *)```python\s*", line):
            indent = len(fence[1])
    return "\n".join(lines) + "\n"


PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if script_of(page).strip()]


SLOW = {"fft.md", "ode.md", "pytorch.md", "start-pytorch.md"}


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in SLOW)) for page in PAGES],
)
def test_examples_run(page, tmp_path):
    if "import torch" in script_of(page):
        pytest.importorskip("torch")
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(script_of(page), encoding="utf-8")
    environment = os.environ | {"PYTHONPATH": str(ROOT / "src")}
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "page",
    [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_manual_shows_the_certificate_that_users_compare_with():
    text = (ROOT / "docs" / "verifying.md").read_text(encoding="utf-8")
    shown = re.findall(r"(?m)^(\w+) +\d+ trials  (\w+)  ok$", text)
    assert shown == [(section, digest[:16]) for section, digest in GOLDEN.items()]
    assert f"Certificate: {sb.fingerprint(GOLDEN)}\n" in text
    assert [section for section in GOLDEN if f"| `{section}` |" not in text] == []
