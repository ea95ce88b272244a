"""A cloth, the material point method and smoothed particles, beside Warp on the CPU and CUDA C on a GPU."""

from functools import partial

import numpy as np

import samebits as sb
from benchmarks import simulation as ours
from benchmarks.harness import OURS, Contender, workload
from benchmarks.workloads.kernels_cuda import cuda_c, torch_peer

BLOCK = 128


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def lattice(side, axes=3):
    """Points one apart in C order, each a little out of place."""
    places = np.indices((side,) * axes, np.float32).reshape(axes, -1).T
    return np.pad(places, ((0, 0), (0, 3 - axes))).copy() + 0.2 * np.tanh(noise(side**axes, 3))


def warp_kernels():
    import warp as wp

    from benchmarks import simulation_warp

    wp.config.log_level = wp.LOG_WARNING
    wp.set_device("cpu")
    return wp, simulation_warp


def edges(side, steps):
    """The ends and the lengths of the edges that join each point of a square to those some steps away."""
    number = np.arange(side * side, dtype=np.int32)
    row, column = divmod(number[:, None], side)
    down, right = np.array(steps).T
    exists = (row + down < side) & (column + right >= 0) & (column + right < side)
    ends = np.stack(np.broadcast_arrays(number[:, None], number[:, None] + down * side + right), -1)
    return ends[exists].astype(np.int32), (exists * np.hypot(down, right))[exists]


def cloth(side):
    """Each particle has springs to the next along each axis and diagonal, and to the next but one."""
    ends, lengths = edges(side, [(0, 1), (1, 0), (1, 1), (1, -1), (0, 2), (2, 0)])
    x, v, rest = lattice(side, 2), noise(side * side, 3), lengths.astype(np.float32)
    force, new_x, new_v = (np.zeros_like(x) for _ in range(3))
    one_core = sb.device("cpu", workers=1)

    def step():
        ours.springs.launch(x, v, ends, rest, force, threads=len(ends), device=one_core)
        ours.integrate.launch(x, v, force, new_x, new_v, threads=len(x), device=one_core)

    yield Contender(OURS, step, lambda: new_v)

    def warp_peer():
        wp, theirs = warp_kernels()
        state = [wp.array(each, wp.vec3) for each in (x, v, force, new_x, new_v)]
        pulled = [*state[:2], wp.array(ends, wp.vec2i), wp.array(rest), state[2]]

        def step():
            wp.launch(theirs.springs, len(ends), pulled)
            wp.launch(theirs.integrate, len(x), state)

        return Contender("Warp", step, state[-1].numpy)

    yield warp_peer


def mesh(side):
    """A sheet of triangles."""
    ends, rest = edges(side, [(0, 1), (1, 0), (1, 1)])
    x = lattice(side, 2).astype(np.float64)
    force = np.zeros_like(x)

    def step():
        force.fill(0)
        ours.edge_forces.launch(x, ends, rest, force, threads=len(ends))

    yield Contender(OURS, step, lambda: force)

    def numba_peer():
        import numba

        @numba.njit
        def edge_forces(x, ends, rest, force):
            force[:] = 0
            for e in range(len(ends)):
                a, b = ends[e, 0], ends[e, 1]
                d = x[b, 0] - x[a, 0], x[b, 1] - x[a, 1], x[b, 2] - x[a, 2]
                pull = 1 - rest[e] / np.sqrt(d[0] * d[0] + d[1] * d[1] + d[2] * d[2])
                for k in range(3):
                    force[a, k] += d[k] * pull
                    force[b, k] -= d[k] * pull

        own = np.zeros_like(x)
        return Contender("Numba, serial", lambda: edge_forces(x, ends, rest, own), lambda: own)

    yield numba_peer


