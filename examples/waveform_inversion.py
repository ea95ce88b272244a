"""Recover the speed of sound inside a body from the waves that cross it: full waveform inversion.

    python examples/waveform_inversion.py --device cuda

The simulation is plain NumPy, and `sb.value_and_grad` gives the gradient of its misfit with the same bits on
every device. SciPy's L-BFGS takes the steps. Its own arithmetic is the host's, so the steps may differ in
their last bits from one machine to another. The picture needs matplotlib.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import samebits as sb

COURANT, FREQUENCY = 0.5, 0.045  # the time step for a speed of 1, and the source's cycles in a step
SOURCES, RECEIVERS, SPONGE = 8, 48, 8


def ring(count, n):
    """The rows and columns of cells that are evenly spread on a circle."""
    angles = 2 * np.pi * np.arange(count) / count
    radius = n / 2 - SPONGE - 2
    return tuple(np.rint(n / 2 + radius * wave(angles)).astype(np.int64) for wave in (np.sin, np.cos))


def record(speed, source, steps):
    """What the receivers hear from one source. A sponge along the edges soaks up the waves."""
    n = len(speed)
    depth = np.maximum(SPONGE - np.minimum(np.arange(n), np.arange(n)[::-1]), 0) / SPONGE
    sponge = np.exp(-0.25 * (depth[:, None] ** 2 + depth**2))
    stiffness, receivers = (COURANT * speed[1:-1, 1:-1]) ** 2, ring(RECEIVERS, n)
    u, rate, traces = np.zeros((n, n)), np.zeros((n, n)), np.zeros((steps, RECEIVERS))
    for t in range(steps):
        phase = (np.pi * (FREQUENCY * t - 1.2)) ** 2
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        rate[1:-1, 1:-1] += stiffness * (around - 4 * u[1:-1, 1:-1])
        rate[source] += (1 - 2 * phase) * np.exp(-phase)
        rate *= sponge
        u += rate
        traces[t] = u[receivers]
    return traces


def survey(speed, steps):
    return sb.vmap(lambda row, column: record(speed, (row, column), steps))(*ring(SOURCES, len(speed)))


def misfit(speed, observed):
    return np.sum((survey(speed, observed.shape[1]) - observed) ** 2)


@sb.jit
def body(n):
    """A fast disc and a slow bar."""
    y, x = np.meshgrid(*[np.linspace(-1, 1, n)] * 2, indexing="ij")
    is_disc, is_bar = np.hypot(x - 0.2, y + 0.2) < 0.2, (abs(x + 0.1) < 0.3) & (abs(y - 0.25) < 0.08)
    return 1 + 0.1 * is_disc - 0.08 * is_bar


def invert(observed, n, iterations):
    """The speeds, and the misfit after each iteration."""
    gradient, history = sb.value_and_grad(misfit), []

    def objective(flat):
        value, slope = gradient(flat.reshape(n, n), observed)
        return value, slope.ravel()

    found = minimize(
        objective,
        np.ones(n * n),
        jac=True,
        method="L-BFGS-B",
        bounds=[(0.7, 1.3)] * (n * n),
        options={"maxiter": iterations},
        callback=lambda intermediate_result: history.append(intermediate_result.fun),
    )
    return found.x.reshape(n, n), history


def draw(truth, found, history, path):
    figure = Figure(figsize=(9, 3), dpi=100, layout="constrained")
    *maps, curve = figure.subplots(1, 3)
    for axes, title, speed in zip(maps, ("The true speed", "Recovered"), (truth, found), strict=True):
        image = axes.imshow(speed, cmap="RdBu_r", vmin=0.88, vmax=1.12)
        axes.set(title=title, xticks=[], yticks=[])
    maps[0].plot(*ring(RECEIVERS, len(truth))[::-1], "k.", markersize=3)
    maps[0].plot(*ring(SOURCES, len(truth))[::-1], "k*", markersize=9)
    figure.colorbar(image, ax=maps[1])
    curve.semilogy(range(1, len(history) + 1), history)
    curve.set(xlabel="iteration", title="Misfit")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", help="cpu or cuda")
    parser.add_argument("--output", default="waveform_inversion.png")
    options = parser.parse_args()
    n, steps = 80, 240
    with sb.device(options.device) as device:
        truth = body(n)
        observed = sb.jit(survey)(truth, steps)
        first = sb.grad(misfit)(np.ones((n, n)), observed)
        found, history = invert(observed, n, iterations=40)
    draw(truth, found, history, options.output)
    print(f"The misfit fell from {history[0]:.3g} to {history[-1]:.3g} on {device}")
    print(f"Digest of the first gradient: {sb.fingerprint(first)}\nPicture: {options.output}")


if __name__ == "__main__":
    main()
