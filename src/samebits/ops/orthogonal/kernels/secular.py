"""Divide and conquer, for a real tridiagonal matrix or, with `singular`, a bidiagonal one.

A level has `2**level` nodes, each with a range of slots. A slot holds a value, and the first and last element
of its vector. Joining two nodes is the eigenproblem of `D + z z^T`, whose values are the roots of the secular
equation

    1 + sum(z[q]**2 / (pole[q] - x)) = 0.

The poles are the children's eigenvalues, or the squares of their singular values. As in Gu and Eisenstat's
method, `z` is then computed again from the roots, which makes the vectors orthogonal however close the roots
are.

A bidiagonal node has one column more than it has rows, so its last slot is a null vector, whose value is 0.
On the left, that slot stands for the row that joins the node to the next. The whole matrix is given a zero
column.
"""

import math
from typing import Any, NamedTuple

import samebits as sb
from samebits.ops.orthogonal.kernels.scalars import EPSILON, scaling

_NONE = -1
_MOST_STEPS = 100
_LAST_STEP = 2.0**-19  # convergence is cubic, so a step of this relative size leaves only rounding errors
# The null vector's element of z must not vanish. The root that this least one causes is taken as zero.
_LEAST_Z, _LEAST_ROOT = 2.0**-200, 2.0**-150
_LEAST_POLE = 2.0**-8  # of the tolerance: apart from the null vector's, yet too small to pass for a rank


class Slots(NamedTuple):
    """By slot, with each node's values in the order of the result."""

    value: Any
    first: Any
    last: Any


class Inputs(NamedTuple):
    """By the children's slots. Those whose values are too close to tell apart share a pole."""

    z: Any
    edge: Any  # the element of the vector that is an outer row of the parent too, as a matrix of one column
    pole: Any
    weight: Any  # z, computed again; or zero
    cluster: Any  # which pole it has, or none if z is negligible
    previous: Any  # the slot that joined its cluster before it, or none


class Poles(NamedTuple):
    """Ascending, from the node's first slot on. The other fields have one element for each node."""

    value: Any
    square: Any  # the sum of those of z in the cluster
    stop: Any
    unit: Any  # by which the node was scaled


class Outputs(NamedTuple):
    """Not yet sorted: a root for each pole, and then the deflated values, which the children had too."""

    value: Any
    origin: Any  # a root is an offset from the nearer pole, so that its distance from each is accurate
    offset: Any  # if deflated, the factor of z for the cluster's earlier slots
    scale: Any  # which gives its vector length 1; if deflated, the element for its own slot
    left_scale: Any
    source: Any  # if deflated, its own slot
    place: Any  # its slot in the parent


@sb.func
def _of(fields, matrix, kind: sb.Const):
    return kind(*(each[matrix] for each in fields))


@sb.func
def _node(number, level, size):
    """Where a node starts, where its second child starts, and where it stops."""
    return number * size >> level, (2 * number + 1) * size >> (level + 1), (number + 1) * size >> level


@sb.func
def _gap(pole, origin, singular: sb.Const):
    return (pole - origin) * (pole + origin) if singular else pole - origin


@sb.kernel(bounds="unchecked")
def start_leaves(condensed, slots, singular: sb.Const):
    matrix, j = sb.global_id()
    slots.first[matrix, j] = slots.last[matrix, j] = 1
    if singular:
        slots.value[matrix, j] = 0
    else:
        above = abs(condensed.beside[matrix, j - 1]) if j > 0 else 0
        slots.value[matrix, j] = condensed.diagonal[matrix, j] - above - abs(condensed.beside[matrix, j])


@sb.func
def _ascending(start, stop, rank, singular: sb.Const):
    rank = min(rank, stop - start - 1)
    return stop - 1 - rank if singular else start + rank


