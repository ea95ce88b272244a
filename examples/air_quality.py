"""A day of a city's plume: wind carries its exhaust, sunlight makes ozone, and the air mixes upward.

    python examples/air_quality.py --device cuda

Transport and chemistry take turns, a quarter of an hour at a time. Transport is one large system, whose
every step ends with an implicit solve for the mixing down each column. The chemistry is stiff, since some
radicals live for microseconds, so it is an ensemble in which each cell takes its own implicit steps. The
numbers are plausible, not measured. The picture needs matplotlib.
"""

import argparse
from datetime import UTC, datetime

import numpy as np
from matplotlib.figure import Figure

import samebits as sb

START = datetime(2024, 6, 21, 4, tzinfo=UTC).timestamp()
WIDTH, DEPTH = 200_000.0, 1500.0  # m
SPLIT = 900.0  # s
BACKGROUND = {"NO": 0.0, "NO2": 0.5, "O3": 30.0, "VOC": 5.0, "HCHO": 0.5, "HNO3": 0.0}  # ppb
RADICALS = "O", "OH", "HO2", "RO2"  # they die before the wind can move them
EXHAUST = {"NO": 1.0, "VOC": 2.0}
SUN_HEIGHTS = np.array([0, 0.1, 0.3, 0.5, 0.7, 1])  # the cosine of the zenith angle
PHOTOLYSIS = np.array([0, 0.8, 3.8, 6.4, 8.1, 9.5]) / 1000  # of NO2, 1/s
TRAFFIC = np.array([2, 1, 1, 1, 2, 4, 8, 14, 15, 11, 9, 9, 9, 9, 10, 11, 14, 15, 12, 8, 6, 5, 4, 3]) / 8


def sun_height(t, latitude):
    tilt = np.radians(23.44) * np.sin(2 * np.pi * (sb.calendar.day_of_year(t) - 81) / 365)
    hour_angle = 2 * np.pi * sb.calendar.julian_day(t)
    return np.sin(latitude) * np.sin(tilt) + np.cos(latitude) * np.cos(tilt) * np.cos(hour_angle)


def advection(excess, wind, axis):
    """Upwind differences. The air that blows in has no excess."""
    behind, ahead = excess - sb.shift(excess, 1, axis), sb.shift(excess, -1, axis) - excess
    return -wind * np.where(wind > 0, behind, ahead)


@sb.jit
def sunlight(t):
    return sb.interp(sun_height(t, 0.9), SUN_HEIGHTS, PHOTOLYSIS)


def chemistry(t, y, params, forcing):
    """Of one cell, in ppb and seconds."""
    light = forcing["light"]
    reactions = [
        (light, ["NO2"], ["NO", "O"]),
        (7.5e4, ["O"], ["O3"]),
        (0.0755 * np.exp(-1500 / forcing["temperature"]), ["NO", "O3"], ["NO2"]),
        (4e-4 * light, ["O3"], ["OH", "OH"]),
        (0.15, ["VOC", "OH"], ["RO2"]),
        (0.2, ["RO2", "NO"], ["NO2", "HO2", "HCHO"]),
        (0.2, ["HO2", "NO"], ["NO2", "OH"]),
        (4e-3 * light, ["HCHO"], ["HO2", "HO2"]),
        (0.21, ["HCHO", "OH"], ["HO2"]),
        (0.27, ["NO2", "OH"], ["HNO3"]),
        (0.07, ["HO2", "HO2"], []),
        (0.13, ["RO2", "HO2"], []),
    ]
    change = dict.fromkeys(y, 0.0)
    for rate, reactants, products in reactions:
        for name in reactants:
            rate = rate * y[name]
        for name in reactants:
            change[name] -= rate
        for name in products:
            change[name] += rate
    return change


