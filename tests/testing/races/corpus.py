"""Faulty kernels. With `fixed` true, each is its own repaired twin.

A comment that is a finding's kind marks the lines that the findings must name, no more and no fewer.
"""

from typing import NamedTuple

import numpy as np

import samebits as sb

N = 128


class Entry(NamedTuple):
    kernel: object
    arguments: object  # makes them afresh
    options: dict


CORPUS = {}


def faulty(arguments, **options):
    def register(function):
        sizes = {"threads": N, "group_size": 64} | options
        CORPUS[function.__name__] = Entry(sb.kernel(function), arguments, sizes)

    return register


def ramp(*shape, dtype=np.int64):
    return np.arange(1, np.prod(shape) + 1).astype(dtype).reshape(shape)


def zeros(*shape):
    return np.zeros(shape, np.int64)


def in_and_out():
    return ramp(N), zeros(N)


def with_counter():
    return ramp(N), zeros(1), zeros(N)


def overlapping(first, second):
    def arguments():
        whole = ramp(2 * N)
        return first(whole), second(whole), zeros(N)

    return arguments


# Global memory


@faulty(lambda: (ramp(N), zeros(1)))
def lost_update(x, total, fixed: sb.Const):
    if fixed:
        sb.atomic_add(total, 0, x[sb.global_id()])
    else:
        total[0] += x[sb.global_id()]  # race


@faulty(lambda: (ramp(N) % 50, zeros(50)))
def histogram(x, bins, fixed: sb.Const):
    i = sb.global_id()
    if fixed:
        sb.atomic_add(bins, x[i], 1)
    else:
        bins[x[i]] = bins[x[i]] + 1  # race


@faulty(lambda: (ramp(N), zeros(1)))
def running_maximum(x, best, fixed: sb.Const):
    v = x[sb.global_id()]
    if fixed:
        sb.atomic_max(best, 0, v)
    else:
        best[0] = max(best[0], v)  # race


@faulty(lambda: (ramp(N), zeros(1)))
def peek_before_atomic(x, best, fixed: sb.Const):
    v = x[sb.global_id()]
    seen = sb.atomic_load(best, 0) if fixed else best[0]  # race
    if v > seen:
        sb.atomic_max(best, 0, v)  # race


@faulty(in_and_out)
def stencil_in_place(u, v, fixed: sb.Const):
    i = sb.global_id()
    if 0 < i < N - 1:
        mean = (u[i - 1] + u[i + 1]) // 3  # race
        if fixed:
            v[i] = mean
        else:
            u[i] = mean  # race


@faulty(in_and_out)
def reverse_in_place(x, out, fixed: sb.Const):
    i = sb.global_id()
    if i < N // 2 or not fixed:
        x[i], x[N - 1 - i] = x[N - 1 - i], x[i]  # race


@faulty(lambda: (ramp(16, 16),), threads=(16, 16), group_size=(8, 8))
def transpose_in_place(a, fixed: sb.Const):
    i, j = sb.global_id()
    if i < j or not fixed:
        a[i, j], a[j, i] = a[j, i], a[i, j]  # race


@faulty(in_and_out)
def last_match_wins(x, found, fixed: sb.Const):
    i = sb.global_id()
    if x[i] % 40 == 0:
        found[0] = 1 if fixed else i  # race


@faulty(in_and_out)
def same_value_but_read(x, flag, fixed: sb.Const):
    if fixed or flag[0] == 0:  # race
        flag[0] = 1  # race


@faulty(in_and_out)
def same_value_after_another(x, flag, fixed: sb.Const):
    i = sb.global_id()
    if i == 0:
        flag[0] = 1 if fixed else 2  # race
        flag[0] = 1
    if i == N - 1:
        flag[0] = 1  # race


@faulty(lambda: (np.zeros(1),))
def zeros_of_two_signs(out, fixed: sb.Const):
    zero = sb.f64(sb.global_id() - 5) * 0.0
    out[0] = abs(zero) if fixed else zero  # race


@faulty(in_and_out)
def local_id_for_global_id(x, out, fixed: sb.Const):
    i = sb.global_id()
    out[i if fixed else sb.local_id()] = x[i]  # race


@faulty(lambda: (zeros(64),), threads=(4, 16), group_size=(2, 8))
def wrong_row_pitch(out, fixed: sb.Const):
    i, j = sb.global_id()
    out[i * (16 if fixed else 4) + j] = i  # race


