"""Results as table rows, and as files that later runs add to."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path

from benchmarks.harness import OURS, Result

VERSION = 1
TABLE_HEAD = "| Workload | Ours, ms | Extra MB | Peers, ms | Ratio | Goal |\n|---|--:|--:|---|--:|--:|"


def row_of(result: Result) -> str:
    peers = sorted((taken, name) for name, taken in result.milliseconds.items() if name != OURS)
    listed = [f"{name} {rounded(taken)}" for taken, name in peers] + [
        f"{name} absent" for name in result.absent
    ]
    ratio = f"{result.ratio:.2f}" if result.ratio else ""
    cells = [
        result.title,
        rounded(result.milliseconds[OURS]),
        " against ".join(
            f"{each / 1e6:.1f}" for each in (result.extra_bytes, result.peer_bytes) if each is not None
        ),
        ", ".join(listed),
        f"**{ratio}**" if result.ratio and result.ratio < (result.goal or 0) else ratio,
        str(result.goal or ""),
    ]
    return f"| {' | '.join(cells)} |"


def rounded(milliseconds: float) -> str:
    return f"{float(f'{milliseconds:.3g}'):,g}"


def load(path: Path) -> tuple[str, list[Result]]:
    stored = json.loads(path.read_text(encoding="utf-8"))
    if stored["version"] != VERSION:
        raise SystemExit(
            f"{path} has version {stored['version']}, and this benchmark reads version {VERSION}"
        )
    return stored["hardware"], [Result(**fields) for fields in stored["results"]]


def store(path: Path, hardware: str, result: Result, order: list[str]) -> None:
    """Replace this workload's figures, and keep the others'."""
    known, results = load(path) if path.exists() else (hardware, [])
    if known != hardware:
        raise SystemExit(f"{path} has the figures of {known}: save those of {hardware} to another file")
    by_name = {each.name: asdict(each) for each in (*results, result)}
    rows = ",\n".join(json.dumps(by_name[name], ensure_ascii=False) for name in order if name in by_name)
    head = json.dumps({"version": VERSION, "hardware": hardware})[:-1]
    path.write_text(f'{head}, "results": [\n{rows}\n]}}\n', encoding="utf-8")
