"""A `MultiplyTile` on Hopper's tensor cores: a loop that multiplies one slab of k while later ones arrive.

Where each warp has 16 whole rows of the tile, four of them at a time use `wgmma`, which reads shared memory
itself and runs while they go on. Other tiles, and all of f64, use `mma` on fragments in registers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from samebits.backends.cuda.assembly import Word, as_reg, assemble, fields
from samebits.backends.cuda.slabs import PANEL_BYTES, Rows, Slab, shared_pointer
from samebits.backends.llvm.code import Code, Pointer, Reg, StackSlot, integer
from samebits.ir.nodes import SUBGROUP_SIZE, MultiplyTile, Tile
from samebits.ir.types import BF16, F16, F64, I8, I64, U32, U64

_SWIZZLE_BYTES = 8 * PANEL_BYTES  # the pattern repeats after these, counted from address 0
_WARP_GROUP = 4 * SUBGROUP_SIZE

# By the factors' type: the k of one instruction, and the types of its totals and factors.
_INSTRUCTIONS = {
    F16: (16, "f32", "f16"),
    BF16: (16, "f32", "bf16"),
    I8: (32, "s32", "s8"),
    F64: (8, "f64", "f64"),
}


def staging_bytes(tile: Tile) -> int:
    return tile.stages * (tile.height + tile.width) * tile.depth_bytes + _SWIZZLE_BYTES


def emit_tile_product(
    code: Code, product: MultiplyTile, a: Rows, b: Rows, totals: Pointer, staging: Pointer, thread: Reg
) -> None:
    tile = product.tile
    spans_rows = (tile.rows, tile.across) == (16, 1) and tile.threads % _WARP_GROUP == 0
    kind = _WarpGroups if spans_rows and a.type is not F64 else _Warps
    kind(code, product, a, b, Word(code, thread)).run(totals, staging)


@contextmanager
def _steps(code: Code, exists: Callable[[Reg], Reg]) -> Iterator[Reg]:
    """A loop over step 0, and the later ones that exist."""
    counter, turn = StackSlot(code), code.new_block()
    counter.set(integer(U32, 0))
    code.jump(turn)
    code.start(turn)
    yield counter.get()
    counter.set(code.binary("add", counter.get(), 1))
    code.go_on_if(code.invert(exists(counter.get())), turn)


class _Pipeline:
    """Totals are listed as instructions take them: by 16 rows, then 8 columns, then 8 rows, then columns."""

    in_flight = 0  # slabs that may still be read after their turn

    def __init__(self, code: Code, product: MultiplyTile, a: Rows, b: Rows, thread: Word) -> None:
        self._code, self._product, self._thread, self._type, self._length = (
            code,
            product,
            thread,
            a.type,
            a.length,
        )
        self._tile = tile = product.tile
        self._a = Slab(code, a, tile.height, tile, 0)
        self._b = Slab(code, b, tile.width, tile, self._a.nbytes)
        self._k, self._total_name, self._factor_name = _INSTRUCTIONS[a.type]

    def run(self, memory: Pointer, staging: Pointer) -> None:
        code, tile, type_ = self._code, self._tile, self._product.totals.type
        rows, columns = tile.totals
        cells = [
            code.offset(memory, integer(I64, ((top + r) * columns + left + c) * type_.size))
            for top in range(0, rows, 2)
            for left in range(0, columns, 2)
            for r in range(2)
            for c in range(2)
        ]
        base = Word(code, code.resize(code.address(staging), U32))
        base = (base + (_SWIZZLE_BYTES - 1)) // _SWIZZLE_BYTES * _SWIZZLE_BYTES
        stage_bytes, ahead = self._a.nbytes + self._b.nbytes, tile.stages - 1 - self.in_flight

        def load() -> list[Reg]:
            return [code.load(cell, type_, 1, type_.size) for cell in cells]

        def store(totals: list[Reg]) -> None:
            for cell, total in zip(cells, totals, strict=True):
                code.store(cell, total, type_.size)

        def stage_of(step: Reg) -> Word:
            return base + Word(code, code.resize(code.binary("urem", step, tile.stages), U32)) * stage_bytes

        def fetch(step: Reg) -> None:
            stage, step = stage_of(step), code.resize(step, I64)
            fetched = code.new_block()
            code.go_on_if(code.compare("sgt", self._left_at(step), 0), fetched, likely=True)
            for slab in (self._a, self._b):
                slab.fetch(self._thread, stage, step)
            code.jump(fetched)
            code.start(fetched)
            assemble(code, "cp.async.commit_group;")

        with _steps(code, lambda step: code.compare("ult", step, ahead)) as step:
            fetch(step)
        store(self._settled(load()))
        with _steps(code, lambda step: code.compare("sgt", self._left_at(step), 0)) as step:
            assemble(code, f"cp.async.wait_group {ahead - 1};")
            self._meet()
            store(
                self._multiply(load(), stage_of(step), step, partial(fetch, code.binary("add", step, ahead)))
            )
        store(self._settled(load()))
        assemble(code, "cp.async.wait_all; bar.sync 0;")

    def _left_at(self, step: Reg) -> Reg:
        """How much of k remains."""
        code = self._code
        return code.binary("sub", self._length, code.binary("mul", code.resize(step, I64), self._a.depth))

    def _meet(self) -> None:
        assemble(self._code, "bar.sync 0;")

    def _settled(self, totals: list[Reg]) -> list[Reg]:
        return totals

    def _multiply(self, totals: list[Reg], stage: Word, step: Reg, fetch: Callable[[], None]) -> list[Reg]:
        """One slab's products. `fetch` is called once, where the units have other work meanwhile."""
        raise NotImplementedError


