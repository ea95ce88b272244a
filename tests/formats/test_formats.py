"""What users store. The samples beside this file were written by version 1, and are never written again."""

import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from dist.test_ranks import needs_mpi, output
from formats.racy import last_wins
from typer.testing import CliRunner

import pytest_samebits
import samebits as sb
from samebits.cli import app

HERE = Path(__file__).parent
LAYOUTS = (HERE.parents[1] / "docs" / "stability.md").read_text(encoding="utf-8")
# Of these, only the type is kept.
PROSE = {"message", "fix", "caption", "reason", "file", "line", "hardware"}


def command(line):
    return json.loads(CliRunner().invoke(app, [*line.split(), "--json"]).stdout)


def launch():
    return last_wins, np.zeros(1, np.int64)


REPORTS = {
    "check": lambda: sb.check(*launch(), threads=2).to_json(),
    "verify": lambda: sb.verify(*launch(), threads=2, devices="reference", group_sizes=[2, 2048]).to_json(),
    "check_script": lambda: command("check racy.py"),
    "verify_script": lambda: command("verify racy.py --devices reference"),
    "conform": lambda: command("conform --device reference --section grid"),
    "graph": lambda: command("graph components edges.txt"),
}


def assert_keeps(old, new, key=""):
    """A report may gain keys, but loses none."""
    assert type(old) is type(new), key
    if isinstance(old, dict):
        for name in old:
            assert_keeps(old[name], new[name], name)
    elif isinstance(old, list):
        for pair in zip(old, new, strict=True):
            assert_keeps(*pair, key)
    elif key not in PROSE:
        assert old == new, key


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_has_all_that_version_1_had(name, monkeypatch):
    monkeypatch.chdir(HERE)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    text = (HERE / f"{name}-1.json").read_text()
    assert json.loads(text)["format"] == f"samebits {name.replace('_', ' ')} 1"
    assert_keeps(json.loads(text), json.loads(json.dumps(REPORTS[name]())))
    if name != "graph":  # whose keys are the rows that it prints
        assert not [key for key in re.findall(r'"(\w+)":', text) if f"`{key}`" not in LAYOUTS]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("nodes", "graph pagerank edges.txt"),
        ("simulation", "simulate model-1.esm --until 1 --method rk4 --dt 0.25 --rows 3"),
    ],
)
def test_a_table_is_written_as_layout_1_was(name, line, tmp_path, monkeypatch):
    monkeypatch.chdir(HERE)
    CliRunner().invoke(app, [*line.split(), "--device", "reference", "--out", str(tmp_path / "again.csv")])
    assert (tmp_path / "again.csv").read_bytes() == (HERE / f"{name}-1.csv").read_bytes()


def test_a_newer_model_is_refused(tmp_path):
    (path := tmp_path / "newer.esm").write_text((HERE / "model-1.esm").read_text().replace("1.0.0", "2.0.0"))
    with pytest.raises(sb.FormatError, match=r"2\.0\.0"):
        sb.ode.read(path)


def test_pinned_digests_still_hold():
    value = np.arange(6, dtype=np.float32).reshape(2, 3), {"step": 3, "dt": 0.5}, "é", None
    assert pytest_samebits._read(HERE / "digests-1.json") == {"test_state": sb.fingerprint(*value)}


def test_newer_digests_are_refused(tmp_path):
    (path := tmp_path / "newer.json").write_text((HERE / "digests-1.json").read_text().replace("s 1", "s 2"))
    with pytest.raises(sb.FormatError, match=r"(?s)newer format 'samebits digests 2'.*upgrade samebits"):
        pytest_samebits._read(path)


@needs_mpi
def test_a_restart_file_loads_and_is_written_alike_and_a_newer_one_is_refused(tmp_path):
    sample = (HERE / "restart-1.npy").read_bytes()
    (tmp_path / "newer.npy").write_bytes(sample[:6] + b"\x09" + sample[7:])
    script = f"""import samebits as sb
u = sb.dist.load({str(HERE / "restart-1.npy")!r})
sb.dist.save({str(tmp_path / "again.npy")!r}, u)
print(u.numpy().tolist())
try: sb.dist.load({str(tmp_path / "newer.npy")!r})
except sb.FormatError as error: print(error.why)"""
    values, refusal = output(0, "-c", script).splitlines()
    assert values == "[[0.0, 0.5], [1.0, 1.5], [2.0, 2.5]]" and "not (9, 0)" in refusal
    assert (tmp_path / "again.npy").read_bytes() == sample
