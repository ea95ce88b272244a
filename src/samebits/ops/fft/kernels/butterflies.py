"""A pass: several stages of a transform, on values in registers. A complex number is a pair of parts.

Passes are in Stockham's order. Before a pass, position `q * done + k` holds element k of the q-th transform
of length `done`. How stages are grouped into passes changes no operation, and so no bit.
"""

from typing import NamedTuple

import samebits as sb

LARGEST_UNROLLED = 13  # a larger prime has a pass to itself, which loops
PAIRS_PER_ITEM = 4  # of results, in such a pass


class Pass(NamedTuple):
    primes: tuple[int, ...]
    radix: int  # their product
    done: int
    stride: int  # between the operands of a butterfly
    items: int  # pieces of work for each line
    is_first: bool  # whether no stage comes before it, even in another launch
    filters: bool  # whether it starts the second transform of a convolution
    circles: tuple[tuple[tuple[float, float], ...], ...]  # the roots of each unrolled prime's order
    circle: int  # where the table has those of a prime that is not unrolled
    gap: int  # unused places after each transform that it writes to shared memory


@sb.func
def product(w, z):
    return sb.fma(w[0], z[0], -(w[1] * z[1])), sb.fma(w[0], z[1], w[1] * z[0])


@sb.func
def sum_and_difference(a, b):
    return (a[0] + b[0], a[1] + b[1]), (a[0] - b[0], a[1] - b[1])


@sb.func
def _turned(z):
    """Times -i."""
    return z[1], -z[0]


@sb.func
def _advanced(chains, root, pair):
    """One more term of an odd butterfly's chains, which weigh sums by cosines and differences by sines."""
    (even, odd), (total, difference) = chains, pair
    return (
        (sb.fma(root[0], total[0], even[0]), sb.fma(root[0], total[1], even[1])),
        (sb.fma(root[1], difference[0], odd[0]), sb.fma(root[1], difference[1], odd[1])),
    )


@sb.func
def _started(first):
    zero = first[0].dtype(-0.0)
    return first, (zero, zero)


@sb.func
def _ended(chains):
    """Results t and p - t."""
    even, odd = chains
    return (even[0] - odd[1], even[1] + odd[0]), (even[0] + odd[1], even[1] - odd[0])


@sb.func
def _odd_butterfly(values, circle):
    prime, total, low, high = len(values), values[0], (), ()
    pairs = tuple(sum_and_difference(values[r], values[prime - r]) for r in range(1, prime // 2 + 1))
    for t, own in enumerate(pairs, 1):
        total = total[0] + own[0][0], total[1] + own[0][1]
        chains = _started(values[0])
        for r, pair in enumerate(pairs, 1):
            chains = _advanced(chains, circle[r * t % prime], pair)
        one, other = _ended(chains)
        low, high = (*low, one), (other, *high)
    return (total, *low, *high)


@sb.func
def _factors(twiddles, first, done, count):
    """For `count` butterflies of radix 2. Those of the second half are a quarter of a turn further on."""
    if count % 2:
        return tuple(twiddles.get(first, done * u) for u in range(count))
    half = tuple(twiddles.get(first, done * u) for u in range(count // 2))
    return half + tuple(_turned(w) for w in half)


@sb.func
def _stage(values, prime, circle, joined, twiddles, k, step):
    """`joined` is the product of the earlier primes of the pass."""
    count, done = len(values) // prime, step.done
    is_plain = step.is_first and joined == 1
    if prime == 2:
        if is_plain:
            others = values[count:]
        elif step.is_first and joined == 2:
            others = tuple(_turned(z) if j % 2 else z for j, z in enumerate(values[count:]))
        else:
            factors = _factors(twiddles, k + done * joined, done, joined)
            others = tuple(product(factors[j % joined], z) for j, z in enumerate(values[count:]))
        results = tuple(sum_and_difference(values[j], others[j]) for j in range(count))
    else:
        if not is_plain:
            values = values[:count] + tuple(
                product(twiddles.get(k, done * (j // count * joined + j % joined)), values[j])
                for j in range(count, len(values))
            )
        results = tuple(_odd_butterfly(values[j::count], circle) for j in range(count))
    ordered = ()
    for q in sb.unroll(range(0, count, joined)):
        for t in sb.unroll(range(prime)):
            ordered += tuple(each[t] for each in results[q : q + joined])
    return ordered


@sb.func
def _operand(source, twiddles, step, j, r):
    z = source.get(j + r * step.stride, 0)
    return z if step.is_first else product(twiddles.get(j % step.done + r * step.done, 0), z)


@sb.func
def _pairs_of(step, item):
    """The results t that an item makes, each with p - t. The last item may repeat one."""
    first = item // step.stride * PAIRS_PER_ITEM + 1
    return tuple(min(first + n, step.radix // 2) for n in range(PAIRS_PER_ITEM))


@sb.func
def _part_of_butterfly(source, twiddles, table, step, item):
    prime, j, ts = step.radix, item % step.stride, _pairs_of(step, item)
    total = source.get(j, 0)
    chains, turns = (_started(total),) * len(ts), ts
    for r in range(1, prime // 2 + 1):
        pair = sum_and_difference(
            _operand(source, twiddles, step, j, r), _operand(source, twiddles, step, j, prime - r)
        )
        total = total[0] + pair[0][0], total[1] + pair[0][1]
        chains = tuple(
            _advanced(c, table.get(n, step.circle), pair) for c, n in zip(chains, turns, strict=True)
        )
        turns = tuple(n + t - (prime if n + t >= prime else 0) for n, t in zip(turns, ts, strict=True))
    return total, tuple(_ended(each) for each in chains)


@sb.func
def compute(source, twiddles, table, step, item):
    if step.primes[0] > LARGEST_UNROLLED:
        return _part_of_butterfly(source, twiddles, table, step, item)
    values = tuple(source.get(item, r * step.stride) for r in range(step.radix))
    joined, k = 1, item % step.done
    for prime, circle in zip(step.primes, step.circles, strict=True):
        values = _stage(values, prime, circle, joined, twiddles, k, step)
        joined *= prime
    return values


@sb.func
def deliver(target, step, item, results):
    """Store what `compute` gave."""
    is_looped, done = step.primes[0] > LARGEST_UNROLLED, step.done
    j = item % step.stride if is_looped else item
    first = j // done * (done * step.radix) + j % done
    if is_looped:
        if item < step.stride:
            target.put(first, 0, results[0])
        for t, pair in zip(_pairs_of(step, item), results[1], strict=True):
            target.put(first + done * t, 0, pair[0])
            target.put(first + done * (step.radix - t), 0, pair[1])
    else:
        for t, z in enumerate(results):
            target.put(first, done * t, z)