class _Warps(_Pipeline):
    def _multiply(self, totals: list[Reg], stage: Word, step: Reg, fetch: Callable[[], None]) -> list[Reg]:
        code, tile, warp = self._code, self._tile, self._thread // SUBGROUP_SIZE
        types = ".".join((self._total_name, self._factor_name, self._factor_name, self._total_name))
        operands = f"{fields(0, 4)}, {fields(4, 4)}, {fields(8, 2)}, {fields(0, 4)}"
        text = f"mma.sync.aligned.m16n8k{self._k}.row.col.{types} {operands};"
        for k in range(0, self._a.depth, self._k):
            lefts = self._fragments(self._a, stage, warp // tile.across * tile.rows, tile.rows, k)
            rights = self._fragments(self._b, stage, warp % tile.across * tile.columns, tile.columns, k)
            if self._type is F64:
                rights = self._signed(rights, step, k)
            updated: list[Reg] = []
            for upper, lower in zip(lefts[::2], lefts[1::2], strict=True):
                for right in rights:
                    factors = upper[0], lower[0], upper[1], lower[1], *right
                    updated += assemble(code, text, *factors, updates=totals[len(updated) :][:4])
            totals = updated
            if k == 0:
                fetch()
        return totals

    def _fragments(self, slab: Slab, stage: Word, first: Word, rows: int, k: int) -> list[list[Reg]]:
        """For each 8 rows, a thread's registers of the two halves of an instruction's k."""
        code, lane, half = self._code, self._thread % SUBGROUP_SIZE, self._k // 2
        if self._type is F64:
            address = slab.address(stage, first + lane // 4, lane % 4)
            return [
                [
                    code.load(shared_pointer(slab.moved(address, row, k + part)), F64, 1, 8)
                    for part in (0, half)
                ]
                for row in range(0, rows, 8)
            ]
        count = min(rows // 4, 4)  # of matrices, whose lines each have a lane to point at them
        row, within = slab.in_lines(lane % 8)
        address = slab.address(stage, first + lane // 8 % count // 2 * 8 + row, lane // 8 % 2 * half + within)
        turn = "" if slab.is_along_k else ".trans"
        text = f"ldmatrix.sync.aligned.m8n8.x{count}{turn}.shared.b16 {fields(0, count)}, [${count}];"
        words = [
            word
            for top in range(0, rows, 16)
            for word in assemble(code, text, slab.moved(address, top, k).reg, makes=count)
        ]
        return [words[at : at + 2] for at in range(0, len(words), 2)]

    def _signed(self, rights: list[list[Reg]], step: Reg, k: int) -> list[list[Reg]]:
        """Past the last k, the factor is -0: a link that adds +0 would change a total of -0."""
        code, left = self._code, self._left_at(step)
        signs = []
        for part in (0, 4):
            is_past = code.compare("sle", left, code.resize((self._thread % 4 + k + part).reg, I64))
            sign = integer(U64, F64.sign_bit)
            signs.append(sign if self._product.subtracts else code.select(is_past, sign, sign.like(0)))
        return [
            [
                code.convert("bitcast", code.binary("xor", code.convert("bitcast", factor, U64), sign), F64)
                for factor, sign in zip(right, signs, strict=True)
            ]
            for right in rights
        ]


class _WarpGroups(_Pipeline):
    in_flight = 1

    def _meet(self) -> None:
        assemble(self._code, "fence.proxy.async.shared::cta;")  # `wgmma` reads by another path
        super()._meet()

    def _settled(self, totals: list[Reg]) -> list[Reg]:
        return assemble(self._code, "wgmma.wait_group.sync.aligned 0;", updates=totals)

    def _multiply(self, totals: list[Reg], stage: Word, step: Reg, fetch: Callable[[], None]) -> list[Reg]:
        code, a, b, count = self._code, self._a, self._b, len(totals)
        types = ".".join((self._total_name, self._factor_name, self._factor_name))
        options = "1" if self._type is I8 else f"1, 1, 1, {int(not a.is_along_k)}, {int(not b.is_along_k)}"
        shape = f"m64n{self._tile.width}k{self._k}"
        operands = f"{fields(0, count)}, ${count}, ${count + 1}, {options}"
        # The shuffle shows ptxas that a warp's threads have the same.
        args = integer(U32, -1), (self._thread // _WARP_GROUP).reg, as_reg(0), as_reg(31)
        top = Word(code, Reg(U32, 1, code.call("i32", "llvm.nvvm.shfl.sync.idx.i32", *args))) * 64
        fetch()
        assemble(code, "wgmma.fence.sync.aligned;")
        for k in range(0, a.depth, self._k):
            factors = self._descriptor(a, stage, top, k), self._descriptor(b, stage, 0, k)
            text = f"wgmma.mma_async.sync.aligned.{shape}.{types} {operands};"
            totals = assemble(code, text, *factors, updates=totals)
        assemble(code, "wgmma.commit_group.sync.aligned;")
        return assemble(code, f"wgmma.wait_group.sync.aligned {self.in_flight};", updates=totals)

    def _descriptor(self, slab: Slab, stage: Word, row: Word | int, k: int) -> Reg:
        """In units of 16 bytes: the start, the step between panels, and that between eights of lines."""
        code = self._code
        start = slab.address(stage, row, 0) // 16 + slab.offset(0, k) // 16
        layout = (
            (1 if slab.is_along_k else slab.panel_bytes // 16) << 16 | _SWIZZLE_BYTES // 16 << 32 | 1 << 62
        )
        return code.binary("or", code.resize((start % (1 << 14)).reg, U64), layout)
