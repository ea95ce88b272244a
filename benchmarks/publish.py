"""Rewrite the figures in docs/benchmarks.md and the README from benchmarks/results."""

from __future__ import annotations

import re
from fnmatch import fnmatch
from pathlib import Path
from statistics import geometric_mean, median

from matplotlib.figure import Figure

from benchmarks.figures import TABLE_HEAD, load, rounded, row_of
from benchmarks.harness import OURS, Result

ROOT = Path(__file__).parent.parent
PLACE = re.compile(r"<!-- (?P<mark>[^>]+) -->\n.*?<!-- end -->", re.DOTALL)
FUNCTIONS = ["math-*", "random-*"]
MACHINES = {"cpu": "Two cores", "cpu-16": "16 cores", "cuda": "GPU"}
SUITES = {
    "Whole programs": ("whole-*", ["cpu", "cpu-16"]),
    "Untuned programs": ("held-out-*", ["cpu", "cpu-16", "cuda"]),
}
HEADLINE = {
    "stencil": "A 5-point stencil",
    "mandelbrot": "Mandelbrot",
    "sum": "`sum`",
    "sort": "`sort`",
    "matmul": "`matmul`",
    "scatter-add-20": "Exact float scatter-add",
    "jit-gray-scott": "Gray-Scott, from `np.roll` code",
    "whole-conjugate_gradients": "Conjugate gradients, with a Python `while`",
    "fft-square-c128": "A 2-D FFT",
    "solve": "`np.linalg.solve`",
}


Rows = dict[str, Result]


def matching(rows: Rows, patterns: list[str]) -> list[Result]:
    return [row for name, row in rows.items() if any(fnmatch(name, pattern) for pattern in patterns)]


def table(rows: list[Result], on_16_cores: Rows | None) -> str:
    if on_16_cores is None:
        return "\n".join([TABLE_HEAD, *map(row_of, rows)])
    titles, alignments = TABLE_HEAD.splitlines()
    lines = [f"{titles} 16 cores: ours, ms | 16 cores: ratio |", f"{alignments}--:|---|"]
    for row in rows:
        wide = on_16_cores.get(row.name)
        cells = f"{rounded(wide.milliseconds[OURS])} | {against(wide)}" if wide else "|"
        lines.append(f"{row_of(row)} {cells} |")
    return "\n".join(lines)


def against(row: Result) -> str:
    return f"{row.ratio:.2f} against {row.fastest_peer}" if row.ratio else ""


def functions(rows: Rows) -> str:
    cells: dict[str, list[str]] = {}
    for row in matching(rows, FUNCTIONS):
        times = [f"{1e6 * taken / 2**20:.2f}" for taken in row.milliseconds.values()]
        cells.setdefault(row.name.split("-")[1], []).extend([*times, f"{row.ratio:.1f}"])
    head = "| Function | f32, ours | NumPy | Ratio | f64, ours | NumPy | Ratio |\n|---|" + "--:|" * 6
    return "\n".join([head, *(f"| `{name}` | {' | '.join(each)} |" for name, each in cells.items())])


def ratios_of(rows: Rows, pattern: str) -> list[float]:
    """A row beside NumPy alone repeats another, and is left out."""
    return [row.ratio for row in matching(rows, [pattern]) if not row.name.endswith("-numpy")]


def means(results: dict[str, Rows]) -> str:
    lines = [
        "| Programs | Machine | Geometric mean | Median | Slower than the peer | Worst |",
        "|---|---|--:|--:|--:|--:|",
    ]
    for title, (pattern, machines) in SUITES.items():
        for machine in machines:
            ratios = ratios_of(results[machine], pattern)
            losses = f"{sum(ratio < 1 for ratio in ratios)} of {len(ratios)}"
            figures = f"{geometric_mean(ratios):.2f} | {median(ratios):.2f} | {losses} | {min(ratios):.2f}"
            lines.append(f"| {title} | {MACHINES[machine]} | {figures} |")
    return "\n".join(lines)


def headline(results: dict[str, Rows]) -> str:
    lines = [f"| Workload | {' | '.join(MACHINES.values())} |", "|---" * (1 + len(MACHINES)) + "|"]
    for name, title in HEADLINE.items():
        lines.append(f"| {title} | {' | '.join(against(results[machine][name]) for machine in MACHINES)} |")
    return "\n".join(lines)


def filled(page: str, results: dict[str, Rows]) -> str:
    """A mark names a summary, or a file of results and patterns of workloads.

    A mark without patterns gets the file's rows that no other mark takes.
    """
    marks = [match["mark"].split() for match in PLACE.finditer(page)]
    summaries = {"means": means, "headline": headline, "functions": lambda results: functions(results["cpu"])}

    def text(match: re.Match[str]) -> str:
        source, *patterns = match["mark"].split()
        if source in summaries:
            body = summaries[source](results)
        else:
            rows = matching(results[source], patterns)
            if not patterns:
                others = [pattern for mark in marks if mark[0] == source for pattern in mark[1:]]
                taken = matching(results[source], others + FUNCTIONS)
                rows = [row for row in results[source].values() if row not in taken]
            body = table(rows, results["cpu-16"] if source == "cpu" else None)
        return f"<!-- {match['mark']} -->\n\n{body}\n\n<!-- end -->"

    return PLACE.sub(text, page)


def draw(results: dict[str, Rows], path: Path) -> None:
    """One dot for each whole or untuned program."""
    strips = {
        f"{title}\n{MACHINES[machine]}": ratios_of(results[machine], pattern)
        for title, (pattern, machines) in SUITES.items()
        for machine in machines
    }
    figure = Figure(figsize=(9, 3.6), dpi=90, layout="constrained")
    axes = figure.subplots()
    for line, ratios in enumerate(strips.values()):
        colours = ["#2a7ab0" if ratio >= 1 else "#d9822b" for ratio in ratios]
        axes.scatter(ratios, [line] * len(ratios), c=colours, alpha=0.5)
        axes.scatter(geometric_mean(ratios), line, marker="|", s=500, color="black")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set(xscale="log", ylim=(len(strips) - 0.5, -0.5))
    axes.set_xlabel("the fastest peer's time over ours; a bar marks the geometric mean")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(strips)), list(strips), fontsize=9)
    figure.savefig(path)


def main() -> None:
    loaded = {path.stem: load(path) for path in (ROOT / "benchmarks" / "results").glob("*.json")}
    results = {source: {row.name: row for row in rows} for source, (_, rows) in loaded.items()}
    for page in (ROOT / "docs" / "benchmarks.md", ROOT / "README.md"):
        page.write_text(filled(page.read_text(encoding="utf-8"), results), encoding="utf-8")
    draw(results, ROOT / "docs" / "images" / "ratios.png")


if __name__ == "__main__":
    main()