@faulty(lambda: (ramp(4, 4, 4), zeros(4, 4)), threads=(4, 4, 4), group_size=(1, 2, 4))
def sum_over_an_axis(x, out, fixed: sb.Const):
    i, j, k = sb.global_id()
    if fixed:
        sb.atomic_add(out, (j, k), x[i, j, k])
    else:
        out[j, k] += x[i, j, k]  # race


@faulty(lambda: (zeros(4 * N + 1),))
def chunks_one_too_long(out, fixed: sb.Const):
    i = sb.global_id()
    for k in range(4 if fixed else 5):
        out[4 * i + k] = i  # race


@faulty(lambda: (ramp(1000),))
def stride_of_a_group(x, fixed: sb.Const):
    for k in range(sb.global_id(), len(x), sb.num_threads() if fixed else sb.group_size()):
        x[k] *= 2  # race


@faulty(lambda: (np.zeros(N // 8, np.uint32),))
def bits_of_one_word(words, fixed: sb.Const):
    i = sb.global_id()
    bit = sb.u32(1) << sb.u32(i % 8)
    if fixed:
        sb.atomic_or(words, i // 8, bit)
    else:
        words[i // 8] |= bit  # race


@faulty(in_and_out)
def barrier_across_groups(x, out, fixed: sb.Const):
    i = sb.global_id()
    x[i] = i  # race
    sb.barrier()
    out[i] = x[i ^ (32 if fixed else 64)]  # race


@faulty(with_counter)
def cleared_by_thread_zero(x, total, out, fixed: sb.Const):
    i = sb.global_id()
    if i == 0 and not fixed:
        total[0] = 0  # race
    sb.barrier()
    sb.atomic_add(total, 0, x[i])  # race


@faulty(lambda: (ramp(N), zeros(2)))
def group_totals_added_plainly(x, total, fixed: sb.Const):
    part = sb.group_reduce(x[sb.global_id()])
    if sb.local_id() == 0:
        total[sb.group_id() if fixed else 0] += part  # race


@faulty(lambda: (zeros(70_001),), threads=70_000)
def first_and_last_of_many(out, fixed: sb.Const):
    i = sb.global_id()
    out[i if fixed else i % 69_999] = i  # race


@faulty(lambda: (ramp(N) % 3, zeros(2)))
def flag_cleared_across_groups(x, changed, fixed: sb.Const):
    i = sb.global_id()
    slot = sb.group_id() if fixed else 0
    if i == slot * 64:
        changed[slot] = 0  # race
    sb.barrier()
    if x[i] > 0:
        changed[slot] = 1  # race


@faulty(lambda: (ramp(64) % 3, zeros(1)), threads=64)
def flag_cleared_on_the_back_edge(x, changed, fixed: sb.Const):
    i = sb.global_id()
    while True:
        if i == 0:
            changed[0] = 0  # race
        sb.barrier()
        if x[i] > 0:
            x[i] -= 1
            changed[0] = 1
        sb.barrier()
        again = changed[0]  # race
        if fixed:
            sb.barrier()
        if again == 0:
            break


@sb.func
def bump(counts, slot):
    counts[slot] += 1  # race


@faulty(in_and_out)
def inside_a_helper(x, counts, fixed: sb.Const):
    bump(counts, sb.global_id() // (1 if fixed else 2))


# Arguments that overlap


@faulty(overlapping(lambda a: a[:N], lambda a: a[1 : N + 1]))
def shifted_views(source, target, spare, fixed: sb.Const):
    i = sb.global_id()
    v = source[i]  # race
    if fixed:
        spare[i] = v
    else:
        target[i] = v  # race


@faulty(overlapping(lambda a: a[:N], lambda a: a[:N][::-1]))
def reversed_view(source, target, spare, fixed: sb.Const):
    i = sb.global_id()
    target[N - 1 - i if fixed else i] = source[i] + 1  # race


@faulty(overlapping(lambda a: a[::2], lambda a: a[1::2]))
def interleaved_views(even, odd, spare, fixed: sb.Const):
    i = sb.global_id()
    odd[i] = even[(i + 1) % N]  # race
    if not fixed:
        even[i] = 0  # race


@faulty(overlapping(lambda a: a, lambda a: a.view(np.uint8)))
def bytes_of_a_word(words, octets, out, fixed: sb.Const):
    i = sb.global_id()
    octets[8 * i + (7 if fixed else 8)] = 1  # race
    out[i] = words[i]  # race


# Shared memory


@faulty(in_and_out)
def tile_without_barrier(x, out, fixed: sb.Const):
    tile, t = sb.shared(64, sb.i64), sb.local_id()
    tile[t] = x[sb.global_id()]  # race
    if fixed:
        sb.barrier()
    out[sb.global_id()] = tile[63 - t]  # race


@faulty(in_and_out)
def tree_sum_trusting_lockstep(x, out, fixed: sb.Const):
    tile, t = sb.shared(64, sb.i64), sb.local_id()
    tile[t] = x[sb.global_id()]
    sb.barrier()
    step = 32
    while step > 0:
        if t < step:
            tile[t] += tile[t + step]  # race
        if step > 16:
            sb.barrier()
        elif fixed:
            sb.subgroup_barrier()
        step //= 2
    if t == 0:
        out[sb.group_id()] = tile[0]


@faulty(in_and_out)
def subgroup_barrier_for_a_group(x, out, fixed: sb.Const):
    tile, t = sb.shared(64, sb.i64), sb.local_id()
    tile[t] = x[sb.global_id()]  # race
    sb.subgroup_barrier()
    out[sb.global_id()] = tile[t ^ (31 if fixed else 32)]  # race


@faulty(in_and_out)
def collective_for_a_barrier(x, out, fixed: sb.Const):
    tile, t = sb.shared(64, sb.i64), sb.local_id()
    tile[t] = t  # race
    total = sb.group_reduce(x[sb.global_id()])
    if fixed:
        sb.barrier()
    out[sb.global_id()] = total + tile[63 - t]  # race


@faulty(in_and_out)
def scan_in_one_buffer(x, out, fixed: sb.Const):
    tile, t = sb.shared(64, sb.i64), sb.local_id()
    tile[t] = x[sb.global_id()]
    for level in range(6):
        sb.barrier()
        left = tile[t - (1 << level)] if t >= 1 << level else 0  # race
        if fixed:
            sb.barrier()
        tile[t] += left  # race
    out[sb.global_id()] = tile[t]


@faulty(in_and_out)
def broadcast_without_barrier(x, out, fixed: sb.Const):
    pivot = sb.shared(1, sb.i64)
    if sb.local_id() == 0:
        pivot[0] = x[sb.global_id()]  # race
    if fixed:
        sb.barrier()
    out[sb.global_id()] = pivot[0]  # race


@faulty(in_and_out)
def shared_counter_read_early(x, out, fixed: sb.Const):
    count = sb.shared(1, sb.i64)
    sb.atomic_add(count, 0, x[sb.global_id()])  # race
    if fixed:
        sb.barrier()
    if sb.local_id() == 0:
        out[sb.group_id()] = count[0]  # race


@faulty(in_and_out)
def barrier_in_one_group_only(x, out, fixed: sb.Const):
    tile, t = sb.shared(64, sb.i64), sb.local_id()
    tile[t] = x[sb.global_id()]  # race
    if fixed or sb.group_id() == 0:
        sb.barrier()
    out[sb.global_id()] = tile[t ^ 1]  # race


@faulty(in_and_out)
def leaves_before_the_barrier(x, out, fixed: sb.Const):
    tile, t = sb.shared(64, sb.i64), sb.local_id()
    tile[t] = x[sb.global_id()]  # race
    if t >= 32:
        out[sb.global_id()] = tile[t if fixed else t - 32]  # race
        return
    sb.barrier()
    out[sb.global_id()] = tile[t + 32]


@faulty(lambda: (ramp(10, 20), ramp(20, 7), zeros(10, 7)), threads=(16, 8), group_size=(8, 8))
def tiles_overwritten_too_soon(a, b, c, fixed: sb.Const):
    left, right = sb.shared((8, 8), sb.i64), sb.shared((8, 8), sb.i64)
    (i, j), (y, x) = sb.global_id(), sb.local_id()
    total = 0
    for k in range(0, 20, 8):
        left[y, x] = a[i, k + x] if i < 10 and k + x < 20 else 0  # race
        right[y, x] = b[k + y, j] if j < 7 and k + y < 20 else 0  # race
        sb.barrier()
        for m in range(8):
            total += left[y, m] * right[m, x]  # race
        if fixed:
            sb.barrier()
    if i < 10 and j < 7:
        c[i, j] = total


# Bounds and assertions


@faulty(lambda: (ramp(10, 20), zeros(10)), threads=(16, 24), group_size=(8, 8))
def ragged_tile(a, out, fixed: sb.Const):
    tile = sb.shared((8, 8), sb.i64)
    (i, j), (y, x) = sb.global_id(), sb.local_id()
    if not fixed or (i < 10 and j < 20):
        tile[y, x] = a[i, j]  # bounds
    sb.barrier()
    if i < 10:
        sb.atomic_add(out, i, tile[y, 7 - x])


@faulty(in_and_out)
def left_neighbour_at_the_edge(u, out, fixed: sb.Const):
    i = sb.global_id()
    out[i] = u[(i - 1) % N if fixed else i - 1]  # bounds


@faulty(lambda: (zeros(100),))
def more_threads_than_elements(out, fixed: sb.Const):
    i = sb.global_id()
    if not fixed or i < len(out):
        out[i] = i  # bounds


@faulty(lambda: (ramp(4, 8), zeros(3, 8)), threads=(3, 8), group_size=(2, 4))
def runs_into_the_next_row(a, out, fixed: sb.Const):
    i, j = sb.global_id()
    out[i, j] = a[i, min(j + 1, 7) if fixed else j + 1]  # bounds


@faulty(in_and_out)
def tile_too_small(x, out, fixed: sb.Const):
    tile = sb.shared(64 if fixed else 32, sb.i64)
    tile[sb.local_id()] = x[sb.global_id()]  # bounds


@faulty(in_and_out)
def stack_overflows(x, out, fixed: sb.Const):
    stack = sb.local(7 if fixed else 6, sb.i64)
    for depth in range(x[sb.global_id()] % 8):
        stack[depth] = depth  # bounds


@faulty(lambda: (ramp(N), zeros(8)))
def top_value_has_no_bin(x, bins, fixed: sb.Const):
    slot = x[sb.global_id()] // 16
    sb.atomic_add(bins, min(slot, 7) if fixed else slot, 1)  # bounds


@faulty(in_and_out)
def false_assertion(x, out, fixed: sb.Const):
    assert x[sb.global_id()] < N + fixed  # assert


# Order


@faulty(with_counter, group_size=N)
def slots_from_a_counter(x, count, out, fixed: sb.Const):
    i = sb.global_id()
    slot = sb.group_scan(1, exclusive=True) if fixed else sb.atomic_add(count, 0, 1)  # order
    out[slot] = x[i]  # order


@faulty(in_and_out)
def last_exchange_stays(x, out, fixed: sb.Const):
    if fixed:
        sb.atomic_max(out, 0, x[sb.global_id()])
    else:
        sb.atomic_exchange(out, 0, x[sb.global_id()])  # order


@faulty(in_and_out)
def first_claim_stays(x, owner, fixed: sb.Const):
    i = sb.global_id()
    sb.atomic_cas(owner, i // 8, 0, i // 8 + 1 if fixed else i + 1)  # order


@faulty(with_counter)
def total_read_while_it_grows(x, total, out, fixed: sb.Const):
    count = sb.shared(1, sb.i64)
    sb.atomic_add(count, 0, 1)
    if fixed:
        sb.barrier()
    out[sb.global_id()] = sb.atomic_load(count, 0)  # order


@faulty(lambda: (ramp(N), zeros(2)))
def atomic_flag_cleared_across_groups(x, changed, fixed: sb.Const):
    i = sb.global_id()
    slot = sb.group_id() if fixed else 0
    if i == slot * 64:
        sb.atomic_exchange(changed, slot, 0)  # order
    sb.barrier()
    if x[i] == 100:
        sb.atomic_or(changed, slot, 1)  # order


@faulty(in_and_out)
def atomics_that_do_not_commute(x, out, fixed: sb.Const):
    sb.atomic_add(out, 0, 1)  # order
    sb.atomic_xor(out, 1 if fixed else 0, 1)  # order


@faulty(lambda: (zeros(2), zeros(2)), threads=2, group_size=1)
def groups_interleave_in_a_loop(count, gaps, fixed: sb.Const):
    """Each group sees consecutive tickets if the groups run one after another, in either order."""
    g = sb.group_id()
    last = -1
    for _ in range(4):
        ticket = sb.atomic_add(count, g if fixed else 0, 1)  # order
        if last >= 0 and ticket != last + 1:
            gaps[g] = 1  # order
        last = ticket


@faulty(lambda: (np.random.default_rng(0).random(N, np.float32), np.zeros(1, np.uint32)))
def float_sum_by_retrying(x, cell, fixed: sb.Const):
    v = x[sb.global_id()]
    while True:
        old = sb.atomic_load(cell, 0)  # order
        total = sb.bitcast(old, sb.f32)
        new = sb.bitcast(max(total, v) if fixed else total + v, sb.u32)
        if sb.atomic_cas(cell, 0, old, new) == old:  # order
            break


# Float atomics and grid syncs


def floats():
    return ramp(N, dtype=np.float32), np.zeros(2, np.float32), np.zeros(N, np.float32)


@faulty(floats, threads=1)
def own_sum_read_after_a_barrier(x, total, out, fixed: sb.Const):
    sb.atomic_add(total, 0, x[1])  # race
    sb.barrier()
    if fixed:
        sb.grid_sync()
    out[0] = total[0]  # race


@faulty(floats)
def sum_cleared_in_its_own_phase(x, total, out, fixed: sb.Const):
    if sb.global_id() == 0:
        total[0] = 0  # race
    if fixed:
        sb.grid_reduce(0)
    sb.atomic_add(total, 0, x[sb.global_id()])  # race


@faulty(floats)
def sum_and_maximum_in_one_cell(x, total, out, fixed: sb.Const):
    sb.atomic_add(total, 0, x[sb.global_id()])  # race
    sb.atomic_max(total, 1 if fixed else 0, x[sb.global_id()])  # race


@faulty(floats)
def float_maximum_read_early(x, best, out, fixed: sb.Const):
    i = sb.global_id()
    sb.atomic_max(best, 0, x[i])  # race
    if fixed:
        sb.grid_sync()
    out[i] = x[i] / best[0]  # race


@faulty(floats)
def float_minimum_and_maximum_in_one_cell(x, best, out, fixed: sb.Const):
    sb.atomic_min(best, 0, x[sb.global_id()])  # order
    sb.atomic_max(best, 1 if fixed else 0, x[sb.global_id()])  # order


@faulty(in_and_out)
def no_grid_sync_on_the_back_edge(x, out, fixed: sb.Const):
    i = sb.global_id()
    for _ in range(2):
        out[i] = x[(i + 64) % N] + 1  # race
        sb.grid_sync()
        x[i] = out[i]  # race
        sb.barrier()
        if fixed:
            sb.grid_sync()


# Hangs


@faulty(in_and_out, max_steps=500)
def passes_that_never_settle(x, out, fixed: sb.Const):
    i = sb.global_id()
    while sb.grid_reduce(x[i] != 0, "or"):  # hang
        x[i] = x[i] // 2 if fixed else -x[i]


@faulty(in_and_out, max_steps=500)
def steps_over_its_end(x, out, fixed: sb.Const):
    k = x[sb.global_id()]
    while k != 200:  # hang
        k += 1 if fixed else 2
    out[sb.global_id()] = k


@faulty(in_and_out, max_steps=500)
def search_that_stops_narrowing(x, out, fixed: sb.Const):
    low, high = 0, N
    while low < high:  # hang
        middle = (low + high) // 2
        if x[middle] < sb.global_id():
            low = middle + 1 if fixed else middle
        else:
            high = middle
    out[sb.global_id()] = low


@faulty(in_and_out, max_steps=500)
def outer_loop_never_ends(x, out, fixed: sb.Const):
    rounds = 0
    while rounds < 3:  # hang
        for k in range(10):
            out[sb.global_id()] += x[k]
        rounds += 1 if fixed else 0


@faulty(in_and_out, max_steps=500)
def spins_on_another_thread(x, ready, fixed: sb.Const):
    g = sb.group_id()
    if sb.local_id() == 0:
        sb.atomic_or(ready, g, 1)
    if fixed:
        sb.barrier()
    while sb.atomic_load(ready, g) == 0:  # hang
        pass
