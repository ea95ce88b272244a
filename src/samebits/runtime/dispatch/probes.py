"""Say, as words to look for in memory, which calls are like a given one. The CPU's shortcut tests them."""

from __future__ import annotations

import ctypes
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from samebits.backends.cpu.shortcut import AS_INTEGER, CALL, Probe
from samebits.backends.protocol import SMALL
from samebits.runtime.array import Array
from samebits.runtime.launch import is_small

_WORD, _C_INT = 8, (1 << 32) - 1
# Offsets in objects, all of which C extensions compile in. `_PAYLOAD` is a float's value or a tuple's length.
_TYPE, _PAYLOAD, _ITEMS = object.__basicsize__ - _WORD, object.__basicsize__, tuple.__basicsize__
_NDIM, _SHAPE, _STRIDES, _DTYPE, _FLAGS = (_PAYLOAD + _WORD * field for field in (1, 2, 3, 5, 6))


class Likeness:
    """`probes` pass for a call `(arguments, *options)` only if it has the summary and options of this one.

    `word_count` is that of the program's parameters. A constant must be the very same object.
    """

    def __init__(
        self, arguments: tuple[Any, ...], constants: Collection[int], options: Sequence[Any], word_count: int
    ) -> None:
        self.probes: list[Probe] = []
        self._kept: list[object] = []  # so that no other object takes an address that a probe looks for
        self._words = iter(range(word_count))
        self._registers = word_count
        for position, option in enumerate(options, 1):
            self._equal(CALL, _WORD * position, option)
        whole = self._tuple(CALL, 0, arguments)
        for position, argument in enumerate(arguments):
            describe = self._equal if position in constants else self._argument
            describe(whole, _ITEMS + _WORD * position, argument)

    def _read(self, source: int, offset: int, *, target: int | None = None, **test: int) -> int:
        if target is None:
            target, self._registers = self._registers, self._registers + 1
        self.probes.append(Probe(source, offset, target=target, **test))
        return target

    def _expect(self, source: int, offset: int, word: int, mask: int = -1) -> None:
        self._read(source, offset, mask=mask, least=word, span=0)

    def _same(self, source: int, offset: int, value: object) -> None:
        self._kept.append(value)
        self._expect(source, offset, id(value))

    def _typed(self, source: int, offset: int, value: object, target: int | None = None) -> int:
        register = self._read(source, offset, target=target)
        self._same(register, _TYPE, type(value))
        return register

    def _tuple(self, source: int, offset: int, value: tuple[Any, ...]) -> int:
        register = self._typed(source, offset, value)
        self._expect(register, _PAYLOAD, len(value))
        return register

    def _equal(self, source: int, offset: int, value: object) -> None:
        if type(value) is int and is_small(value):
            self._expect(self._typed(source, offset, value), AS_INTEGER, value)
        elif type(value) is tuple:
            register = self._tuple(source, offset, value)
            for position, item in enumerate(value):
                self._equal(register, _ITEMS + _WORD * position, item)
        else:
            self._same(source, offset, value)

    def _argument(self, source: int, offset: int, value: Any) -> None:
        if isinstance(value, tuple):
            register = self._tuple(source, offset, value)
            for position, item in enumerate(value):
                self._argument(register, _ITEMS + _WORD * position, item)
        elif isinstance(value, Array):
            register = self._typed(source, offset, value)
            self._same(register, _slot_of(value, value._place), value._place)
            self._argument(register, _slot_of(value, value._view), value._view)
        elif isinstance(value, np.ndarray):
            self._array(self._typed(source, offset, value, next(self._words)), value)
        elif isinstance(value, int | np.integer):
            limits = {"least": 1 - SMALL, "span": 2 * SMALL - 2} if is_small(value) else {}
            self._read(self._typed(source, offset, value), AS_INTEGER, target=next(self._words), **limits)
        elif isinstance(value, complex | np.complex64):
            register, size = self._typed(source, offset, value), np.dtype(type(value)).itemsize // 2
            for part in (0, size):  # Python's allocator rounds an object up to 16 bytes, so a word fits
                self._read(register, _PAYLOAD + part, target=next(self._words), mask=(1 << 8 * size) - 1)
        elif isinstance(value, float | np.generic):
            bits = (1 << 8 * np.dtype(type(value)).itemsize) - 1
            self._read(self._typed(source, offset, value), _PAYLOAD, target=next(self._words), mask=bits)
        else:
            self._same(source, offset, value)

    def _array(self, register: int, array: np.ndarray[Any, Any]) -> None:
        self._same(register, _DTYPE, array.dtype)
        self._expect(register, _FLAGS, array.flags.num & _C_INT, _C_INT)
        self._expect(register, _NDIM, array.ndim, _C_INT)
        for field, numbers in ((_SHAPE, array.shape), (_STRIDES, array.strides)):
            start = self._read(register, field)
            for axis, number in enumerate(numbers):
                self._expect(start, _WORD * axis, number)


def _slot_of(owner: object, held: object) -> int:
    words = (ctypes.c_size_t * (type(owner).__basicsize__ // _WORD)).from_address(id(owner))
    return _WORD * list(words).index(id(held))