PARTICLES_TO_GRID = """void particles_to_grid(
    const float3 *x, const float3 *v, const float3 *affine, float3 *momentum, float *mass, int cells) {
    int p = blockIdx.x * blockDim.x + threadIdx.x, base[3];
    float f[3] = {x[p].x, x[p].y, x[p].z}, w[3][3];
    for (int a = 0; a < 3; a++) {
        base[a] = (int)(f[a] - 0.5f);
        float c = f[a] -= base[a];
        w[0][a] = 0.5f * (1.5f - c) * (1.5f - c);
        w[1][a] = 0.75f - (c - 1) * (c - 1);
        w[2][a] = 0.5f * (c - 0.5f) * (c - 0.5f);
    }
    float3 u = v[p], r = affine[3 * p], s = affine[3 * p + 1], t = affine[3 * p + 2];
    for (int i = 0; i < 3; i++) for (int j = 0; j < 3; j++) for (int k = 0; k < 3; k++) {
        float weight = w[i][0] * w[j][1] * w[k][2], a = i - f[0], b = j - f[1], c = k - f[2];
        int node = ((base[0] + i) * cells + base[1] + j) * cells + base[2] + k;
        atomicAdd(&momentum[node].x, weight * (u.x + r.x * a + r.y * b + r.z * c));
        atomicAdd(&momentum[node].y, weight * (u.y + s.x * a + s.y * b + s.z * c));
        atomicAdd(&momentum[node].z, weight * (u.z + t.x * a + t.y * b + t.z * c));
        atomicAdd(&mass[node], weight);
    }
}"""


