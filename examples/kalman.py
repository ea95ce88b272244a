"""An ensemble Kalman filter follows the chaos of Lorenz's 1996 model through noisy measurements.

    python examples/kalman.py --device cuda

The filter is plain NumPy, with a `np.linalg.solve` in every cycle. When NumPy runs it, a change in one last
bit grows into other weather. Under `sb.jit` no bit differs between devices. The picture needs matplotlib.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import samebits as sb

SITES, MEMBERS, FORCING, STEP, INFLATION = 40, 40, 8.0, 0.05, 1.06


def tendency(x):
    return (np.roll(x, -1, -1) - np.roll(x, 2, -1)) * np.roll(x, 1, -1) - x + FORCING


def advance(x):
    k1 = tendency(x)
    k2 = tendency(x + STEP / 2 * k1)
    k3 = tendency(x + STEP / 2 * k2)
    k4 = tendency(x + STEP * k3)
    return x + STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def correct(ensemble, measurements):
    """Each member has its own copy of the measurements, whose errors have a variance of 1."""
    mean = ensemble.mean(axis=0)
    spread = INFLATION * (ensemble - mean)
    covariance = spread.T @ spread / (MEMBERS - 1)
    gain = np.linalg.solve(covariance + np.eye(SITES), covariance)
    return mean + spread + (measurements - mean - spread) @ gain


def follow(truth, ensemble, noise):
    """The truth, and the filter's estimate of it, in each cycle."""
    history = np.zeros((2, len(noise), SITES))
    for cycle, errors in enumerate(noise):
        truth = advance(truth)
        ensemble = correct(advance(ensemble), truth + errors[0] + errors[1:] - errors[1:].mean(axis=0))
        history[0, cycle], history[1, cycle] = truth, ensemble.mean(axis=0)
    return history


def inputs(cycles):
    """NumPy's own normal numbers can differ between machines and releases."""
    noise = sb.random.normal(96, np.ogrid[: cycles + 1, : MEMBERS + 1, :SITES], np.float64)
    truth = 2 + 3 * noise[0, 0]
    return truth, truth + noise[0, 1:], noise[1:]


def distance(one, other):
    return np.sqrt(((one - other) ** 2).mean(axis=-1))


def draw(history, drift, path):
    figure = Figure(figsize=(8, 4.6), dpi=100, layout="constrained")
    weather, errors = figure.subplots(2, 1, sharex=True)
    times = STEP * np.arange(1, len(drift) + 1)
    weather.set(title="The filter's estimate", ylabel="site")
    weather.imshow(history[1].T, aspect="auto", cmap="RdBu_r", extent=(0, times[-1], 0, SITES))
    errors.set(xlabel="time", ylabel="root mean square")
    errors.semilogy(times, distance(*history), label="the estimate's error")
    errors.semilogy(times, drift, label="two runs of NumPy that start one last bit apart")
    errors.legend(loc="lower right")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", help="reference, cpu or cuda")
    parser.add_argument("--output", default="kalman.png")
    options = parser.parse_args()
    with sb.device(options.device) as device:
        truth, ensemble, noise = inputs(1000)
        history = sb.jit(follow)(truth, ensemble, noise)
    nudged = np.where(truth == truth.max(), np.nextafter(truth, np.inf), truth)
    drift = distance(follow(truth, ensemble, noise)[1], follow(nudged, ensemble, noise)[1])
    draw(history, drift, options.output)
    print(f"{len(noise):,} cycles on {device}, with a mean error of {distance(*history).mean():.3f}")
    print(f"One last bit moves NumPy's final estimate by {drift[-1]:.1f}")
    print(f"Digest: {sb.fingerprint(history)}\nPicture: {options.output}")


if __name__ == "__main__":
    main()
