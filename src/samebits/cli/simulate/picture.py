"""A panel for each variable of a run. It needs matplotlib."""

from __future__ import annotations

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from samebits.errors import Error
from samebits.ode.esm.system import System
from samebits.runtime.views import View
from samebits.source import printable

try:
    from matplotlib import rc_context
    from matplotlib.backend_bases import FigureCanvasBase
    from matplotlib.figure import Figure
except ImportError:
    raise Error(
        "--plot needs matplotlib, which is not installed", fix="pip install 'samebits[plot]'"
    ) from None

_LONGEST_LABEL = 40
_LARGEST_DRAWN = 1e300  # the span of an axis must be finite
_PLAIN_TEXT: Any = {"text.parse_math": False, "text.usetex": False, "axes.formatter.use_mathtext": False}


def check_format(path: Path) -> None:
    if _format(path) not in FigureCanvasBase.get_supported_filetypes().keys() - {"pgf"}:  # which runs TeX
        raise Error(
            f"cannot draw a picture of the type {path.suffix}", fix="end its name in .png, .svg or .pdf"
        )


def _format(path: Path) -> str:
    return path.suffix[1:].lower() or "png"


def draw(draft: Path, path: Path, system: System, times: View, columns: dict[str, View]) -> None:
    across = math.ceil(math.sqrt(len(columns)))
    down = math.ceil(len(columns) / across)
    with rc_context(_PLAIN_TEXT), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(2 + 2.8 * across, 1.4 + 2 * down), dpi=110, layout="constrained")
        figure.suptitle(_label(system.component.name))
        figure.supxlabel(_label(system.component.time), fontsize="medium")
        for number, (name, values) in enumerate(columns.items(), 1):
            axes = figure.add_subplot(down, across, number)
            axes.set_title(_label(name), loc="right")  # a power of ten may stand on the left
            units = system.variables[name].part.value.get("units")
            axes.set_ylabel(_label(units) if isinstance(units, str) and units != "1" else "")
            axes.plot(times, np.where(abs(values) < _LARGEST_DRAWN, values, np.nan))
            axes.locator_params(axis="x", nbins=4)
            axes.grid(alpha=0.3)
        figure.savefig(draft, format=_format(path))


def _label(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_LABEL else "..." + text[-_LONGEST_LABEL:])
