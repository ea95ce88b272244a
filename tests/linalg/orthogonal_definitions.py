"""The order of operations of QR, `eigh` and the SVD, for one finite matrix as a list of columns."""

import math
from fractions import Fraction
from itertools import combinations

EPSILON = 2.0**-52
real_fma = getattr(math, "fma", lambda a, b, c: float(Fraction(a) * Fraction(b) + Fraction(c)))


def fma(a, b, c):
    if not any(type(each) is complex for each in (a, b, c)):
        return real_fma(a, b, c)
    real = real_fma(-a.imag, b.imag, real_fma(a.real, b.real, c.real))
    return complex(real, real_fma(a.imag, b.real, real_fma(a.real, b.imag, c.imag)))


def times(a, b):
    """Spelled out, since Python's own may be contracted."""
    if complex not in (type(a), type(b)):
        return a * b
    return complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def over(z, real):
    return complex(z.real / real, z.imag / real) if type(z) is complex else z / real


def reciprocal(z):
    """Smith's, for a number whose real part is the larger."""
    factor = 1 / (z.real + z.imag * (z.imag / z.real))
    return complex(factor, -(z.imag / z.real) * factor) if type(z) is complex else factor


def chain(lefts, rights, total=0.0):
    for left, right in zip(lefts, rights, strict=True):
        total = fma(left, right, total)
    return total


def squares(x, total=0.0):
    parts = [part for z in x for part in (z.real, z.imag)]
    return chain(parts, parts, total)


def conj(x):
    return [z.conjugate() for z in x]


def scale_for(x):
    largest = max(abs(part) for z in x for part in (z.real, z.imag))
    return 2.0 ** -min(max(math.frexp(largest)[1] - 1 if largest else -1022, -1022), 1022)


def normalized(a):
    scale = scale_for([z for column in a for z in column])
    return [[z * scale for z in column] for column in a], 1 / scale


def identity(rows, columns):
    return [[float(i == j) for i in range(rows)] for j in range(columns)]


def transposed(a):
    return [list(row) for row in zip(*a, strict=True)]


# Reflections


