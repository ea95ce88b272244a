"""A map of the water on the terrain. It needs matplotlib."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colors
from matplotlib.figure import Figure

from samebits.cli.demo.runoff import DX, DY
from samebits.errors import Error
from samebits.files import replacing

_LAND = colors.LinearSegmentedColormap.from_list("land", ["#b4c79a", "#d5d3a8", "#d9bf96", "#f6f0e4"])
_WATER = colors.LinearSegmentedColormap.from_list("water", ["#6cc3ee", "#1f7fd0", "#0b3f9c", "#081d58"])
_SHALLOWEST, _DEEPEST = 0.02, 10.0  # metres


def draw(path: Path, elevation: Any, depth: Any, minutes: float) -> None:
    rows, columns = elevation.shape
    extent = (0, columns * DX / 1000, 0, rows * DY / 1000)
    figure = Figure(figsize=(8.2, 7.6), dpi=110, layout="constrained")
    axes = figure.add_subplot(title=f"Runoff, {minutes:.0f} minutes into a storm", xlabel="km", ylabel="km")

    shade = colors.LightSource(315, 50).hillshade(elevation.astype(float), vert_exag=1.2, dx=DX, dy=DY)
    land = _LAND(colors.Normalize()(elevation))[..., :3] * (0.45 + 0.6 * shade[..., None])
    axes.imshow(land.clip(0, 1), extent=extent, interpolation="bicubic")

    water = axes.imshow(
        depth.clip(_SHALLOWEST, _DEEPEST),
        cmap=_WATER,
        norm=colors.LogNorm(_SHALLOWEST, _DEEPEST),
        alpha=np.clip((depth - _SHALLOWEST) / (4 * _SHALLOWEST), 0, 1),
        extent=extent,
        interpolation="hanning",
        interpolation_stage="rgba",
    )
    figure.colorbar(water, label="depth of water, m", shrink=0.5, ticks=[0.1, 1, 10], format="%g")
    try:
        with replacing(path) as draft:
            figure.savefig(draft, format=path.suffix[1:] or "png")
    except (OSError, ValueError) as error:
        why = f"cannot write the picture {path}: {error.strerror if isinstance(error, OSError) else error}"
        raise Error(why, fix="pass another --output, such as runoff.png") from None
