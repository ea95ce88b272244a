"""Read a file's bytes on the host, eight at a time.

`words[i]` is the eight bytes from i on, the first lowest. Groups have one thread.
"""

import numpy as np

import samebits as sb
from samebits.graph.kernels.chunks import share

MARGIN = 16  # the bytes that may be read past a block's end

_EACH_BYTE = 0x0101010101010101
_POWERS = tuple(10**exponent for exponent in range(19))
_LINE_FEED, _MINUS, _SPACE, _TAB, _ZERO = b"\n- \t0"
_MOST_EXACT_DIGITS = 15  # such a number and a power of ten are exact in f64, so dividing rounds once


@sb.func
def _byte(words, at):
    return sb.i64(words[at] & 0xFF)


@sb.func
def _eight_digits(words, at):
    """The value of up to eight digits, and their count."""
    digits = words[at] ^ 0x30 * _EACH_BYTE
    count = sb.i64(sb.ctz((digits | digits + 0x76 * _EACH_BYTE) & 0x80 * _EACH_BYTE)) // 8
    digits <<= sb.u64(64 - 8 * count)
    digits = (digits * 10 + (digits >> 8)) & 0x00FF00FF00FF00FF
    digits = (digits * 100 + (digits >> 16)) & 0x0000FFFF0000FFFF
    return sb.i64(sb.u32(digits * 10000 + (digits >> 32))), count


@sb.func
def _digits(words, at):
    """The same for up to 16."""
    value, count = _eight_digits(words, at)
    if count == 8:
        low, more = _eight_digits(words, at + 8)
        return value * _POWERS[more] + low, 8 + more
    return value, count


@sb.func
def _number(words, at, point):
    """Gives the value, where it ends, and whether it is plain."""
    is_negative = _byte(words, at) == _MINUS
    value, count = _digits(words, at + is_negative)
    stop, decimals = at + is_negative + count, 0
    if _byte(words, stop) == point:
        fraction, decimals = _digits(words, stop + 1)
        value, stop = value * _POWERS[decimals] + fraction, stop + 1 + decimals
    size = sb.f64(value) / sb.f64(_POWERS[decimals])
    return -size if is_negative else size, stop, count > 0 and count + decimals <= _MOST_EXACT_DIGITS


@sb.kernel(bounds="unchecked")
def parse_plain_rows(words, blocks, columns, fields: sb.Const, tag, separator, point, is_plain):
    """A group for each block, which is where it starts, where it ends and its first row.

    `fields` has each field's place in `columns`, or "tag", or None for a number that is not wanted.
    """
    at, end, row = blocks[sb.group_id()]
    other, fits = _TAB if separator == _SPACE else separator, True
    while fits and at < end:
        for position, field in enumerate(fields):
            if fits:
                if field == "tag":
                    fits, at = _byte(words, at) == tag, at + 1
                elif field is not None and columns[field].dtype != sb.f64:
                    label, count = _digits(words, at)
                    columns[field][row] = label
                    fits = (count == 1) | ((count > 1) & (_byte(words, at) != _ZERO))
                    fits, at = fits & (label <= np.iinfo(columns[field].dtype).max), at + count
                else:
                    value, at, fits = _number(words, at, point)
                    if field is not None:
                        columns[field][row] = value
                follower = _byte(words, at)
                if position == len(fields) - 1:
                    fits &= follower == _LINE_FEED
                else:
                    fits &= (follower == separator) | (follower == other)
                at += 1
        row += 1
    is_plain[sb.group_id()] = fits


@sb.func
def _part(words, at, stop):
    """The bytes from `at` that lie before `stop`, which is above it."""
    return words[at] << sb.u64(max(8 * (at + 8 - stop), 0))


@sb.kernel(bounds="unchecked")
def hash_texts(words, offsets, seed, hashes):
    for i in range(*share(len(hashes))):
        start, stop = offsets[i], offsets[i + 1]
        mixed = sb.u64(stop - start)
        for at in range(start, stop, 8):
            part = (mixed ^ _part(words, at, stop)) + seed
            mixed = part * (seed | 1) ^ sb.mulhi(part, sb.u64(0x9E3779B97F4A7C15))
        hashes[i] = mixed


@sb.kernel(bounds="unchecked")
def compare_texts(words, offsets, numbers, known, known_offsets, differ):
    """Whether any text is unlike the `known` one that has its number."""
    difference = sb.u64(0)
    for i in range(*share(len(numbers))):
        start, first = offsets[i], known_offsets[numbers[i]]
        length, wanted = offsets[i + 1] - start, known_offsets[numbers[i] + 1] - first
        difference |= sb.u64(length ^ wanted)
        for done in range(0, min(length, wanted), 8):
            difference |= _part(words, start + done, start + length) ^ _part(
                known, first + done, first + length
            )
    differ[sb.group_id()] = difference != 0
