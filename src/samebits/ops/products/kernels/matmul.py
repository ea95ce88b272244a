"""What all matrix products share, and the one that needs no tiles.

Operands have the result's batch axes. Each output is one chain of `fma` over ascending k, so kernels
differ only in which chains run side by side. A chain is never split, and never padded.
"""

import samebits as sb

# A chain from zero replaces an output or is added to it; or a chain from the output takes products away.
WRITE, ADD, SUBTRACT = range(3)
CONSUME = 3  # as WRITE, where `out` is a writer
UPPER = 4  # as WRITE, but outputs below the diagonal may be left out
RESUME = 5  # a chain from the output goes on
FROM_OUTPUT = SUBTRACT, RESUME

INTEGERS = sb.i32, sb.i64  # the totals that are not floats


@sb.func
def batch_index(number, out):
    """The index of the `number`-th matrix of `out`."""
    index = ()
    for extent in reversed(out.shape[1:-2]):
        index = (number % extent, *index)
        number = number // extent
    return (number, *index) if len(out.shape) > 2 else ()


@sb.func
def chained(total, left, right):
    """The next link of a chain, in the type of `total`."""
    if total.dtype in INTEGERS:
        return total + total.dtype(left) * total.dtype(right)
    return sb.fma(total.dtype(left), total.dtype(right), total)


@sb.func
def signed(factor, mode):
    """For one of the two factors of each link."""
    return -factor if mode == SUBTRACT else factor


@sb.func
def first_total(out, batch, i, j, mode):
    """A chain past the edge is never delivered."""
    if mode in FROM_OUTPUT:
        if i < out.shape[-2] and j < out.shape[-1]:
            return out[*batch, i, j]
    return out.dtype(0)


@sb.func
def deliver(out, index, total, mode):
    deliver_all(out, (index,), (total,), mode)


@sb.func
def deliver_all(out, indices, totals, mode):
    """All loads come before all stores, so that none waits for another, and neighbours can merge."""
    if mode == CONSUME:
        out.consume(indices, totals)
    else:
        values = totals
        if mode == ADD:
            values = tuple(out[index] + total for index, total in zip(indices, totals, strict=True))
        for index, value in zip(indices, values, strict=True):
            out[index] = value


@sb.kernel(bounds="unchecked")
def multiply_plainly(a, b, out, mode: sb.Const):
    """A thread for each output."""
    matrix, i, j = sb.global_id()
    batch = batch_index(matrix, out)
    total = first_total(out, batch, i, j, mode)
    for k in range(a.shape[-1]):
        total = chained(total, a[*batch, i, k], signed(b[*batch, k, j], mode))
    deliver(out, (*batch, i, j), total, mode)


@sb.kernel(bounds="unchecked")
def mirror(out):
    """Copy what lies above the diagonal to below it."""
    matrix, i, j = sb.global_id()
    batch = batch_index(matrix, out)
    if j < i:
        out[*batch, i, j] = out[*batch, j, i]


@sb.kernel(bounds="unchecked")
def double_rows(b, doubled):
    """Each row of a complex matrix, and then that row times i."""
    matrix, k, j = sb.global_id()
    batch = batch_index(matrix, b)
    z = doubled.dtype(b[*batch, k, j])
    doubled[*batch, 2 * k, j] = z
    doubled[*batch, 2 * k + 1, j] = z.dtype(-z.imag, z.real)
