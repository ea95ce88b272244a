"""Stage an operand of a `MultiplyTile` in shared memory, a slab of k at a time.

A slab keeps the operand's direction: its *lines* run along k or along the rows, whichever lies along memory.
Lines are cut into panels of up to 128 bytes, and the units of each line are swizzled: permuted by the line's
number, so that eight lines meet no bank twice. That is the layout that `wgmma` reads.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from samebits.backends.cuda.assembly import Word, as_reg, assemble
from samebits.backends.llvm.code import Code, Pointer, Reg, integer
from samebits.ir.nodes import Tile
from samebits.ir.types import F64, I8, I32, I64, U32, Type

SHARED_SPACE = 3
PANEL_BYTES = 128
_VECTOR_BYTES = 16


class Rows(NamedTuple):
    """A matrix in global memory, from a tile's first row on. Strides are in bytes."""

    type: Type
    pointer: Pointer
    row_stride: int | Reg
    k_stride: int | Reg
    height: Reg
    length: Reg
    alignment: int  # divides the address, and each stride that is not one element


class Slab:
    """`start` is its place in each stage."""

    def __init__(self, code: Code, source: Rows, rows: int, tile: Tile, start: int) -> None:
        self._code, self._source, self._rows, self._threads = code, source, rows, tile.threads
        self._start, self._size, self._is_cached = start, source.type.size, tile.is_cached
        self.depth = tile.depth_bytes // self._size
        # No instruction transposes bytes.
        self.is_along_k = (
            source.type is I8 or source.k_stride == self._size or source.row_stride != self._size
        )
        self._lines, self._line_length = self._turned(rows, self.depth)
        self._pitch = min(self._line_length * self._size, PANEL_BYTES)
        self.panel_bytes = self._lines * self._pitch
        self.nbytes = rows * tile.depth_bytes

    def _turned(self, row: Any, k: Any) -> tuple[Any, Any]:
        """From a row and a k to a line and a place in it, or back."""
        return (row, k) if self.is_along_k else (k, row)

    def offset(self, row: Any, k: Any) -> Any:
        """An element's byte in the slab, for ints or `Word`s."""
        line, item = self._turned(row, k)
        byte, unit = item * self._size, 32 if self._source.type is F64 else _VECTOR_BYTES
        plain = byte // self._pitch * self.panel_bytes + line * self._pitch + byte % self._pitch
        return plain ^ plain // PANEL_BYTES % (self._pitch // unit) * unit

    def address(self, stage: Word, row: Word | int, k: Word | int) -> Word:
        address: Word = stage + self._start + self.offset(row, k)
        return address

    def moved(self, address: Word, rows: int, ks: int) -> Word:
        """Further on, by distances that share no bit with the position. Most of it folds into the access."""
        panels, within = divmod(self.offset(rows, ks), PANEL_BYTES)
        moved: Word = (address ^ within) + panels * PANEL_BYTES
        return moved

    def in_lines(self, lane: Word) -> tuple[Word | int, Word | int]:
        """The row and the k that lie this many lines on."""
        return self._turned(lane, 0)

    def fetch(self, thread: Word, stage: Word, step: Reg) -> None:
        """Start copying a thread's share of the `step`-th slab. What lies outside the matrix becomes zero."""
        code, source, copy = self._code, self._source, partial(self._copy_share, thread, stage, step)
        has_all_ks = code.compare(
            "sle", code.binary("mul", code.binary("add", step, 1), self.depth), source.length
        )
        is_whole = code.binary("and", code.compare("sge", source.height, self._rows), has_all_ks)
        code.either(is_whole, partial(copy, is_whole=True), partial(copy, is_whole=False))

    def _copy_share(self, thread: Word, stage: Word, step: Reg, *, is_whole: bool) -> None:
        code, source, size = self._code, self._source, self._size
        is_packed = self._turned(source.row_stride, source.k_stride)[1] == size
        together = _VECTOR_BYTES // size if is_packed and source.alignment >= _VECTOR_BYTES else 1
        across = min(self._line_length // together, self._threads)
        line, item = thread // across, thread % across * together
        first_k = code.binary("mul", step, self.depth)
        lines_left, items_left = self._turned(
            self._at_most(source.height, self._rows),
            self._at_most(code.binary("sub", source.length, first_k), self.depth),
        )
        row, k = self._turned(line, item)
        origin = self._element(source.pointer, code.resize(row.reg, I64), code.resize(k.reg, I64))
        origin, target = self._element(origin, integer(I64, 0), first_k), self.address(stage, row, k)

        def present(down: int, further: int) -> Reg:
            items = code.intrinsic("smin", (items_left - item - further).reg, as_reg(together))
            nbytes = code.binary("mul", code.intrinsic("smax", items, as_reg(0)), size)
            return code.select(code.compare("sgt", (lines_left - line).reg, down), nbytes, as_reg(0))

        for further in range(0, self._line_length, across * together):
            for down in range(0, self._lines, self._threads // across):
                rows, ks = self._turned(down, further)
                self._copy(
                    self.moved(target, rows, ks),
                    self._element(origin, integer(I64, rows), integer(I64, ks)),
                    together * size,
                    as_reg(together * size) if is_whole else present(down, further),
                )

    def _at_most(self, count: Reg, most: int) -> Word:
        code = self._code
        return Word(code, code.resize(code.intrinsic("smin", count, count.like(most)), U32))

    def _element(self, pointer: Pointer, row: Reg, k: Reg) -> Pointer:
        code, source = self._code, self._source
        pointer = code.offset(pointer, code.binary("mul", row, source.row_stride))
        return code.offset(pointer, code.binary("mul", k, source.k_stride))

    def _copy(self, target: Word, source: Pointer, nbytes: int, present: Reg) -> None:
        code, bits, alignment = self._code, self._source.type.unsigned, self._source.alignment
        if nbytes >= I32.size and alignment >= nbytes:
            cache = "cg" if nbytes == _VECTOR_BYTES and not self._is_cached else "ca"
            text = f"cp.async.{cache}.shared.global [$0], [$1], {nbytes}, $2;"
            assemble(code, text, target.reg, source, present)
            return
        exists = code.compare("ne", present, 0)
        safe = source._replace(name=code.define(f"select {exists}, {source}, {self._source.pointer}"))
        element = code.load(safe, bits, 1, min(alignment, nbytes))
        code.store(shared_pointer(target), code.select(exists, element, element.like(0)), nbytes)


def shared_pointer(address: Word) -> Pointer:
    pointer = address.code.define(f"inttoptr {address.reg} to ptr addrspace({SHARED_SPACE})")
    return Pointer(pointer, SHARED_SPACE)