@sb.kernel(bounds="unchecked")
def deflate(condensed, all_slots, all_inputs, all_poles, all_outputs, level, singular: sb.Const):
    """A thread for each node walks its children's values upwards, and sets aside those that need no root."""
    matrix, number = sb.global_id()
    slots, inputs = _of(all_slots, matrix, Slots), _of(all_inputs, matrix, Inputs)
    poles, outputs = _of(all_poles, matrix, Poles), _of(all_outputs, matrix, Outputs)
    low, middle, high = _node(number, level, len(slots.value))
    poles.stop[number] = low
    if high - low < 2:
        return
    beside = condensed.beside[matrix, middle - 1]
    diagonal = condensed.diagonal[matrix, middle - 1] if singular else 0
    largest = max(
        abs(beside), abs(diagonal), *(abs(slots.value[j]) for j in (low, middle - 1, middle, high - 1))
    )
    scale, poles.unit[number] = scaling(largest)
    tolerance = EPSILON * (largest * scale)
    if singular:
        strength, left, right = 1.0, diagonal * scale, beside * scale
    else:
        strength, left, right = abs(beside) * scale, 1.0, math.copysign(1.0, beside)

    from_left, stop, deflated = 0, low, high
    leader, squares, previous = sb.f64(0), sb.f64(0), sb.i64(_NONE)
    for turn in range(high - low):
        one = _ascending(low, middle, from_left, singular)
        other = _ascending(middle, high, turn - from_left, singular)
        is_null = singular and turn < 2
        is_left = turn - from_left == high - middle or (
            from_left < middle - low and slots.value[one] <= slots.value[other]
        )
        is_left = turn == 0 if is_null else is_left
        j = one if is_left else other
        from_left += is_left
        value, z = slots.value[j], left * slots.last[j] if is_left else right * slots.first[j]
        pole = max(value * scale, _LEAST_POLE * tolerance) if singular and not is_null else value * scale
        if is_null and is_left and abs(z) < _LEAST_Z:
            z = sb.f64(_LEAST_Z)
        is_kept = is_null or strength * abs(z) > tolerance
        follows_nulls = singular and not is_null and stop == low + 1
        is_leader = is_kept and (stop == low or follows_nulls or pole - leader > tolerance)
        if is_leader:
            poles.value[stop], leader, squares, previous = pole, pole, sb.f64(0), sb.i64(_NONE)
            stop += 1
        else:
            deflated -= 1
            before, after = math.sqrt(squares), math.sqrt(sb.fma(z, z, squares))
            outputs.value[deflated], outputs.source[deflated] = value, j
            outputs.scale[deflated] = before / after if is_kept else 1
            outputs.offset[deflated] = -(z / after) / before if is_kept else 0
        inputs.z[j], inputs.edge[j, 0] = z, slots.first[j] if is_left else slots.last[j]
        inputs.cluster[j], inputs.previous[j] = (stop - 1, previous) if is_kept else (_NONE, _NONE)
        if is_kept:
            squares, previous = sb.fma(z, z, squares), j
            poles.square[stop - 1] = strength * squares
    poles.stop[number] = stop


@sb.func
def _interpolate(poles, low, stop, origin, offset, gap, singular: sb.Const):
    """The secular function, the sum of its terms' sizes, and the weights of Gragg's model.

    The model is `c - near / x + far / (gap - x)`, with the same first two derivatives at `offset`.
    """
    value, size, near, far = sb.f64(1), sb.f64(1), sb.f64(0), sb.f64(0)
    for q in range(low, stop):
        pole = _gap(poles.value[q], origin, singular)
        reciprocal = 1 / (pole - offset)
        term, ratio = poles.square[q] * reciprocal, offset * reciprocal
        value, size = value + term, size + abs(term)
        near = sb.fma(term * (ratio * ratio), pole - gap, near)
        far = sb.fma(term * (pole * reciprocal), reciprocal, far)
    rest = gap - offset
    return value, size, near * offset / gap, far * rest * rest * (rest / gap)


@sb.func
def _root_of_model(value, near, far, offset, gap):
    """`far / gap` may be huge, so it is kept out of `constant`, which is `gap * c + far`."""
    constant = (value + near / offset) * gap - far * (offset / (gap - offset))
    middle, spread = constant + near, constant - near
    radical = math.sqrt(sb.fma(spread, spread, 4 * near * far))
    top, bottom = (2 * near, middle + radical) if middle > 0 else (middle - radical, 2 * (constant - far))
    return gap * (top / bottom)


