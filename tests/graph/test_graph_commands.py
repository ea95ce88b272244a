"""`samebits graph`."""

import csv
import json

import numpy as np
import pytest
from typer.testing import CliRunner

import samebits as sb
from samebits.cli import app

pytest.importorskip("pyarrow")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "roads.csv").write_text("from,to,km\n10,20,0.1\n20,30,0.2\n40,50,1\n")

    def run(*words):
        return CliRunner().invoke(app, ["graph", *words], catch_exceptions=False).output

    return run


def rows_of(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_bfs_prints_a_summary_with_the_digest(run):
    figures = dict(line.rsplit(None, 1) for line in run("bfs", "roads.csv").splitlines())
    assert (figures["source"], figures["reached"], figures["sum of depths"]) == ("10", "3", "3")
    assert figures["digest"] == sb.fingerprint(np.int32([0, 1, 2, -1, -1]))


def test_paths_are_written_exactly(run):
    figures = json.loads(
        run("paths", "roads.csv", "--source", "30", "--undirected", "--json", "-o", "out.csv")
    )
    assert (figures["max_length"], figures["directed"]) == (0.1 + 0.2, False)
    assert [float(length) for _, length in rows_of("out.csv")[1:]] == [0.1 + 0.2, 0.2, 0, np.inf, np.inf]


def test_components_and_pagerank(run):
    assert json.loads(run("components", "roads.csv", "--json", "--out", "out.csv"))["largest"] == 3
    assert [row[1] for row in rows_of("out.csv")] == ["component", "10", "10", "10", "40", "40"]
    assert "top             30 (" in run("pagerank", "roads.csv", "--damping", "0.5", "--device", "reference")


def test_labels_stay_text(run, tmp_path):
    (tmp_path / "odd.csv").write_text('=1+1,@x\n"a,""b",\x1b[2J\n')
    assert "\x1b" not in run("pagerank", "odd.csv") + run("components", "odd.csv", "-o", "out.csv")
    assert rows_of("out.csv")[1:] == [["\x1b[2J"] * 2, ["'=1+1"] * 2, ["'@x", "'=1+1"], ['a,"b', "\x1b[2J"]]


def test_errors_lose_nothing_and_name_flags(run, tmp_path):
    with pytest.raises(sb.Error, match="would destroy"):
        run("bfs", "roads.csv", "--out", "roads.csv")
    with pytest.raises(sb.Error, match="no node 'x'"):
        run("bfs", "roads.csv", "--source", "x")
    (tmp_path / "bad.txt").write_text("1 2 3\n2 x 4\n")
    with pytest.raises(sb.FormatError, match=r"--labels text; .* --columns 0,1"):
        run("bfs", "bad.txt")
    (tmp_path / "empty.txt").touch()
    assert json.loads(run("components", "empty.txt", "--json"))["components"] == 0
    with pytest.raises(sb.Error, match="the graph is empty"):
        run("bfs", "empty.txt")
