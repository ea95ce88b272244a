"""Fill a terrain's hollows up to where they would spill, as hydrologists do before they route water.

    python examples/fill_depressions.py --device cuda

Flood the whole map, then let each cell drain to its lowest neighbour's level until nothing moves. That is the
method of Planchon and Darboux, and a fixpoint. It needs matplotlib, whose sample data has the terrain.
"""

import argparse
import math

import numpy as np
from matplotlib import cbook, colors
from matplotlib.figure import Figure

import samebits as sb


@sb.func
def drain(cell, level, ground):
    i, j = cell
    rows, columns = ground.shape
    if not (0 < i < rows - 1 and 0 < j < columns - 1):
        return ground[cell]  # water leaves over the edge
    outlet = min(level[i - 1, j], level[i + 1, j], level[i, j - 1], level[i, j + 1])
    return max(ground[cell], min(level[cell], outlet))


def fill(ground):
    return sb.fixpoint(drain, np.full_like(ground, math.inf), args=(ground,), max_iterations=ground.size + 1)


def terrain():
    with cbook.get_sample_data("jacksboro_fault_dem.npz") as sample:
        return sample["elevation"].astype(np.float32)


def draw(ground, depth, path):
    figure = Figure(figsize=(6.6, 5), dpi=100, layout="constrained")
    axes = figure.add_subplot(title="Hollows, filled until they spill", xticks=[], yticks=[])
    axes.imshow(colors.LightSource(315, 50).hillshade(ground, vert_exag=0.02), cmap="gray", vmin=-0.6)
    lakes = axes.imshow(np.ma.masked_equal(depth, 0), cmap="winter_r", interpolation="nearest")
    figure.colorbar(lakes, label="depth, m", shrink=0.6)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", help="reference, cpu or cuda")
    parser.add_argument("--output", default="depressions.png")
    options = parser.parse_args()
    ground = terrain()
    with sb.device(options.device) as device:
        filled = fill(ground)
    depth = filled.state - ground
    draw(ground, depth, options.output)
    print(f"{np.count_nonzero(depth):,} cells filled in {filled.passes} passes, on {device}")
    print(f"Digest: {sb.fingerprint(filled.state)}\nPicture: {options.output}")


if __name__ == "__main__":
    main()