def transport(t, y, params, forcing):
    is_weekend = (t // 86_400 + 3) % 7 >= 5
    exhaust = params["roads"] * sb.take(TRAFFIC, sb.calendar.hour(t)) * np.where(is_weekend, 0.6, 1.0)
    cell, change = WIDTH / exhaust.shape[0], {}
    for name, background in BACKGROUND.items():
        change[name] = advection(y[name] - background, forcing["east"] / cell, axis=2)
        change[name] += advection(y[name] - background, forcing["north"] / cell, axis=1)
    for name, share in EXHAUST.items():
        change[name][0] += share * exhaust
    return change


def solve_columns(coupling, right):
    """Thomas's algorithm along axis 0, where `coupling[k]` joins level k to level k + 1."""

    def eliminate(previous, row):
        (ratio, value), (below, above, given) = previous, row
        pivot = 1 + above + below * (1 - ratio)
        reduced = above / pivot, (given + below * value) / pivot
        return reduced, reduced

    def substitute(higher, row):
        ratio, value = row
        solved = value + ratio * higher
        return solved, solved

    zero = np.zeros_like(right[0])
    _, rows = sb.sweep(eliminate, (zero, zero), (sb.shift(coupling, 1, 0), coupling, right))
    return sb.sweep(substitute, zero, rows, reverse=True)[1]


def mix(t, y, params, forcing, dt):
    coupling = np.zeros_like(y["O3"])
    coupling[:-1] = dt * forcing["mixing"] / (DEPTH / len(coupling)) ** 2
    return {name: solve_columns(coupling, field) for name, field in y.items()}


def weather(hour, levels):
    """Profiles: the wind veers as the day goes on, and the mixed layer is deepest in the afternoon."""
    height = (np.arange(levels)[:, None, None] + 0.5) / levels
    warmth = max(0.0, 1 - ((hour - 14) / 8) ** 2)
    return {
        "east": 2 + 2 * height,
        "north": (1 + height) * (hour - 8) / 8,
        "temperature": 288 + 10 * warmth - 9 * height,
        "mixing": np.where(height[1:] < 0.15 + 0.7 * warmth, 5 + 95 * warmth, 0.5),
    }


def roads(size):
    x, y = np.meshgrid(*[(np.arange(size) + 0.5) / size] * 2)
    towns = [(0.2, 0.25, 0.07, 0.03), (0.45, 0.2, 0.04, 0.015), (0.15, 0.6, 0.04, 0.02)]
    return sum(rate * np.maximum(0, 1 - ((x - a) ** 2 + (y - b) ** 2) / r**2) for a, b, r, rate in towns)


def carried(state):
    return {name: state[name] for name in BACKGROUND}


def cells(state):
    return {name: field.ravel() for name, field in state.items()}


def simulate(size, levels, hours):
    """The state after each hour."""
    shape = levels, size, size
    state = {name: np.full(shape, BACKGROUND.get(name, 0.0)) for name in (*BACKGROUND, *RADICALS)}
    wind = sb.ode.Model(transport, carried(state), {"roads": roads(size)}, weather(4, levels))
    unknown = {"light": 0.0, "temperature": np.ones(np.prod(shape))}
    boxes = sb.ode.Model(chemistry, cells(state), forcing=unknown, batch=True)
    for hour in range(hours):
        wind.set_forcing(**(now := weather(4 + hour, levels)))
        boxes.set_forcing(temperature=np.broadcast_to(now["temperature"], shape).ravel())
        for t in START + 3600 * hour + np.arange(0, 3600, SPLIT):
            span = t, t + SPLIT
            moved = sb.ode.solve(wind, span, atol=1e-3, t_eval=span[1:], y0=carried(state), after_step=mix)
            state = state | {name: field[-1] for name, field in moved.y.items()}
            boxes.set_forcing(light=sunlight(t + SPLIT / 2))
            reacted = sb.ode.solve(boxes, (0, SPLIT), "rodas4", rtol=1e-3, atol=1e-5, y0=cells(state))
            state = {name: field[-1].reshape(shape) for name, field in reacted.y.items()}
        yield state


def draw(states, path):
    figure = Figure(figsize=(8, 4.9), dpi=100, layout="constrained")
    for row, name, colours in zip(figure.subplots(2, 3), ("NO2", "O3"), ("inferno", "viridis"), strict=True):
        shown = {hour: states[hour - 5][name][0] for hour in (8, 13, 18)}
        limits = {"vmin": np.min(list(shown.values())), "vmax": np.max(list(shown.values()))}
        for axes, (hour, field) in zip(row, shown.items(), strict=True):
            axes.set(title=f"{name} at {hour}:00", xticks=[], yticks=[])
            image = axes.imshow(field, cmap=colours, origin="lower", interpolation="bilinear", **limits)
        figure.colorbar(image, ax=row, label="ppb at the ground", shrink=0.9)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", help="reference, cpu or cuda")
    parser.add_argument("--output", default="air_quality.png")
    options = parser.parse_args()
    with sb.device(options.device) as device:
        states = list(simulate(64, 8, 14))
    draw(states, options.output)
    print(f"The most ozone is {max(state['O3'].max() for state in states):.1f} ppb, on {device}")
    print(f"Digest: {sb.fingerprint(states)}\nPicture: {options.output}")


if __name__ == "__main__":
    main()
