"""Solve Poisson's equation by conjugate gradients, with the whole iteration in one kernel.

    python examples/conjugate_gradients.py --device cuda

Each thread owns one unknown, and keeps its share of the vectors in plain variables. The dot products have the
same bits everywhere, so every device takes the same number of steps to the same answer.
"""

import argparse

import samebits as sb


@sb.kernel(bounds="zero")  # the solution is zero outside the grid
def solve(source, solution, directions, tolerance, limit, steps_taken):
    i, j = sb.global_id()
    x = 0.0
    residual = direction = source[i, j]
    norm = sb.grid_reduce(residual * residual)
    goal = norm * tolerance**2
    steps = 0
    while norm > goal and steps < limit:
        directions[i, j] = direction
        sb.grid_sync()  # the neighbours' directions are now in memory
        around = directions[i - 1, j] + directions[i + 1, j] + directions[i, j - 1] + directions[i, j + 1]
        product = 4 * direction - around
        stride = norm / sb.grid_reduce(direction * product)
        x += stride * direction
        residual -= stride * product
        previous, norm = norm, sb.grid_reduce(residual * residual)
        direction = residual + (norm / previous) * direction
        steps += 1
    solution[i, j] = x
    steps_taken[0] = steps


def poisson(source, tolerance=1e-10, limit=10_000):
    source = sb.asarray(source)
    solution, directions, steps = sb.zeros_like(source), sb.zeros_like(source), sb.zeros(1, sb.i64)
    solve.launch(source, solution, directions, tolerance, limit, steps, threads=source.shape)
    return solution, steps[0].item()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", help="reference, cpu or cuda")
    parser.add_argument("--size", type=int, default=256)
    options = parser.parse_args()
    with sb.device(options.device) as device:
        n = options.size
        charges = sb.zeros((n, n), sb.f64)
        charges[n // 3, n // 3], charges[2 * n // 3, n // 2] = 1, -1
        solution, steps = poisson(charges)
    print(f"{n} x {n} unknowns, {steps} steps, on {device}\nDigest: {sb.fingerprint(solution)}")


if __name__ == "__main__":
    main()
