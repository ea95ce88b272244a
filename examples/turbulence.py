"""Turbulence in two dimensions, by a spectral method: Kolmogorov's forced flow.

    python examples/turbulence.py --device cuda

The flow is chaotic, so one last bit soon decides where each vortex is. The same function runs twice in NumPy,
with one bit changed, and under `sb.jit` on two devices. The picture needs matplotlib.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import samebits as sb

VISCOSITY, DRAG, FORCED_WAVE, DT = 0.002, 0.1, 4, 0.0125


def advance(spectrum, steps):
    """The vorticity's half spectrum after some steps of the classical Runge-Kutta method."""
    n = len(spectrum)
    kx = np.fft.rfftfreq(n, 1 / n).astype(np.float32)
    ky = np.fft.fftfreq(n, 1 / n).astype(np.float32)[:, None]
    k2 = kx**2 + ky**2
    inverse_k2, damping = 1 / np.maximum(k2, 1), VISCOSITY * k2 + DRAG
    is_kept = k2 < (n / 3) ** 2  # products of these waves alias to none of them
    forcing = np.where((kx == 0) & (abs(ky) == FORCED_WAVE), np.float32(FORCED_WAVE * n * n / 4), 0)

    def change(w):
        stream = w * inverse_k2
        u, v = np.fft.irfft2(1j * ky * stream), np.fft.irfft2(-1j * kx * stream)
        advection = u * np.fft.irfft2(1j * kx * w) + v * np.fft.irfft2(1j * ky * w)
        return forcing - is_kept * np.fft.rfft2(advection) - damping * w

    for _ in range(steps):
        a = change(spectrum)
        b = change(spectrum + DT / 2 * a)
        c = change(spectrum + DT / 2 * b)
        d = change(spectrum + DT * c)
        spectrum = spectrum + DT / 6 * (a + 2 * (b + c) + d)
    return spectrum


@sb.jit
def stirred(n):
    """Random eddies, none of them small."""
    cells = np.arange(n)
    spectrum = np.fft.rfft2(sb.random.normal(1, (cells[:, None], cells), sb.f32))
    waves = np.fft.fftfreq(n, 1 / n)[:, None] ** 2 + np.fft.rfftfreq(n, 1 / n) ** 2
    return np.where((waves > 0) & (waves < 36), spectrum * (n / 4), 0)


def nudged(spectrum):
    """With the last bit of one number changed."""
    spectrum = spectrum.copy()
    spectrum.view(np.uint32)[1, 2] ^= 1
    return spectrum


def history(advance, spectrum, frames, steps):
    spectra = [spectrum]
    for _ in range(frames):
        spectra.append(advance(spectra[-1], steps))
    return np.array(spectra)


def draw(times, pairs, path):
    figure = Figure(figsize=(8, 4.6), dpi=100, layout="constrained")
    panels = figure.subplot_mosaic([[0, 1, "apart"], [2, 3, "apart"]], width_ratios=[1, 1, 1.5])
    for row, (label, runs) in enumerate(pairs.items()):
        for column, (title, spectra) in enumerate(runs.items()):
            panels[2 * row + column].set(xticks=[], yticks=[])
            panels[2 * row + column].set_title(title, fontsize=10)
            panels[2 * row + column].imshow(np.fft.irfft2(spectra[-1]), cmap="RdBu", vmin=-10, vmax=10)
        one, other = runs.values()
        apart = np.linalg.norm(one - other, axis=(1, 2)) / np.linalg.norm(one, axis=(1, 2))
        panels["apart"].plot(times, apart, label=label)
    panels["apart"].set_yscale("symlog", linthresh=1e-9)
    panels["apart"].set(xlabel="time", ylabel="relative difference of the two runs", ylim=(-5e-10, 3))
    panels["apart"].legend(loc="center right")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", help="reference, cpu or cuda")
    parser.add_argument("--output", default="turbulence.png")
    options = parser.parse_args()
    frames, steps, fast = 25, 160, sb.jit(advance)
    with sb.device(options.device) as device:
        start = stirred(128)
        chosen = history(fast, start, frames, steps)
    with sb.device("cpu", workers=1):
        alone = history(fast, start, frames, steps)
    pairs = {
        "NumPy": {
            "NumPy": history(advance, start, frames, steps),
            "NumPy, one bit changed": history(advance, nudged(start), frames, steps),
        },
        "samebits": {"samebits, one core": alone, f"samebits, {device}": chosen},
    }
    draw(DT * steps * np.arange(frames + 1), pairs, options.output)
    print(f"{frames * steps:,} steps on {device}")
    print(f"Digest: {sb.fingerprint(chosen)}\nPicture: {options.output}")


if __name__ == "__main__":
    main()