def by_halves(lanes):
    while len(lanes) > 1:
        lanes = [lanes[i] + lanes[i + len(lanes) // 2] for i in range(len(lanes) // 2)]
    return lanes[0]


def inner(v, x):
    return by_halves([chain(conj(v[lane::32]), x[lane::32]) for lane in range(32)])


def reflection(x, k):
    """`v`, `tau` and `beta`."""
    rest = [0.0] * (k + 1) + x[k + 1 :]
    v, tau, beta = rest, 0.0, x[k].real
    if any(rest) or x[k].imag:
        scale = scale_for(x[k:])
        alpha, rest = x[k] * scale, [z * scale for z in rest]
        norm = math.sqrt(squares([alpha], by_halves([squares(rest[lane::32]) for lane in range(32)])))
        norm = -math.copysign(norm, alpha.real)
        v, tau, beta = (
            [times(z, reciprocal(alpha - norm)) for z in rest],
            over(norm - alpha, norm),
            norm / scale,
        )
    return [*v[:k], 1.0, *v[k + 1 :]], tau, beta


def reflected(x, v, tau):
    factor = times(-tau, inner(v, x))
    return [fma(v_i, factor, x_i) for v_i, x_i in zip(v, x, strict=True)]


def times_q(reflections, columns):
    for v, tau in reversed(reflections):
        columns = [reflected(x + [0.0] * (len(v) - len(x)), v, tau) for x in columns]
    return columns


def plain_qr(a):
    """R, and what multiplies columns by Q."""
    a, reflections = list(a), []
    for k in range(count := min(len(a), len(a[0]))):
        v, tau, beta = reflection(a[k], k)
        a[k:] = [[*a[k][:k], beta] + [0.0] * count] + [reflected(x, v, tau.conjugate()) for x in a[k + 1 :]]
        reflections.append((v, tau))
    return [x[:count] for x in a], lambda columns: times_q(reflections, columns)


def qr(a):
    n, m = len(a), len(a[0])
    height = max(512, math.ceil(8 * n / 32) * 32)
    if m <= 2 * height:
        return plain_qr(a)
    tops = range(2 * height, m, height)
    blocks = [plain_qr([(x[top : top + height] + [0.0] * height)[:height] for x in a]) for top in tops]
    below, times_below = qr([[z for r, _ in blocks for z in r[j]] for j in range(n)])
    r, times_top = plain_qr([x[: 2 * height] + y for x, y in zip(a, below, strict=True)])

    def times_column(x):
        (top,) = times_top([x])
        (stack,) = times_below([top[2 * height :]])
        rest = [z for b, (_, q) in enumerate(blocks) for z in q([stack[b * n : (b + 1) * n]])[0]]
        return (top[: 2 * height] + rest)[:m]

    return r, lambda columns: list(map(times_column, columns))


def tridiagonalized(a):
    a, beside, reflections, n = list(a), [], [], len(a)
    for k in range(n - 1):
        v, tau, beta = reflection(a[k], k + 1)
        p = [times(tau, inner(a[j], v)) if j > k else 0.0 for j in range(n)]
        factor = times(tau * -0.5, inner(p, v))
        w = [fma(v[i], factor, p[i]) for i in range(n)]
        for j in range(k + 1, n):
            a[j] = [
                a[j][i] - (times(v[i], w[j].conjugate()) + times(w[i], v[j].conjugate())) for i in range(n)
            ]
        beside.append(beta)
        reflections.append((v, tau))
    return [a[k][k].real for k in range(n)], [*beside, 0.0], reflections


def bidiagonalized(a):
    a, diagonal, beside, lefts, rights, n = list(a), [], [], [], [], len(a)
    chains = min(math.ceil(n / 16), 16)
    for k in range(n):
        v, tau, beta = reflection(a[k], k)
        a[k + 1 :] = [reflected(x, v, tau.conjugate()) for x in a[k + 1 :]]
        diagonal.append(beta)
        lefts.append((v, tau))
        if k < n - 1:
            v, tau, beta = reflection([x[k].conjugate() for x in a], k + 1)
            for i in range(k + 1, len(a[0])):
                row, total = [x[i] for x in a], 0.0
                for first in range(chains):
                    total += chain(row[first::chains], v[first::chains])
                for j in range(k + 1, n):
                    a[j][i] = fma(times(total, -tau), v[j].conjugate(), a[j][i])
            beside.append(beta)
            rights.append((v, tau))
    return diagonal, [*beside, 0.0], lefts, rights


# Divide and conquer


def secular_root(i, poles, weights, gap_of):
    """Its origin and offset."""
    origin, is_last = poles[i], i + 1 == len(poles)
    gap = 2 * chain(weights, [1.0] * len(weights)) if is_last else gap_of(poles[i + 1], origin)
    x = gap / 2
    for step in range(100):
        value, size, near, far = 1.0, 1.0, 0.0, 0.0
        for pole, weight in zip([gap_of(each, origin) for each in poles], weights, strict=True):
            r = 1 / (pole - x)
            value, size = value + weight * r, size + abs(weight * r)
            near = fma(weight * r * (x * r * (x * r)), pole - gap, near)
            far = fma(weight * r * (pole * r), r, far)
        near, far = near * x / gap, far * (gap - x) * (gap - x) * ((gap - x) / gap)
        if step == 0 and value < 0 and not is_last:
            origin, gap, x, near, far = poles[i + 1], -gap, -x, far, near
        if abs(value) <= (1 + step // 4) * (EPSILON / 4) * size:
            break
        c = (value + near / x) * gap - far * (x / (gap - x))
        radical = math.sqrt(fma(c - near, c - near, 4 * near * far))
        share = 2 * near / (c + near + radical) if c + near > 0 else (c + near - radical) / (2 * (c - far))
        x, before = gap * share, x
        if abs(x - before) <= 2.0**-19 * abs(before):
            break
    return origin, x


def clustered(order, values, z, strength, tolerance, singular):
    """The poles, the slots of each, and the deflated vectors, as pairs of a slot and an element."""
    poles, clusters, deflated = [], [], []
    for turn, j in enumerate(order):
        is_null = singular and turn < 2
        pole = max(values[j], tolerance / 256) if singular and not is_null else values[j]
        if not is_null and strength * abs(z[j]) <= tolerance:
            deflated.append([(j, 1.0)])
        elif not poles or (singular and turn > 1 and len(poles) == 1) or pole - poles[-1] > tolerance:
            poles.append(pole)
            clusters.append([j])
        else:
            before, after = (math.sqrt(squares(z[i] for i in clusters[-1] + more)) for more in ([], [j]))
            earlier = [(i, z[i] * (-(z[j] / after) / before)) for i in reversed(clusters[-1])]
            deflated.append([(j, before / after), *earlier])
            clusters[-1].append(j)
    return poles, clusters, deflated


def combined(columns, terms, scale=1.0, start=None):
    total = start or [0.0] * len(columns[0])
    for j, factor in terms:
        total = [fma(x, factor, t) for x, t in zip(columns[j], total, strict=True)]
    return [t * scale for t in total]


def conquered(d, e, singular, number=0, level=0):
    """The values of a node, with its right and its left vectors, which have the length of the whole."""
    size = len(d) + singular
    low, middle, high = (half * size >> level + 1 for half in range(2 * number, 2 * number + 3))
    if high - low == 1:
        value = 0.0 if singular else d[low] - (abs(e[low - 1]) if low else 0) - abs(e[low])
        return [value], [identity(size, size)[low]], [identity(size, size)[low]]
    children = (conquered(d, e, singular, 2 * number + half, level + 1) for half in (0, 1))
    old, right, left = (one + other for one, other in zip(*children, strict=True))
    scale, split = scale_for([*old, e[middle - 1], d[middle - 1] * singular]), middle - low
    tolerance = EPSILON * (scale * max(map(abs, [*old, e[middle - 1], d[middle - 1] * singular])))
    link, strength = (d[middle - 1] * scale, e[middle - 1] * scale), 1.0
    order = [*range(split)[::-1], *range(split, len(old))[::-1]]
    if not singular:
        link, strength, order = (1.0, math.copysign(1.0, link[1])), abs(link[1]), range(len(old))
    z = [link[0] * x[middle - 1] if j < split else link[1] * x[middle] for j, x in enumerate(right)]
    nulls = [split - 1, len(old) - 1] if singular else []
    if singular and abs(z[split - 1]) < 2.0**-200:
        z[split - 1] = 2.0**-200
    order = nulls + sorted((j for j in order if j not in nulls), key=old.__getitem__)
    poles, clusters, deflated = clustered(order, [x * scale for x in old], z, strength, tolerance, singular)

    def gap_of(pole, origin):
        return (pole - origin) * (pole + origin) if singular else pole - origin

    weights = [strength * squares(z[j] for j in cluster) for cluster in clusters]
    roots, kept, made = [secular_root(i, poles, weights, gap_of) for i in range(len(poles))], [], []
    for q, pole in enumerate(poles):
        divisors = [-weights[q] if i == q else gap_of(pole, other) for i, other in enumerate(poles)]
        ratios = ((gap_of(pole, origin) - x) / by for (origin, x), by in zip(roots, divisors, strict=True))
        factor = math.sqrt(math.prod(ratios))
        kept += [(j, z[j] * factor, pole) for j in clusters[q]]
    for origin, x in roots:
        root = math.sqrt(fma(origin, origin, x)) if singular else origin + x
        v = {j: weight / (gap_of(pole, origin) - x) for j, weight, pole in sorted(kept)}
        u = {j: v[j] * pole for j, _, pole in sorted(kept)}
        joining = [-float(i == middle - 1) for i in range(size)]
        new_right = combined(right, v.items(), 1 / math.sqrt(squares(v.values())))
        new_left = combined(left, u.items(), 1 / math.sqrt(squares(u.values(), 1.0)), joining)
        made.append((0.0 if singular and root < 2.0**-150 else root / scale, new_right, new_left))
    for terms in reversed(deflated):
        j = terms[0][0]
        made.append((old[j], combined(right, terms), left[j] if j in nulls else combined(left, terms)))
    return transposed(sorted(made, key=lambda each: -each[0] if singular else each[0]))


# Last touches


def shortened(x, excess):
    return [fma(-excess / 2, z, z) for z in x]


def phase_of(x):
    """With the place of the element that it makes positive."""
    sizes = [squares([z]) for z in x]
    place = next(i for i, size in enumerate(sizes) if size >= (1 - 2e-6) * max(sizes))
    return over(x[place].conjugate(), math.sqrt(sizes[place])), place


def turned(x, phase, place=None):
    return [times(z, phase).real if i == place else times(z, phase) for i, z in enumerate(x)]


def finished(x, phase, place=None):
    excess, lost = -1.0, 0.0
    for z in x:
        term, before = squares([z]) - lost, excess
        excess += term
        lost = (excess - before) - term
    return shortened(turned(x, phase, place), excess - lost)


# Jacobi's method


def rotate(matrices, p, q, first, second, beside):
    """Gives how far the diagonal moves, and the square of `beside` over the least that matters."""
    half, least = (second - first) / 2, max(abs(first * second) * (EPSILON**2 / 16), 2.0**-600)
    if squares([beside]) <= least:
        return 0.0, 0.0
    tangent = over(beside, half + math.copysign(math.sqrt(squares([beside], half * half)), half))
    cosine = 1 / math.sqrt(squares([tangent], 1.0))
    for a in matrices:
        pairs, sine = list(zip(a[p], a[q], strict=True)), tangent * cosine
        a[p] = [fma(-sine.conjugate(), y, x * cosine) for x, y in pairs]
        a[q] = [fma(sine, x, y * cosine) for x, y in pairs]
    return times(tangent.conjugate(), beside).real, squares([beside]) / least


def small_eigh(a):
    n, v, has_moved = len(a), identity(len(a), len(a)), True
    while has_moved:
        has_moved = False
        for p, q in combinations(range(n), 2):
            first, second = a[p][p].real, a[q][q].real
            shift, size = rotate([a, v], p, q, first, second, a[q][p])
            for j in range(n):
                a[j][p], a[j][q] = a[p][j].conjugate(), a[q][j].conjugate()
            a[p][p], a[q][q], a[p][q], a[q][p] = first - shift, second + shift, 0.0, 0.0
            has_moved |= size > 0
    order = sorted(range(n), key=lambda j: a[j][j].real)
    v = [shortened(v[j], squares(v[j], -1.0)) for j in order]
    return [a[j][j].real for j in order], [turned(x, *phase_of(x)) for x in v]


def givens_basis(a):
    n, rows = len(a), transposed(a + identity(len(a), len(a)))
    for k, i in combinations(range(n), 2):
        if (size := squares([rows[k][k], rows[i][k]])) > 2.0**-600:
            x, y = over(rows[k][k], math.sqrt(size)), over(rows[i][k], math.sqrt(size))
            pairs = list(zip(rows[k], rows[i], strict=True))
            rows[k] = [chain(conj([x, y]), pair) for pair in pairs]
            rows[i] = [fma(-y, above, times(x, below)) for above, below in pairs]
    if squares([rows[-1][n - 1]]) > 2.0**-600:
        rows[-1] = turned(rows[-1], phase_of([rows[-1][n - 1]])[0])
    return [conj(shortened(row[n:], squares(row[n:], -1.0))) for row in rows]


def small_svd(a):
    v, pairs = identity(len(a), len(a)), list(combinations(range(len(a)), 2))
    while True:
        sizes = [
            rotate([a, v], p, q, squares(a[p]), squares(a[q]), chain(conj(a[p]), a[q]))[1] for p, q in pairs
        ]
        if max(sizes, default=0) <= 256:
            break
    both = [
        (shortened(x, squares(y, -1.0)), shortened(y, squares(y, -1.0))) for x, y in zip(a, v, strict=True)
    ]
    a, v = transposed(sorted(both, key=lambda each: -squares(each[0])))
    u = [turned(x, phase_of(y)[0]) for x, y in zip(givens_basis(a), v, strict=True)]
    return u, [math.sqrt(squares(x)) for x in a], [turned(y, *phase_of(y)) for y in v]


# The whole decompositions


def eigh(a):
    a, unit = normalized(a)
    if len(a) <= 4:
        values, v = small_eigh(a)
    else:
        d, e, reflections = tridiagonalized(a)
        values, v, _ = conquered(d, e, singular=False)
        v = [finished(x, *phase_of(x)) for x in times_q(reflections, v)]
    return [value * unit for value in values], v


def svd(a):
    """U, the values and V."""
    n, m = len(a), len(a[0])
    if m < n:
        u, values, v = svd(transposed(a))
        return list(map(conj, v)), values, list(map(conj, u))
    if m >= 2 * n or (m > n and n <= 4):
        r, times_q_of_a = qr(a)
        u, values, v = svd(r)
        return times_q_of_a(u), values, v
    a, unit = normalized(a)
    if n <= 4:
        u, values, v = small_svd(a)
    else:
        d, e, lefts, rights = bidiagonalized(a)
        values, v, u = conquered(d, e, singular=True)
        u, v = times_q(lefts, [x[:n] for x in u[:n]]), times_q(rights, [x[:n] for x in v[:n]])
        u = [finished(x, phase_of(y)[0]) for x, y in zip(u, v, strict=True)]
        v = [finished(y, *phase_of(y)) for y in v]
    return u, [value * unit for value in values[:n]], v
