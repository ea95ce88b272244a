"""A file's JSON, as parts that know their types and their places."""

from __future__ import annotations

import difflib
import errno
import json
import math
import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from samebits.errors import FormatError
from samebits.source import QuotedLine

MOST_BYTES = 1 << 28
SPARE_READS = 300_000  # of parts, beyond one for each character of the files

PROSE = frozenset("description reference units default_units metadata analyses examples _comment".split())

_BLOCK_BYTES = 1 << 20
_LONGEST_NAME = 80  # in a message
_LONGEST_PATH = 12  # keys
_PUNCTUATION = re.compile(r"[\s,:]*")
_TYPES = {dict: "an object", list: "a list", str: "a string", float: "a number", bool: "true or false"}


def quoted(name: str) -> str:
    return repr(name if len(name) <= _LONGEST_NAME else name[:_LONGEST_NAME] + "...")


def listed(names: Collection[str], most: int = 8) -> str:
    shown = ", ".join(quoted(name) for name, _ in zip(names, range(most), strict=False))
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    folded = {each[:_LONGEST_NAME].casefold(): each for each in known}
    close = difflib.get_close_matches(name[:_LONGEST_NAME].casefold(), folded, 1, cutoff)
    return folded[close[0]] if close else None


def suggestion(name: str, known: Iterable[str], otherwise: str) -> str:
    close = nearest(name, known)
    return otherwise if close is None else f"did you mean {quoted(close)}? If not, {otherwise}"


class _Object(dict[str, Any]):
    """It notes a key that comes twice, which a dict would hide."""

    repeated: str | None = None

    @classmethod
    def of(cls, pairs: list[tuple[str, Any]]) -> _Object:
        made = cls()
        for key, value in pairs:
            if key in made:
                made.repeated = key
            made[key] = value
        return made


_DECODER = json.JSONDecoder(object_pairs_hook=_Object.of, parse_int=float)


class Library:
    """The files of one model. It counts the parts that are read, so that no expansion runs away."""

    def __init__(self) -> None:
        self.reads_left = SPARE_READS
        self._roots: dict[str, Part] = {}

    @property
    def paths(self) -> list[str]:
        return list(self._roots)

    def open(self, path: str) -> Part:
        """An `OSError` is the caller's to explain."""
        real = os.path.realpath(path)
        if real not in self._roots:
            try:
                document = Document(self, path, real)
                value = document.parse()
            except MemoryError:
                raise OSError(errno.ENOMEM, "there is not enough memory") from None
            self.reads_left += len(document.text)
            self._roots[real] = Part(value, document, None, "")
        return self._roots[real]


class Document:
    def __init__(self, library: Library, path: str, real_path: str) -> None:
        self.library, self.path, self.real_path, self.text = library, path, real_path, ""
        data = bytearray()
        with open(path, "rb") as file:  # one read would reserve the limit for every file
            while len(data) <= MOST_BYTES and (block := file.read(_BLOCK_BYTES)):
                data += block
        if len(data) > MOST_BYTES:
            fix = "pass an .esm file, or move subsystems into files of their own"
            raise self.error(0, f"the file has more than {MOST_BYTES >> 20} MB", fix)
        try:
            self.text = data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            where = QuotedLine(path, data.count(b"\n", 0, error.start) + 1)
            raise FormatError("this is not UTF-8 text", where, "save the model as JSON in UTF-8") from None

    def parse(self) -> Any:
        try:
            return _DECODER.decode(self.text)
        except json.JSONDecodeError as error:
            why = f"this is not JSON: {error.msg.removesuffix(' at').lower()} at column {error.colno}"
            raise self.error(error.pos, why, "an .esm file is one JSON object") from None
        except RecursionError:
            fix = "give the inner parts of the deepest expression names of their own"
            raise self.error(0, "the JSON nests too deeply for Python to decode it", fix) from None

    def error(self, offset: int, why: str, fix: str) -> FormatError:
        return FormatError(why, QuotedLine(self.path, self.text.count("\n", 0, offset) + 1), fix)

    def offset_of(self, keys: Iterable[str | int]) -> int:
        """The decoder keeps no positions, so this walks the text again, skipping what comes before."""

        def after(offset: int) -> int:
            return _PUNCTUATION.match(self.text, offset).end()  # type: ignore[union-attr]

        def take(offset: int) -> tuple[Any, int]:
            value, end = _DECODER.raw_decode(self.text, offset)
            return value, after(end)

        offset = after(0)
        with suppress(RecursionError):
            for key in keys:
                offset = after(offset + 1)
                if isinstance(key, int):
                    for _ in range(key):
                        offset = take(offset)[1]
                else:
                    while (found := take(offset))[0] != key:
                        offset = take(found[1])[1]
                    offset = found[1]
        return offset


