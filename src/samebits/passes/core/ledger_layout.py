"""Where the exact sums of an array's cells lie in its ledger, which is all zeros between launches.

A cell's sum is two doubles, *high* and *low*, and a *link* to the integer limbs of whatever those could not
take. A ledger has flag words for each page of cells, then copies of three planes, and then room for limbs.

    f32:    high high ...           low low ...         link link ...
    f64:    high low high low ...                       link link ...

So a usual add touches one cache line: an f32 seldom needs its low double, and an f64 nearly always does.
A hashed ledger (`hashing.py`) has one more plane before the limbs, for its tags.
"""

from __future__ import annotations

from enum import IntEnum

from samebits.ir.types import F32, Type

PAGE_BITS = 8
PAGE = 1 << PAGE_BITS  # cells
PLANES = 3
NODE_WORDS = 3  # a link and two limbs
LIMB_BITS = 7  # of a link, below the number of its node
KEYS = 128  # see `repeating.py`
_PLANE_PADDING = 8  # keeps a plane's size from being a power of two, which caches dislike


class Word(IntEnum):
    """Each ledger's scratch words."""

    ADDRESS = 0
    PAGE_LIST = 1
    OWNER = 2  # whose counts it uses: arguments that are one and the same array share a ledger
    PLANE = 3  # the words in each
    COPIES = 4
    NODES = 5  # for which there is room; with none, there is a table of all limbs of each cell


class Flag(IntEnum):
    """Each page's words, which have a bit for each private copy. Shared copies all have the lowest."""

    TOUCHED = 0  # it has taken adds
    DEEP = 1  # some reached the words that are seldom used
    TAKES_ROWS = 2  # it and the next, into which a row may cross, both count as touched


class Count(IntEnum):
    """What a phase counts for each ledger."""

    PAGES = 0
    NODES = 1
    FIRST_KEY = 2  # of those that are due: see `repeating.py`
    HALVINGS = 3  # of their number


def limbs_of(type_: Type) -> range:
    """Those that sums of a type can reach. Limb k weighs 2^(32 k - 1075)."""
    return range(27, 40) if type_ is F32 else range(68)


def usual_words(type_: Type) -> int:
    """How many doubles of a cell most adds change."""
    return 1 if type_ is F32 else 2


def page_count(cells: int) -> int:
    """With one to spare, since a row marks the page after its own."""
    return -(-cells // PAGE) + 1


def plane_words(cells: int) -> int:
    return page_count(cells) * PAGE + _PLANE_PADDING


def dense_words(cells: int, copies: int, is_hashed: bool) -> int:
    """Those before the limbs."""
    planes = copies * PLANES + is_hashed
    return (len(Flag) * (page_count(cells) + 1) | 7) + 1 + planes * plane_words(cells)
