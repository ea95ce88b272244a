"""Rewrite the figures in docs/benchmarks.md and the README from benchmarks/results."""

from __future__ import annotations

import re
from pathlib import Path
from statistics import geometric_mean, median

from matplotlib.figure import Figure

from benchmarks.figures import TABLE_HEAD, load, row_of
from benchmarks.harness import OURS, Result

ROOT = Path(__file__).parent.parent
FUNCTIONS = ("math-", "random-")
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


def tables(results: dict[str, list[Result]]) -> dict[str, str]:
    """The text for each marked place of the page. Each file of results has the place of its name."""
    texts = {
        place: "\n".join([TABLE_HEAD, *(row_of(row) for row in rows if not row.name.startswith(FUNCTIONS))])
        for place, rows in results.items()
    }
    for place in ("held-out-cpu", "held-out-cuda"):
        ratios = [row.ratio for row in results[place]]
        texts[place] += (
            f"\n\nThe geometric mean is {geometric_mean(ratios):.2f}, and the median {median(ratios):.2f}."
        )
    functions: dict[str, list[str]] = {}
    for row in results["cpu"]:
        if row.name.startswith(FUNCTIONS):
            times = [f"{1e6 * taken / 2**20:.2f}" for taken in row.milliseconds.values()]
            functions.setdefault(row.name.split("-")[1], []).extend([*times, f"{row.ratio:.1f}"])
    head = "| Function | f32, ours | NumPy | Ratio | f64, ours | NumPy | Ratio |\n|---|" + "--:|" * 6
    texts["functions"] = "\n".join(
        [head, *(f"| `{name}` | {' | '.join(cells)} |" for name, cells in functions.items())]
    )
    return texts


def headline(results: dict[str, list[Result]]) -> str:
    rows = ["| Workload | Two CPU cores | H100 or H200 |", "|---|---|---|"]
    for name, title in HEADLINE.items():
        found = [
            next(
                row
                for place in results
                if place.endswith(device)
                for row in results[place]
                if row.name == name
            )
            for device in ("cpu", "cuda")
        ]
        peers = [min(set(row.milliseconds) - {OURS}, key=row.milliseconds.get) for row in found]
        cells = [f"{row.ratio:.2f} against {peer}" for row, peer in zip(found, peers, strict=True)]
        rows.append(f"| {title} | {' | '.join(cells)} |")
    return "\n".join(rows)


def draw(results: dict[str, list[Result]], hardware: dict[str, str], path: Path) -> None:
    shown = {device: [row for row in rows if row.goal and row.ratio] for device, rows in results.items()}
    counts = [len(rows) for rows in shown.values()]
    figure = Figure(figsize=(9, 1.2 + 0.19 * sum(counts)), dpi=90, layout="constrained")
    for axes, (device, rows) in zip(
        figure.subplots(len(shown), height_ratios=counts), shown.items(), strict=True
    ):
        ratios = [row.ratio for row in rows]
        colours = ["#2a7ab0" if ratio >= 1 else "#d9822b" for ratio in ratios]
        axes.barh(range(len(rows)), [ratio - 1 for ratio in ratios], left=1, color=colours)
        axes.scatter([row.goal for row in rows], range(len(rows)), marker="|", color="black", label="goal")
        axes.set(xscale="log", xlim=(0.2, 50), ylim=(len(rows) - 0.3, -0.7), title=hardware[device])
        axes.set_xticks([0.25, 0.5, 1, 2, 5, 10, 20], ["0.25", "0.5", "1", "2", "5", "10", "20"])
        axes.set_yticks(range(len(rows)), [row.title.replace("`", "") for row in rows], fontsize=8)
        axes.minorticks_off()
    axes.set_xlabel("the fastest peer's time over ours")
    axes.legend(loc="lower right")
    figure.savefig(path)


def main() -> None:
    loaded = {path.stem: load(path) for path in (ROOT / "benchmarks" / "results").glob("*.json")}
    results = {place: rows for place, (_, rows) in loaded.items()}
    for page in (ROOT / "docs" / "benchmarks.md", ROOT / "README.md"):
        text = page.read_text(encoding="utf-8")
        for place, table in (tables(results) | {"headline": headline(results)}).items():
            text = re.sub(rf"(?s)(?<=<!-- {place} -->\n).*?(?=<!-- end -->)", f"\n{table}\n\n", text, count=1)
        page.write_text(text, encoding="utf-8")
    draw(
        {device: results[device] for device in ("cpu", "cuda")},
        {device: name for device, (name, _) in loaded.items()},
        ROOT / "docs" / "images" / "ratios.png",
    )


if __name__ == "__main__":
    main()