class Part:
    """A JSON value. Each way of reading it checks its type."""

    __slots__ = ("document", "key", "parent", "value")

    def __init__(self, value: Any, document: Document, parent: Part | None, key: str | int) -> None:
        self.value, self.document, self.parent, self.key = value, document, parent, key
        self.spend(1)

    def spend(self, reads: int) -> None:
        self.document.library.reads_left -= reads
        if self.document.library.reads_left < 0:
            why = f"templates or references make the model over {SPARE_READS:,} parts larger than its files"
            raise self.error(why, "look for templates or files that use each other many times over")

    def error(self, why: str, fix: str) -> FormatError:
        keys: list[str | int] = []
        part = self
        while part.parent:
            keys.append(part.key)
            part = part.parent
        keys.reverse()
        steps = [
            f".{key[:_LONGEST_NAME]}" if isinstance(key, str) and key.isidentifier() else f"[{_spelled(key)}]"
            for key in keys
        ]
        if len(steps) > _LONGEST_PATH:
            steps[_LONGEST_PATH - 4 : -4] = [".."]
        place = f" (at {''.join(steps).removeprefix('.')})" if steps else ""
        return self.document.error(self.document.offset_of(keys), why + place, fix)

    def _as(self, kind: type) -> Any:
        if not isinstance(self.value, kind):
            raise self.wrong_type(_TYPES[kind])
        if isinstance(self.value, _Object) and self.value.repeated is not None:
            raise self.error(f"the key {quoted(self.value.repeated)} comes twice", "remove or rename one")
        return self.value

    def wrong_type(self, wanted: str) -> FormatError:
        found = next((name for kind, name in _TYPES.items() if isinstance(self.value, kind)), "null")
        return self.error(f"expected {wanted}, but found {found}", f"write {wanted} there")

    def text(self) -> str:
        self.spend(len(self._as(str)) // _LONGEST_NAME)
        return str(self.value)

    def flag(self) -> bool:
        return bool(self._as(bool))

    def number(self) -> float:
        if not math.isfinite(self._as(float)):
            raise self.error(f"the number is {self.value}", "write a finite number, as JSON requires")
        return float(self.value)

    def items(self) -> list[Part]:
        return [Part(value, self.document, self, index) for index, value in enumerate(self._as(list))]

    def members(self) -> dict[str, Part]:
        """Those of a map from names, in which a comment is no member."""
        return {
            key: Part(value, self.document, self, key)
            for key, value in self._as(dict).items()
            if key != "_comment"
        }

    def get(self, key: str) -> Part | None:
        """Null counts as missing."""
        value = self._as(dict).get(key)
        return None if value is None else Part(value, self.document, self, key)

    def __getitem__(self, key: str) -> Part:
        if (part := self.get(key)) is None:
            close = nearest(key, self.value.keys() - {key}, 0.75)
            fix = "add it" if close is None else f"add it, or correct {quoted(close)}"
            raise self.error(f"{quoted(key)} is missing", fix)
        return part

    def list_at(self, key: str) -> list[Part]:
        return part.items() if (part := self.get(key)) else []

    def map_at(self, key: str) -> dict[str, Part]:
        return part.members() if (part := self.get(key)) else {}

    def check_keys(self, known: Collection[str], unsupported: Mapping[str, str]) -> None:
        """Refuse a feature that is in use, or a misspelling. Other keys are taken for documentation."""
        for key in self._as(dict):
            if key in known or key.startswith("_") or (key in PROSE and key not in unsupported):
                continue
            self.spend(len(known))
            if (part := self.get(key)) is None or part.value in ([], {}, False):
                continue
            if key in unsupported:
                raise part.unsupported(quoted(key), unsupported[key])
            close = nearest(key, set(known) - self.value.keys(), 0.8)
            if close is not None and not key.startswith(close + "_"):  # as "expression_note" does
                raise part.error(f"the key {quoted(key)} is not known", f"did you mean {quoted(close)}?")

    def unsupported(self, what: str, feature: str) -> FormatError:
        fix = "write the model with scalar equations and reactions alone"
        return self.error(f"{what} is not supported: samebits does not read {feature}", fix)


def _spelled(key: str | int) -> str:
    return quoted(key) if isinstance(key, str) else str(key)