@sb.kernel(bounds="unchecked")
def find_roots(condensed, all_poles, all_outputs, level, singular: sb.Const):
    """A thread for each root. It starts halfway to the next pole, which for the last is made up."""
    matrix, number, rank = sb.global_id()
    poles, outputs = _of(all_poles, matrix, Poles), _of(all_outputs, matrix, Outputs)
    low, stop = _node(number, level, len(poles.value))[0], poles.stop[number]
    i = low + rank
    if i >= stop:
        return
    reach = sb.f64(0)
    for q in range(low, stop):
        reach += poles.square[q]
    origin, following = poles.value[i], poles.value[min(i + 1, stop - 1)]
    gap = _gap(following, origin, singular) if i + 1 < stop else 2 * reach
    offset = gap / 2
    for step in range(_MOST_STEPS + 1):
        value, size, near, far = _interpolate(poles, low, stop, origin, offset, gap, singular)
        if step == 0 and value < 0 and i + 1 < stop:
            origin, gap, offset, near, far = following, -gap, -offset, far, near
        # The bound loosens, since a long sum may be too noisy to meet the first.
        if abs(value) <= (1 + step // 4) * (EPSILON / 4) * size:
            break
        before, offset = offset, _root_of_model(value, near, far, offset, gap)
        if abs(offset - before) <= _LAST_STEP * abs(before):
            break
        if step == _MOST_STEPS:
            condensed.unit[matrix] = math.nan
    root = math.sqrt(sb.fma(origin, origin, offset)) if singular else origin + offset
    outputs.value[i] = 0 if singular and root < _LEAST_ROOT else root * poles.unit[number]
    outputs.origin[i], outputs.offset[i] = origin, offset


@sb.kernel(bounds="unchecked")
def find_weights(all_inputs, all_poles, all_outputs, level, singular: sb.Const):
    """A thread for each input. Löwner's formula gives the z for which the computed roots are exact."""
    matrix, number, rank = sb.global_id()
    inputs, poles = _of(all_inputs, matrix, Inputs), _of(all_poles, matrix, Poles)
    outputs = _of(all_outputs, matrix, Outputs)
    low, _, high = _node(number, level, len(inputs.z))
    j = low + rank
    if j >= high or high - low < 2:
        return
    q, weight = inputs.cluster[j], sb.f64(0)
    if q != _NONE:
        pole, product = poles.value[q], sb.f64(1)
        for i in range(low, poles.stop[number]):
            distance = _gap(pole, outputs.origin[i], singular) - outputs.offset[i]
            between = _gap(pole, poles.value[i], singular)
            product *= distance / (-poles.square[q] if i == q else between)
        weight, inputs.pole[j] = inputs.z[j] * math.sqrt(product), pole
    inputs.weight[j] = weight


@sb.func
def _component(inputs, j, origin, offset, singular: sb.Const):
    """Of a root's vector, before scaling. The left one's is this times the pole."""
    return inputs.weight[j] / (_gap(inputs.pole[j], origin, singular) - offset)


@sb.func
def _times_root_vector(rows, totals, inputs, start, stop, root, singular: sb.Const, is_left: sb.Const):
    """Continue a chain for each row of a child's vectors. `rows[j - start]` has their elements for slot j."""
    for j in range(start, stop):
        if inputs.weight[j] != 0:
            component = _component(inputs, j, *root, singular)
            component = component * inputs.pole[j] if is_left else component
            totals = tuple(sb.fma(rows[j - start, r], component, total) for r, total in enumerate(totals))
    return totals


@sb.func
def _times_deflated_vector(rows, base, count: sb.Const, inputs, outputs, start, stop, i):
    """The same for a deflated value. `rows[j - base]` has the elements of `count` rows for slot j."""
    totals, j, component = (sb.f64(0),) * count, outputs.source[i], outputs.scale[i]
    while j != _NONE:
        if start <= j < stop:
            totals = tuple(sb.fma(rows[j - base, r], component, total) for r, total in enumerate(totals))
        j = inputs.previous[j]
        component = 0 if j == _NONE else inputs.z[j] * outputs.offset[i]
    return totals


@sb.kernel(bounds="unchecked")
def sort_outputs(condensed, all_slots, all_inputs, all_poles, all_outputs, values, level, singular: sb.Const):
    """A thread for each output scales its vector, and fills its slot in the parent."""
    matrix, number, rank = sb.global_id()
    slots, inputs = _of(all_slots, matrix, Slots), _of(all_inputs, matrix, Inputs)
    outputs = _of(all_outputs, matrix, Outputs)
    low, middle, high = _node(number, level, len(slots.value))
    i = low + rank
    if i >= high or high - low < 2:
        return
    value, place = outputs.value[i], low
    for j in range(low, high):
        other = outputs.value[j]
        place += (other > value if singular else other < value) | ((other == value) & (j < i))
    first, last = sb.f64(0), sb.f64(0)
    if i < all_poles.stop[matrix, number]:
        origin, offset = outputs.origin[i], outputs.offset[i]
        squares, left_squares = sb.f64(0), sb.f64(1)
        for j in range(low, high):
            if inputs.weight[j] != 0:
                component = _component(inputs, j, origin, offset, singular)
                left = component * inputs.pole[j]
                squares, left_squares = (
                    sb.fma(component, component, squares),
                    sb.fma(left, left, left_squares),
                )
                if j < middle:
                    first = sb.fma(inputs.edge[j, 0], component, first)
                else:
                    last = sb.fma(inputs.edge[j, 0], component, last)
        scale = 1 / math.sqrt(squares)
        outputs.scale[i], outputs.left_scale[i] = scale, 1 / math.sqrt(left_squares)
        first, last = first * scale, last * scale
    else:
        (first,) = _times_deflated_vector(inputs.edge, 0, 1, inputs, outputs, low, middle, i)
        (last,) = _times_deflated_vector(inputs.edge, 0, 1, inputs, outputs, middle, high, i)
    outputs.place[i] = place
    slots.value[place], slots.first[place], slots.last[place] = value, first, last
    if level == 0 and place < values.shape[1]:
        values[matrix, place] = value * condensed.unit[matrix]


@sb.kernel(bounds="unchecked")
def transform_rows(
    vectors, tiles, all_inputs, all_poles, all_outputs, level, across, side: sb.Const, together: sb.Const
):
    """Multiply the children's `vectors` by the eigenvectors of their join, in place.

    `side` is "both" for a tridiagonal matrix, or else "left" or "right". A group takes some rows `together`,
    of which a child has up to `across` sets, and copies them into its own one of the `tiles`. The join's
    vectors are computed where they are used, so they take no memory.
    """
    rows, n, singular = tiles[sb.group_id()], vectors.shape[1], side != "both"
    for item in range(sb.group_id(), len(vectors) * across << (level + 1), sb.num_groups()):
        matrix, child = divmod(item // across, 2 << level)
        inputs, outputs = _of(all_inputs, matrix, Inputs), _of(all_outputs, matrix, Outputs)
        low, middle, high = _node(child // 2, level, len(inputs.z))
        start, stop = (middle, high) if child % 2 else (low, middle)
        top = start + item % across * together
        count = min(together, min(stop, n) - top)
        if count <= 0 or high - low < 2:
            continue
        for j in range(start + sb.local_id(), stop, sb.group_size()):
            for r in range(together):
                is_stored = r < count and j < n and stop - start > 1
                rows[j - start, r] = vectors[matrix, top + r, j] if is_stored else sb.f64(stop - start == 1)
        sb.subgroup_barrier()
        for first in range(low, high, sb.group_size()):
            i = min(first + sb.local_id(), high - 1)
            if i < all_poles.stop[matrix, child // 2]:
                # On the left, each root's vector has -1 for the row that joins the children.
                joining = middle - 1 - top if side == "left" and start == low else _NONE
                totals = tuple(sb.f64(-1 if r == joining else 0) for r in range(together))
                root = outputs.origin[i], outputs.offset[i]
                totals = _times_root_vector(rows, totals, inputs, start, stop, root, singular, side == "left")
                scale = outputs.left_scale[i] if side == "left" else outputs.scale[i]
                totals = tuple(total * scale for total in totals)
            elif side == "left" and i == high - 1:
                totals = tuple(sb.f64(top + r == i) for r in range(together))
            else:
                totals = _times_deflated_vector(rows, start, together, inputs, outputs, start, stop, i)
            place = outputs.place[i]
            if first + sb.local_id() < high and place < n:
                for r, total in enumerate(totals):
                    if r < count:
                        vectors[matrix, top + r, place] = total
        sb.subgroup_barrier()
