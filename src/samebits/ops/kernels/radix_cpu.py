"""One pass of a radix sort for CPUs: scalar code, with a group of one thread for each chunk of a row.

`source` and `target` are pairs of words and indices. Indices of None in `source` stand for positions, and
a None in `target` is not wanted. `counts` has a row of digits for each chunk, or is None if rows are whole.
"""

import samebits as sb
from samebits.ops.kernels.keys import DIGITS, digit_of

_WAYS = 4  # neighbours count in separate tables, so that equal digits do not wait for each other


@sb.func
def _tally(tallies, words, start, stop, order, shift):
    whole = stop - (stop - start) % _WAYS
    for i in range(start, whole, _WAYS):
        for way in sb.unroll(range(_WAYS)):
            tallies[way, digit_of(words[i + way], order, shift)] += 1
    for i in range(whole, stop):
        tallies[0, digit_of(words[i], order, shift)] += 1


@sb.kernel(bounds="unchecked")
def count_digits(words, counts, order, shift, chunk_length):
    row, chunk = sb.group_id()
    start = chunk * chunk_length
    tallies = sb.local((_WAYS, DIGITS), sb.u32)
    _tally(tallies, words[row], start, min(start + chunk_length, words.shape[1]), order, shift)
    for digit in range(DIGITS):
        counts[row, chunk, digit] = sum(tallies[way, digit] for way in range(_WAYS))


@sb.func
def _move(source, target, row, i, slot, word):
    if target[0] is not None:
        target[0][row, slot] = word
    if target[1] is not None:
        target[1][row, slot] = i if source[1] is None else source[1][row, i]


@sb.kernel(bounds="unchecked")
def scatter_by_digit(source, target, counts, order, shift, chunk_length):
    row, chunk = sb.group_id()
    words = source[0][row]
    start = chunk * chunk_length
    stop = min(start + chunk_length, len(words))
    slots = sb.local(DIGITS, sb.i64)
    taken = 0
    if counts is None:
        tallies = sb.local((_WAYS, DIGITS), sb.u32)
        _tally(tallies, words, start, stop, order, shift)
        for digit in range(DIGITS):
            slots[digit] = taken
            taken += sb.i64(sum(tallies[way, digit] for way in range(_WAYS)))
    else:
        for digit in range(DIGITS):
            for other in range(counts.shape[1]):
                if other == chunk:
                    slots[digit] = taken
                taken += sb.i64(counts[row, other, digit])
    # Two at a time: a slot is then read again from memory half as often when digits repeat.
    for i in range(start, stop - 1, 2):
        first, second = words[i], words[i + 1]
        first_digit, second_digit = digit_of(first, order, shift), digit_of(second, order, shift)
        first_slot = slots[first_digit]
        second_slot = slots[second_digit] + (first_digit == second_digit)
        slots[first_digit] = first_slot + 1
        slots[second_digit] = second_slot + 1
        _move(source, target, row, i, first_slot, first)
        _move(source, target, row, i + 1, second_slot, second)
    if (stop - start) % 2 == 1:
        last = words[stop - 1]
        _move(source, target, row, stop - 1, slots[digit_of(last, order, shift)], last)
