"""Ten thousand boxes of smog, each with its own mix, show when cutting NOx makes ozone worse.

    python examples/chemistry_boxes.py --device cuda

The chemistry is written for one box, with scalars, and `sb.vmap` runs it for all. Its reactions follow the
Generic Reaction Set, with rounded rates in ppb and seconds. The picture needs matplotlib.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import samebits as sb

DAYLIGHT = 12 * 3600.0


def box(species, organics, light):
    no, no2, o3 = species
    made, lost = 2e-3 * light * organics, 0.2 * no + 0.004 * no2
    radicals = 2 * made / (lost + np.sqrt(lost**2 + 4 * 0.17 * made))  # they live too briefly to integrate
    photolysis, titration = light * no2, 4.4e-4 * no * o3
    to_no = photolysis - titration - 0.2 * radicals * no
    return np.array([to_no, -to_no - 0.004 * radicals * no2, photolysis - titration])


def smog(t, y, params, forcing):
    light = 8e-3 * np.sin(np.pi * t / DAYLIGHT) ** 2
    return sb.vmap(box, in_axes=(0, 0, None))(y, params["organics"], light)


def mixes(side):
    return np.meshgrid(np.linspace(20, 2000, side), np.linspace(1, 160, side))


def simulate(side):
    organics, nox = (amount.ravel() for amount in mixes(side))
    start = np.stack([0.8 * nox, 0.2 * nox, np.full_like(nox, 20)], axis=1)
    model = sb.ode.Model(smog, start, {"organics": organics})
    return sb.ode.solve(model, (0, DAYLIGHT), rtol=1e-5, atol=1e-4, t_eval=np.linspace(0, DAYLIGHT, 25))


def draw(solution, side, path):
    figure = Figure(figsize=(5.6, 4.2), dpi=100, layout="constrained")
    axes = figure.add_subplot(title="The day's peak of ozone", xlabel="organics, ppb", ylabel="NOx, ppb")
    peaks = solution.y[:, :, 2].max(axis=0).reshape(side, side)
    figure.colorbar(axes.contourf(*mixes(side), peaks, 14, cmap="YlOrRd"), label="ppb")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", help="reference, cpu or cuda")
    parser.add_argument("--output", default="chemistry_boxes.png")
    options = parser.parse_args()
    with sb.device(options.device) as device:
        solution = simulate(100)
    draw(solution, 100, options.output)
    print(f"{solution.steps:,} steps, and {solution.rejected:,} rejected, on {device}")
    print(f"Digest: {sb.fingerprint(solution.y)}\nPicture: {options.output}")


if __name__ == "__main__":
    main()