def material_points(device, side):
    """Eight particles to a cell, in the middle of a grid that is twice as wide as they are."""
    particles = lattice(side) / 2 + side / 4, noise(side**3, 3), noise(side**3, 3, 3)
    count, shape = side**3, (side,) * 3
    given = [sb.asarray(each, device=device) for each in particles]
    momentum, mass = sb.zeros((*shape, 3), sb.f32, device=device), sb.zeros(shape, sb.f32, device=device)

    def step():
        momentum.fill(0)
        mass.fill(0)
        ours.particles_to_grid.launch(*given, momentum, mass, threads=count)

    yield Contender(OURS, step, lambda: momentum)

    def warp_peer():
        wp, theirs = warp_kernels()
        given = list(map(wp.array, particles, (wp.vec3, wp.vec3, wp.mat33)))
        momentum, mass = wp.zeros(shape, wp.vec3), wp.zeros(shape, float)

        def step():
            momentum.zero_()
            mass.zero_()
            wp.launch(theirs.particles_to_grid, count, [*given, momentum, mass])

        return Contender("Warp", step, momentum.numpy)

    def cuda_peer():
        import cupy

        momentum, mass = cupy.zeros((*shape, 3), np.float32), cupy.zeros(shape, np.float32)
        arguments = *map(cupy.asarray, particles), momentum, mass, np.int32(side)
        scatter = cuda_c(PARTICLES_TO_GRID, "particles_to_grid", (count // BLOCK,), (BLOCK,), *arguments)
        return torch_peer("CUDA C", lambda: (momentum.fill(0), mass.fill(0), scatter()), lambda: momentum)

    yield warp_peer if device == "cpu" else cuda_peer


# A dense grid for a box that is known, filled through atomic counters, with the particles in cell order.
SMOOTHED = """
#define KERNEL extern "C" __global__ void
#define THREAD int i = blockIdx.x * blockDim.x + threadIdx.x
#define PLACE(c) (int)(c / h + 2)
#define CELL(p) (PLACE(p.x) * cells + PLACE(p.y)) * cells + PLACE(p.z)
#define NEIGHBORS(p) \\
    for (int a = -1; a < 2; a++) for (int b = -1; b < 2; b++) \\
        for (int c = CELL(p) + (a * cells + b) * cells, j = ends[c - 2], end = ends[c + 1]; j < end; j++)

KERNEL count(const float3 *x, float h, int cells, int *counts, int *rank) {
    THREAD;
    rank[i] = atomicAdd(&counts[CELL(x[i])], 1);
}
KERNEL place(const float3 *x, const float3 *v, float h, int cells, const int *ends, const int *rank,
             int *order, float4 *xs, float4 *vs) {
    THREAD;
    int k = ends[CELL(x[i]) - 1] + rank[i];
    order[k] = i;
    xs[k] = make_float4(x[i].x, x[i].y, x[i].z, 0);
    vs[k] = make_float4(v[i].x, v[i].y, v[i].z, 0);
}
KERNEL densities(const float4 *xs, float h, int cells, const int *ends, float4 *vs) {
    THREAD;
    float4 p = xs[i];
    float total = 0, scale = 1 / (h * h);
    NEIGHBORS(p) {
        float4 q = xs[j];
        float x = q.x - p.x, y = q.y - p.y, z = q.z - p.z, near = 1 - (x * x + y * y + z * z) * scale;
        if (near > 0) total += near * near * near;
    }
    vs[i].w = total;
}
KERNEL accelerations(const float4 *xs, const float4 *vs, float h, int cells, const int *ends,
                     const int *order, float3 *acceleration) {
    THREAD;
    float4 p = xs[i], u = vs[i];
    float3 total = make_float3(0, 0, 0);
    NEIGHBORS(p) {
        float4 q = xs[j];
        float x = q.x - p.x, y = q.y - p.y, z = q.z - p.z, square = x * x + y * y + z * z;
        if (square <= h * h && j != i) {
            float4 w = vs[j];
            float r = sqrtf(square), near = (1 - r / h) / w.w, push = near * (1 - r / h) * (u.w + w.w) / r;
            total.x += near * (w.x - u.x) - push * x;
            total.y += near * (w.y - u.y) - push * y;
            total.z += near * (w.z - u.z) - push * z;
        }
    }
    acceleration[order[i]] = total;
}"""


def smoothed_particles(device, side):
    """Each particle has about 33 neighbours."""
    particles, count, h = (lattice(side), noise(side**3, 3)), side**3, np.float32(2)
    cells = int(side / h) + 4
    x, v = (sb.asarray(each, device=device) for each in particles)
    density, acceleration = sb.zeros(count, sb.f32, device=device), sb.zeros_like(x)

    def step():
        grid = sb.ops.neighbor_grid(x, h)
        ours.densities.launch(grid, x, h, density, threads=count)
        ours.accelerations.launch(grid, x, v, density, h, acceleration, threads=count)

    yield Contender(OURS, step, lambda: acceleration)

    def warp_peer():
        wp, theirs = warp_kernels()
        x, v = (wp.array(each, wp.vec3) for each in particles)
        grid, density, acceleration = wp.HashGrid(cells, cells, cells), wp.zeros(count), wp.zeros_like(x)

        def step():
            grid.build(x, h)
            wp.launch(theirs.densities, count, [grid.id, x, h, density])
            wp.launch(theirs.accelerations, count, [grid.id, x, v, density, h, acceleration])

        return Contender("Warp", step, acceleration.numpy)

    def cuda_peer():
        import cupy

        module, box = cupy.RawModule(code=SMOOTHED), (h, np.int32(cells))
        x, v = map(cupy.asarray, particles)
        counts, ends, rank, order = (
            cupy.zeros(size, np.int32) for size in (cells**3, cells**3, count, count)
        )
        xs, vs, acceleration = (cupy.zeros((count, width), np.float32) for width in (4, 4, 3))

        def kernel(name, *arguments):
            return partial(module.get_function(name), (count // BLOCK,), (BLOCK,), arguments)

        steps = [
            partial(counts.fill, 0),
            kernel("count", x, *box, counts, rank),
            partial(cupy.cumsum, counts, dtype=np.int32, out=ends),
            kernel("place", x, v, *box, ends, rank, order, xs, vs),
            kernel("densities", xs, *box, ends, vs),
            kernel("accelerations", xs, vs, *box, ends, order, acceleration),
        ]
        return torch_peer("CUDA C", lambda: [step() for step in steps], lambda: acceleration)

    yield warp_peer if device == "cpu" else cuda_peer


workload("simulation-cloth", "cpu", "Cloth, 256², with float atomics, one core", 0.6)(partial(cloth, 256))
workload("simulation-mesh", "cpu", "Exact f64 forces on a mesh of 1.2 million edges", 0.8)(partial(mesh, 633))
for device, side, goal in ("cpu", 64, 1.5), ("cuda", 128, 0.6):
    workload("simulation-mpm", device, f"MPM, {side}³ particles to a grid of {side}³", goal)(
        partial(material_points, device, side)
    )
    workload("simulation-sph", device, f"SPH, {side}³ particles, with the grid's build", goal)(
        partial(smoothed_particles, device, side)
    )
