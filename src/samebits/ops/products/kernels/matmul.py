"""What all matrix products share, and the one that needs no tiles.

Operands have the result's batch axes. Each output is one chain of `fma` over ascending k, so kernels
differ only in which chains run side by side. A chain is never split, and never padded.
"""

import samebits as sb


@sb.func
def batch_index(number, out):
    """The index of the `number`-th matrix of `out`."""
    index = ()
    for extent in reversed(out.shape[1:-2]):
        index = (number % extent, *index)
        number = number // extent
    return (number, *index) if out.ndim > 2 else ()


@sb.func
def chained(total, left, right):
    """The next link of a chain, in the type of `total`."""
    if total.dtype == sb.i32:
        return total + sb.i32(left) * sb.i32(right)
    return sb.fma(total.dtype(left), total.dtype(right), total)


@sb.func
def deliver(out, index, total, accumulate):
    out[index] = out[index] + total if accumulate else total


@sb.kernel(bounds="unchecked")
def multiply_plainly(a, b, out, accumulate):
    """A thread for each output."""
    matrix, i, j = sb.global_id()
    batch = batch_index(matrix, out)
    total = out.dtype(0)
    for k in range(a.shape[-1]):
        total = chained(total, a[*batch, i, k], b[*batch, k, j])
    deliver(out, (*batch, i, j), total, accumulate)
