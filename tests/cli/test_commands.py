import os
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from samebits.cli import app
from samebits.cli.demo import trials


def test_devices_shows_where_each_setting_came_from():
    result = CliRunner().invoke(app, ["devices"], env={"SAMEBITS_WORKERS": "3", "COLUMNS": "200"})
    assert result.exit_code == 0
    assert re.search(r"reference +NumPy interpreter", result.stdout)
    assert re.search(r"SAMEBITS_WORKERS +3 +environment", result.stdout)
    assert re.search(r"SAMEBITS_DEVICE +cpu +default", result.stdout)


def test_an_error_is_printed_plainly():
    environment = os.environ | {"SAMEBITS_DEVICE": "[red]\x1b", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", "samebits", "devices"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 1
    assert done.stderr.splitlines() == [
        r"error: SAMEBITS_DEVICE='[red]\x1b' is not valid",
        "fix: use reference, cpu, cuda, vulkan, cuda:N or vulkan:N",
    ]


@pytest.fixture
def short_demo(tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "SHORT_STEPS", 6)
    return lambda: CliRunner().invoke(app, ["demo", "--steps", "60", "--output", str(tmp_path / "map.png")])


def test_the_demo_prints_one_digest_per_length(short_demo, tmp_path):
    pytest.importorskip("matplotlib")
    result = short_demo()
    assert result.exit_code == 0, result.exception
    rows = re.findall(r"(\S+) +(\S+) +(\d+) +[\d.]+ s +([0-9a-f]{32})", result.stdout)
    assert {("reference", "-", "6"), ("cpu", "1", "6"), ("cpu", "1", "60")} <= {row[:3] for row in rows}
    assert len({row[2:] for row in rows}) == len({row[3] for row in rows}) == 2
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_prints_its_digests_with_no_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "samebits.cli.demo.picture", raising=False)
    monkeypatch.delattr(sys.modules["samebits.cli.demo"], "picture", raising=False)
    result = CliRunner().invoke(app, ["demo", "--steps", "20", "--output", str(tmp_path / "map.png")])
    assert result.exit_code == 0 and "samebits[plot]" in result.stdout and not list(tmp_path.iterdir())
    assert set(re.findall("[0-9a-f]{32}", result.stdout)) == {"a179e2df49b9bdc3a9c0037f8dfcc7f6"}


def test_the_demo_fails_when_bits_differ(short_demo, monkeypatch):
    def run(trial, elevation, report):
        return trials.Measurement(trial, 1.0, trial.device.name, None)

    monkeypatch.setattr(trials, "run", run)
    assert "different bits" in str(short_demo().exception)
