"""Dynamic programming, searches and bit tests."""

import numpy as np

from benchmarks.whole.registry import grid, program, sparse_rows, two_words, vector


@program(two_words, 14, 3000)
def edit_distance(a, b):
    previous, current = np.arange(len(b) + 1), np.zeros(len(b) + 1, np.int64)
    for i in range(1, len(a) + 1):
        current[0] = i
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            current[j] = min(previous[j] + 1, current[j - 1] + 1, previous[j - 1] + cost)
        previous, current = current, previous
    return previous[-1]


@program(two_words, 14, 2000)
def longest_common_subsequence(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    for i in range(len(a)):
        for j in range(len(b)):
            if a[i] == b[j]:
                table[i + 1, j + 1] = table[i, j] + 1
            else:
                table[i + 1, j + 1] = max(table[i, j + 1], table[i + 1, j])
    i, j, found = len(a), len(b), []
    while i > 0 and j > 0:
        if a[i - 1] == b[j - 1]:
            found.append(a[i - 1])
            i, j = i - 1, j - 1
        elif table[i - 1, j] >= table[i, j - 1]:
            i -= 1
        else:
            j -= 1
    return np.array(found)[::-1]


@program(lambda rng, n: (rng.integers(1, 9, n), rng.random(n), 2 * n), 12, 2000)
def knapsack(weights, values, limit):
    best = np.zeros(limit + 1)
    for weight, value in zip(weights, values):  # noqa: B905
        for room in range(limit, weight - 1, -1):
            if best[room - weight] + value > best[room]:
                best[room] = best[room - weight] + value
    return best[limit]


@program(lambda rng, n: (rng.integers(0, 4, n, np.int32),), 12, 400)
def rna_folding(bases):
    n = len(bases)
    table = np.zeros((n, n), np.int32)
    for i in range(n - 2, -1, -1):
        for j in range(i + 1, n):
            pairs = 1 if bases[i] + bases[j] == 3 and j - i > 1 else 0
            table[i, j] = max(table[i, j - 1], table[i + 1, j], table[i + 1, j - 1] + pairs)
            for k in range(i + 1, j):
                table[i, j] = max(table[i, j], table[i, k] + table[k + 1, j])
    return table


@program(lambda rng, n: (rng.random((9, 9)), rng.random((9, 4)), rng.integers(0, 4, n)), 14, 100_000)
def viterbi(moves, shows, seen):
    score = shows[:, seen[0]].copy()
    back = np.zeros((len(seen), len(score)), np.int64)
    for t in range(1, len(seen)):
        options = score[:, None] + moves
        back[t] = options.argmax(axis=0)
        score = options[back[t], np.arange(len(score))] + shows[:, seen[t]]
    path = np.zeros(len(seen), np.int64)
    path[-1] = score.argmax()
    for t in range(len(seen) - 1, 0, -1):
        path[t - 1] = back[t, path[t]]
    return path


@program(lambda rng, n: (rng.integers(0, 256, n, np.uint8),), 30, 1_000_000)
def crc32(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            if crc & 1:
                crc = (crc >> 1) ^ 0xEDB88320
            else:
                crc >>= 1
    return crc ^ 0xFFFFFFFF


@program(lambda rng, n: (np.zeros(n, np.int64),), 20, 200_000)
def collatz(steps):
    for start in range(1, len(steps)):
        n = start
        while n != 1:
            n = 3 * n + 1 if n % 2 else n // 2
            steps[start] += 1
    return steps.argmax()


@program(lambda rng, n: (np.ones(n, bool),), 150, 20_000_000)
def sieve(is_prime):
    is_prime[:2] = False
    p = 2
    while p * p < len(is_prime):
        if is_prime[p]:
            is_prime[p * p :: p] = False
        p += 1
    return np.nonzero(is_prime)[0]


@program(vector, 20, 10_000)
def insertion_sort(a):
    for i in range(1, len(a)):
        key, j = a[i], i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key


@program(lambda rng, n: (np.sort(rng.random(n)), rng.random(n)), 20, 300_000)
def binary_searches(table, wanted):
    found = np.empty(len(wanted), np.int64)
    for k in range(len(wanted)):
        low, high = 0, len(table)
        while low < high:
            middle = (low + high) // 2
            if table[middle] < wanted[k]:
                low = middle + 1
            else:
                high = middle
        found[k] = low
    return found


@program(grid, 12, 3000)
def dijkstra(lengths):
    n = len(lengths)
    distance, done = np.full(n, np.inf), np.zeros(n, np.bool_)
    distance[0] = 0
    while not done.all():
        nearest = np.argmin(np.where(done, np.inf, distance))
        done[nearest] = True
        distance = np.minimum(distance, distance[nearest] + lengths[nearest])
    return distance


@program(lambda rng, n: sparse_rows(rng, n)[:2], 25, 500_000)
def breadth_first(starts, targets):
    depth = np.full(len(starts) - 1, -1)
    queue = np.zeros(len(depth), np.int64)
    depth[0], head, tail = 0, 0, 1
    while head < tail:
        node = queue[head]
        head += 1
        for other in targets[starts[node] : starts[node + 1]]:
            if depth[other] < 0:
                depth[other] = depth[node] + 1
                queue[tail] = other
                tail += 1
    return depth


def root_of(parents, node):
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@program(lambda rng, n: (np.arange(n), rng.integers(0, n, (n // 2 + 3, 2))), 24, 1_000_000)
def union_find(parents, edges):
    merged = 0
    for a, b in edges:
        a, b = root_of(parents, a), root_of(parents, b)
        if a != b:
            parents[max(a, b)] = min(a, b)
            merged += 1
    return merged


@program(grid, 11, 400)
def floyd_warshall(path):
    for k in range(len(path)):
        path[:] = np.minimum(path, path[:, k : k + 1] + path[k])


@program(lambda rng, n: (np.zeros((n, n), np.int32), 100), 10, 700)
def escape_times(counts, most):
    rows, columns = counts.shape
    for i in range(rows):
        for j in range(columns):
            x0, y0 = 3.0 * j / columns - 2, 2.4 * i / rows - 1.2
            x = y = 0.0
            n = 0
            while x * x + y * y <= 4 and n < most:
                x, y = x * x - y * y + x0, 2 * x * y + y0
                n += 1
            counts[i, j] = n
