"""Our side of the kernel workloads: what a user would write, bounds checked, the same on every device."""

import samebits as sb


@sb.kernel
def saxpy(a, x, y):
    i = sb.global_id()
    y[i] = a * x[i] + y[i]


@sb.kernel
def stencil(u, out):
    i, j = sb.global_id()
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        out[i, j] = 0.2 * (u[i, j] + u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@sb.kernel
def mandelbrot(counts, scale, limit):
    """In the type of `scale`."""
    i, j = sb.global_id()
    real = scale.dtype(j) * scale - 2.0
    imaginary = scale.dtype(i) * scale - 1.5
    x = y = scale.dtype(0)
    steps = 0
    while steps < limit and x * x + y * y <= 4.0:
        x, y = x * x - y * y + real, 2.0 * x * y + imaginary
        steps += 1
    counts[i, j] = steps


@sb.kernel
def tree_sum(x, sums):
    tile = sb.shared(sb.group_size(), sb.f32)
    t = sb.local_id()
    tile[t] = x[sb.global_id()]
    sb.barrier()
    step = sb.group_size() // 2
    while step > 0:
        if t < step:
            tile[t] += tile[t + step]
        sb.barrier()
        step //= 2
    if t == 0:
        sums[sb.group_id()] = tile[0]
