"""A file's text, and errors that point into it."""

from __future__ import annotations

import bz2
import gzip
import lzma
import re
import reprlib
import zipfile
import zlib
from collections.abc import Callable, Iterator
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from samebits.errors import FormatError, LaunchError
from samebits.graph.files import foreign
from samebits.runtime.views import View
from samebits.source import QuotedLine, Span, caller_span

_QUOTED_CHARACTERS = 120
_LONGEST_LINE = 1 << 17  # the `csv` module's limit for a field
_CHUNK_BYTES = 1 << 20


class _NotOneFile(Exception):
    """It holds the reason and the fix."""


def _only_member(stream: BytesIO) -> Any:
    archive = zipfile.ZipFile(stream)
    names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    if kind := foreign.name_of_archive(names):
        raise _NotOneFile(f"this is {kind}, which samebits does not read", "save the sheet of edges as CSV")
    if len(names) != 1:
        why = f"this is a zip archive of {len(names)} files, not of one: {reprlib.repr(names)}"
        raise _NotOneFile(why, "unpack it, and pass the file that holds the edges")
    return archive.open(names[0])


_OPENERS: dict[bytes, Callable[[BytesIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    **{b"BZh%d" % level: bz2.open for level in range(1, 10)},
    b"PK\x03\x04": _only_member,
    b"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
}


def words_of(data: Any) -> View:
    """The eight bytes from each position of a buffer on."""
    return np.ndarray(len(data) - 7, np.uint64, data, strides=(1,))


class Line(NamedTuple):
    number: int
    start: int
    end: int  # where the next line starts
    content: str  # without the line's end


class Text:
    """`data` is UTF-8 with no byte-order mark, and each line but perhaps the last ends in a line feed."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        try:
            self.data = path.read_bytes()
        except (OSError, ValueError) as error:
            why = f"cannot read {path}: {getattr(error, 'strerror', error)}"
            raise LaunchError(why, caller_span(), "pass the path of a graph file") from None
        for magic, opener in _OPENERS.items():
            if self.data.startswith(magic):
                self.data = self._unpacked(opener)
                break
        if kind := foreign.name_of_binary(self.data):
            fix = "unpack it, and pass the file that holds the edges" if "tar" in kind else foreign.EXPORT
            raise self._binary_error(f"this is {kind}, which samebits does not read", fix)
        if encoding is not None:
            self.data = self._as_utf8(encoding)
        self.data = self.data.removeprefix(b"\xef\xbb\xbf")
        if b"\r" in self.data:
            self.data = self.data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if (nul := self.data.find(b"\0")) >= 0:
            fix = 'pass a text file; for UTF-16, add encoding="utf-16"'
            raise self.error(self.number_at(nul), "there is a NUL byte, so this is not UTF-8 text", fix)

    def _unpacked(self, opener: Callable[[BytesIO], Any]) -> bytes:
        chunks: list[bytes] = []
        try:
            with opener(BytesIO(self.data)) as stream:
                while chunk := stream.read1(_CHUNK_BYTES):
                    chunks.append(chunk)
        except _NotOneFile as error:
            raise self._binary_error(*error.args) from None
        except (OSError, EOFError, RuntimeError, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
            self.data = b"".join(chunks)
            why, fix = (
                f"cannot unpack the file from here on: {error}",
                "fetch it again, or unpack it yourself",
            )
            raise self.error(self.number_at(len(self.data)), why, fix) from None
        return b"".join(chunks)

    def _binary_error(self, why: str, fix: str) -> FormatError:
        return FormatError(why, QuotedLine(str(self.path), 1), fix)

    def _as_utf8(self, encoding: str) -> bytes:
        try:
            return self.data.decode(encoding).encode()
        except (LookupError, TypeError):
            fix = 'pass a name such as "cp1252" or "utf-16"'
            raise LaunchError(f"encoding={encoding!r} is not valid", caller_span(), fix) from None
        except UnicodeError as error:
            number = self.number_at(getattr(error, "start", 0))
            raise self.error(
                number, f"this is not {encoding} text", "pass the file's own encoding="
            ) from None

    def lines(self, start: int = 0) -> Iterator[Line]:
        """The lines that are not blank. This is slow, so it is only for a file's first few."""
        data, number = self.data, self.number_at(start)
        while start < len(data):
            end = data.find(b"\n", start) + 1 or len(data)
            if end - start > _LONGEST_LINE:
                why = f"the line is longer than {_LONGEST_LINE:,} bytes"
                raise self.error(number, why, "pass a file with one edge on each line")
            content = data[start:end].decode(errors="replace").removesuffix("\n")
            if content.strip():
                yield Line(number, start, end, content)
            start, number = end, number + 1

    def first_words(self) -> Line | None:
        """The start of the first line that is neither blank nor a comment, however long that is."""
        found = re.compile(rb"^[ \t]*[^#%\s].{0,999}", re.MULTILINE).search(self.data, 0, _CHUNK_BYTES)
        return found and Line(self.number_at(found.start()), *found.span(), found[0].decode(errors="replace"))

    def number_at(self, offset: int) -> int:
        return self.data.count(b"\n", 0, offset) + 1

    def last_number(self) -> int:
        return self.number_at(max(len(self.data) - 1, 0))

    def span(self, number: int) -> Span:
        lines = BytesIO(self.data)
        content = next((line for at, line in enumerate(lines, 1) if at == number), b"")
        span = QuotedLine(str(self.path), number)
        span.content = content[:_QUOTED_CHARACTERS].decode(errors="replace").rstrip().expandtabs(4)
        return span

    def error(self, number: int, why: str, fix: str) -> FormatError:
        return FormatError(why, self.span(number), fix)
