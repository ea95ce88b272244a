"""Programs that reduce along rows, and stencils written with masks and indices."""

import numpy as np

import samebits as sb


def softmax(x, xp=np):
    weights = xp.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def layer_norm(x, gain, bias, xp=np):
    return (x - x.mean(-1, keepdims=True)) / xp.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias


def attention(queries, keys, values, xp=np):
    return softmax(queries @ keys.mT / queries.shape[-1] ** 0.5, xp) @ values


def causal_attention(queries, keys, values, xp=np):
    scores = queries @ keys.mT / queries.shape[-1] ** 0.5
    return softmax(xp.where(xp.tril(xp.ones(scores.shape[-2:], bool)), scores, -xp.inf), xp) @ values


def gravity(positions, masses, xp=np):
    apart = positions[None] - positions[:, None]
    squared = (apart * apart).sum(-1) + 0.01
    return (apart * (masses / (squared * xp.sqrt(squared)))[..., None]).sum(1)


def nearest_centres(points, centres, xp=np):
    return ((points[:, None] - centres) ** 2).sum(-1).argmin(1)


def row_argmax(x, xp=np):
    return x.argmax(-1)


def box_by_slices(u):
    rows, columns = u.shape
    return sum(u[i : rows - 2 + i, j : columns - 2 + j] for i in range(3) for j in range(3))


DOWN, ACROSS = np.repeat([-1, 0, 1], 3), np.tile([-1, 0, 1], 3)


def box_by_offsets(u):
    i, j = np.arange(1, u.shape[0] - 1), np.arange(1, u.shape[1] - 1)
    return sb.take(u, (i[:, None, None] + DOWN, j[:, None] + ACROSS)).sum(-1)


def relax_under_masks(u, f):
    i, j = np.ogrid[1 : u.shape[0] - 1, 1 : u.shape[1] - 1]
    for colour in range(2):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        is_due = (i + j) % 2 == colour
        u[1:-1, 1:-1][is_due] = (0.25 * (around - f[1:-1, 1:-1]))[is_due]


@sb.kernel
def relax_one_colour(u, f, colour):
    i, j = sb.global_id()
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1 and (i + j) % 2 == colour:
        u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - f[i, j])
