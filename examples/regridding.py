"""Move a field from a longitude-latitude grid to a cubed sphere, and keep its integral.

    python examples/regridding.py --device cuda

Each new cell is the mean of the old cells under it, weighted by the area that they share. The sines are taken
under `sb.jit`, so the grids too are the same bits everywhere. The picture needs matplotlib.
"""

import argparse

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

import samebits as sb


def cells_of(corners):
    """Rings [cell, 4, 2] from a mesh of corners [..., row, column, 2]."""
    around = (
        corners[..., :-1, :-1, :],
        corners[..., :-1, 1:, :],
        corners[..., 1:, 1:, :],
        corners[..., 1:, :-1, :],
    )
    return np.stack(around, axis=-2).reshape(-1, 4, 2)


def longitude_latitude(rows):
    mesh = np.meshgrid(np.linspace(-180, 180, 2 * rows + 1), np.linspace(-90, 90, rows + 1))
    return cells_of(np.stack(mesh, axis=-1))


@sb.jit
def cubed_sphere(angles):
    a = np.tan(angles) + np.zeros((len(angles), 1))
    b, one = a.T, np.ones_like(a)
    faces = [(one, a, b), (-one, a, b), (a, one, b), (a, -one, b), (a, b, one), (a, b, -one)]
    x, y, z = (np.stack(parts) for parts in zip(*faces, strict=True))
    return cells_of(np.degrees(np.stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))], axis=-1)))


@sb.jit
def waves(cells):
    longitude, latitude = np.radians(cells.mean(axis=1)).T
    return 2 + np.cos(latitude) ** 2 * np.cos(5 * longitude + 4 * latitude) + np.sin(latitude)


def regridder(old, new):
    """A function that moves fields. The weights are found once."""
    shared = sb.overlap_area(new[:, None], old, "spherical")
    targets, sources = np.nonzero(shared)
    weights, offsets = shared[targets, sources], np.searchsorted(targets, np.arange(len(new) + 1))

    @sb.jit
    def regrid(field):
        return sb.ops.segment_reduce(weights * field[sources], offsets) / sb.ops.segment_reduce(
            weights, offsets
        )

    return regrid


def integral(field, cells):
    return sb.ops.fsum(field * sb.overlap_area(cells, cells, "spherical"))


def simulate(rows, side):
    old, new = longitude_latitude(rows), cubed_sphere(np.linspace(-np.pi / 4, np.pi / 4, side + 1))
    field = waves(old)
    return (field, old), (regridder(old, new)(field), new)


def draw(before, after, path):
    figure = Figure(figsize=(7, 3.7), dpi=100, layout="constrained")
    panels = zip(figure.subplots(1, 2), (before, after), strict=True)
    for axes, (field, cells) in panels:
        longitude, latitude = np.radians(cells[..., 0] - 30), np.radians(cells[..., 1])
        x, y, z = np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)
        faces_us = (0.8 * x + 0.6 * z).mean(axis=1) > 0
        outlines = np.stack([y, 0.8 * z - 0.6 * x], axis=-1)[faces_us]
        style = {"cmap": "Spectral_r", "clim": (0.8, 3.3), "edgecolors": "0.3", "linewidths": 0.15}
        axes.add_collection(PolyCollection(outlines, array=field[faces_us], **style))
        axes.set(title=f"Integral {integral(field, cells):.12f}", xlim=(-1, 1), ylim=(-1, 1), aspect=1)
        axes.axis("off")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", help="reference, cpu or cuda")
    parser.add_argument("--output", default="regridding.png")
    options = parser.parse_args()
    with sb.device(options.device) as device:
        before, after = simulate(45, 14)
        draw(before, after, options.output)
        print(f"The integral was {integral(*before)}, and is {integral(*after)}, on {device}")
    print(f"Digest: {sb.fingerprint(after)}\nPicture: {options.output}")


if __name__ == "__main__":
    main()
