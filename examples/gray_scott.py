"""Two chemicals that react and diffuse grow a pattern from a few seeds: the model of Gray and Scott.

    python examples/gray_scott.py --device cuda

The pattern magnifies every rounding, and is still the same on every device. The picture needs matplotlib.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import samebits as sb


def laplacian(a):
    return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a


def gray_scott(t, y, params, forcing):
    u, v = y["u"], y["v"]
    reaction = u * v * v
    du = params["du"] * laplacian(u) - reaction + params["feed"] * (1 - u)
    dv = params["dv"] * laplacian(v) + reaction - (params["feed"] + params["kill"]) * v
    return {"u": du, "v": dv}, {"reaction": reaction}


def seeded(size):
    blocks = np.arange(size) // 8
    is_seed = sb.random.uniform(1, (blocks[:, None], blocks)) < 12 / size
    return {"u": np.where(is_seed, 0.5, 1.0), "v": np.where(is_seed, 0.25, 0.0)}


def simulate(size, duration):
    params = {"du": 0.16, "dv": 0.08, "feed": 0.037, "kill": 0.06}
    model = sb.ode.Model(gray_scott, seeded(size), params)
    return sb.ode.solve(model, (0, duration), "rk4", dt=1, t_eval=[duration / 16, duration / 4, duration])


def draw(solution, path):
    figure = Figure(figsize=(8, 2.9), dpi=100, layout="constrained")
    for axes, t, v in zip(figure.subplots(1, 3), solution.t, solution.y["v"], strict=True):
        axes.set(title=f"v at t = {t:g}", xticks=[], yticks=[])
        axes.imshow(v, cmap="magma", vmin=0, vmax=0.42)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", help="reference, cpu or cuda")
    parser.add_argument("--output", default="gray_scott.png")
    options = parser.parse_args()
    with sb.device(options.device) as device:
        solution = simulate(256, 6000)
    draw(solution, options.output)
    print(f"{solution.steps:,} steps on {device}")
    print(f"Digest: {sb.fingerprint(solution.y)}\nPicture: {options.output}")


if __name__ == "__main__":
    main()
