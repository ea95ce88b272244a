"""What earlier traces of a function have taught: which numbers change, and which values Python must see.

A trace keeps all the loops it can, and takes each number that has changed before as a run-time value. If
Python then needs one of those values, the function is traced again with the loop unrolled, or the number
fixed. The last resort is a cautious trace, which unrolls and fixes all that it can. No choice changes a bit.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple

from samebits.errors import Error
from samebits.introspection.keys import constant_key

_MOST_NUMBERS = 1 << 12


@dataclass
class NumberHistory:
    """Of the numbers that a function reads from outside, by how the user would write each."""

    last: dict[str, object] = field(default_factory=dict)
    changing: set[str] = field(default_factory=set)
    needed: set[str] = field(default_factory=set)  # by Python, or for a shape


class Raising(NamedTuple):
    """A culprit: the exceptions of this function cannot leave it as paths. With None, they must."""

    code: CodeType | None


@dataclass
class Hints:
    """For the traces of one call. `is_bold` says that a cautious trace would differ from the last."""

    numbers: NumberHistory | None = None
    guards_ints: bool = False  # whether arguments that are ints are among those numbers
    unrolled: dict[Hashable, Error] = field(default_factory=dict)  # each loop with what needs its values
    unbounded: set[Hashable] = field(default_factory=set)  # loops that data end, so their counters are data
    placeholders: frozenset[str] = frozenset()  # the variables that start as one, as in `best = 0`
    is_cautious: bool = False
    is_bold: bool = False
    raises_by_paths: bool = False  # see `flow/raising.py`
    faulting: frozenset[CodeType] = frozenset()  # the functions whose exceptions are faults even so
    read: dict[str, object] = field(default_factory=dict)
    restored: set[int] = field(default_factory=set)  # see `derivatives/restoring.py`

    def is_run_time(self, label: str, value: object) -> bool:
        if self.numbers is None or self.is_cautious or label in self.numbers.needed:
            return False
        self.read.setdefault(label, value)
        if constant_key(self.numbers.last.get(label, value)) != constant_key(value):
            self.numbers.changing.add(label)
        self.is_bold |= label in self.numbers.changing
        return label in self.numbers.changing

    def note_rewritten(self, labels: set[str]) -> bool:
        """The trace has read and then changed these fixed numbers. Gives whether to trace again."""
        if self.numbers is None or self.is_cautious:
            return False
        is_new = bool(labels - self.numbers.changing - self.numbers.needed)
        self.numbers.changing |= labels
        return is_new

    def learn(self, error: Error) -> bool:
        """Whether another trace could get past this error."""
        culprits = getattr(error, "culprits", ())
        if any(type(each) is Raising for each in culprits):
            return self.learn_of_raising(error)
        if retried := self.unbounded & self.unrolled.keys() & set(culprits):
            self.unrolled = {site: why for site, why in self.unrolled.items() if site not in retried}
            return True
        labels = {each for each in culprits if isinstance(each, str)}
        loops = [each for each in culprits if each not in labels and each not in self.unrolled]
        if self.numbers and not labels <= self.numbers.needed:
            self.numbers.needed |= labels
        elif loops:
            self.unrolled.update(dict.fromkeys(loops, error))
        elif self.is_bold and not self.is_cautious:
            self.is_cautious = True
        else:
            return False
        return True

    def learn_of_placeholder(self, error: Error) -> bool:
        """All else has failed. Start again, and let a run fault if it reads this variable's constant."""
        if not (variable := getattr(error, "variable", "")) or variable in self.placeholders:
            return False
        self.placeholders, self.unrolled, self.is_cautious = self.placeholders | {variable}, {}, False
        return True

    def learn_of_raising(self, error: Error) -> bool:
        before = self.raises_by_paths, self.faulting
        codes = {each.code for each in getattr(error, "culprits", ()) if type(each) is Raising}
        self.raises_by_paths |= None in codes
        self.faulting |= {code for code in codes if code}
        return (self.raises_by_paths, self.faulting) != before

    def remember(self) -> None:
        """A trace has succeeded."""
        if self.numbers and len(self.numbers.last) < _MOST_NUMBERS:
            self.numbers.last |= self.read
            if self.is_cautious:
                self.numbers.needed |= self.numbers.changing
