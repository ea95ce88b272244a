"""Where the integer limbs of an array's exact sums lie in its ledger.

A cell's sum is a row of signed 64-bit limbs, 32 bits of weight apart: 11 for an f32 and 68 for an f64. Most
addends land in the *home* limbs, so a large ledger has room in each cell only for a *window* of limbs around
those. Other addends go to the nodes of `outliers.py`.

A ledger has a flag for each page of cells, then copies of the planes, and then the nodes. There is a plane
for each limb of the window. The one below them holds marks, which say which limbs and special values a cell
has taken, and the one above them links each cell to its nodes. An f64's planes are interleaved in pairs, so
that most updates touch one cache line.
"""

from __future__ import annotations

from typing import NamedTuple

from samebits.ir.nodes import Const
from samebits.ir.types import F32, Type

PAGE = 256  # cells
PLANE_PADDING = 8  # keeps a plane's size from being a power of two, which caches dislike

# Added to an addend's exponent field. It puts magnitudes from 2^-20 to 2^11 into one limb.
BIAS = 21

# How far windows reach to each side of the home limbs. They are odd, so that marks and links complete pairs.
_REACHES = (3, 1)


def limb_count(type_: Type) -> int:
    return 11 if type_ is F32 else 68


def limbs_per_add(type_: Type) -> int:
    return 1 if type_ is F32 else 2


def exponent_of_one(type_: Type) -> int:
    return Const.of(type_, 1.0).bits >> type_.fraction_bits


def home_limbs(type_: Type) -> range:
    first = (exponent_of_one(type_) + BIAS) >> 5
    return range(first, first + limbs_per_add(type_))


class Window(NamedTuple):
    type: Type
    limbs: range

    @staticmethod
    def whole(type_: Type) -> Window:
        return Window(type_, range(limb_count(type_)))

    @staticmethod
    def choices(type_: Type) -> list[Window]:
        """From the widest to the narrowest."""
        home = home_limbs(type_)
        parts = (Window(type_, range(home.start - reach, home.stop + reach)) for reach in _REACHES)
        return [Window.whole(type_), *parts]

    @property
    def has_outliers(self) -> bool:
        return len(self.limbs) < limb_count(self.type)

    @property
    def marks(self) -> int:
        """Like `links`, the number of the limb whose place this plane takes."""
        return self.limbs.start - 1

    @property
    def links(self) -> int:
        return self.limbs.stop

    @property
    def planes(self) -> range:
        """Those of one copy, numbered like limbs."""
        return range(self.marks & -limbs_per_add(self.type), self.limbs.stop + self.has_outliers)

    @property
    def node_words(self) -> int:
        return 1 + limbs_per_add(self.type)

    def dense_words(self, cells: int, copies: int) -> int:
        """Those before the nodes."""
        pages = -(-cells // PAGE)
        return (pages | 7) + 1 + copies * len(self.planes) * (pages * PAGE + PLANE_PADDING)
