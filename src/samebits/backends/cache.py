"""The disk cache of compiled code, and of the plans of tapes.

It cannot go stale: an entry's name is a hash of all that went into it, the compiler's own source included.
It is only ever an optimisation, so a damaged entry is a miss and a failed write is ignored.
"""

from __future__ import annotations

import functools
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from samebits import files, settings
from samebits.garbage import without_collection

FORMAT = "samebits cache 1"

_ROOT = Path(__file__).parent.parent
_COMPILER_PACKAGES = ("ir", "passes", "backends")
_CHECKSUM_BYTES = 32
_OWN_FILE = re.compile(r"[0-9a-f]{64}\.[\w.-]+\.sbc")  # only these and drafts are ever removed

# Per directory, how much more this process may write before it measures the directory again.
_allowance: dict[Path, int] = {}


class Entry:
    """The place of some bytes. `kind` is a word, such as "object", that shows in the file's name."""

    def __init__(self, kind: str, key_parts: Sequence[str]) -> None:
        parts = _compiler_version(), kind, *key_parts
        self._key = _digest(part.encode(errors="surrogatepass") for part in parts)
        self._path = settings.CACHE_DIR.get() / f"{self._key.hex()}.{kind}.sbc"

    def read(self) -> bytes | None:
        try:
            entry = self._path.read_bytes()
        except OSError:
            return None
        checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        if checksum != _digest((self._key, content)):
            return None
        with suppress(OSError):
            os.utime(self._path)  # the least recently used entries go first
        return content

    def write(self, content: bytes) -> None:
        directory = self._path.parent
        with suppress(OSError):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # entries are code that will be run
            with files.replacing(self._path, expendable=True) as draft:
                draft.write_bytes(_digest((self._key, content)) + content)
            _keep_under(settings.CACHE_SIZE.get(), directory, len(content))


def is_on() -> bool:
    return settings.CACHE_SIZE.get() > 0


@without_collection()
def cached(kind: str, key_parts: Sequence[str], build: Callable[[], bytes]) -> bytes:
    """What `build` returned for this key earlier, in any process, or else what it returns now."""
    if not is_on():
        return build()
    entry = Entry(kind, key_parts)
    content = entry.read()
    if content is None:
        entry.write(content := build())
    return content


def _digest(parts: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8, "little"))
        digest.update(part)
    return digest.digest()


def source_digest(*packages: str) -> str:
    """Of some of samebits' packages; "" stands for the whole."""
    folders = (each for package in packages for each in os.walk(_ROOT / package))
    sources = (os.path.join(folder, name) for folder, _, names in folders for name in names)
    return _digest(Path(name).read_bytes() for name in sorted(sources) if name.endswith(".py")).hex()


@functools.cache
def _compiler_version() -> str:
    import llvmlite

    digest = source_digest(*_COMPILER_PACKAGES)
    # Compiled code reads arrays' objects, whose header is longer in a free-threaded Python.
    return f"{FORMAT}, llvmlite {llvmlite.__version__}, header {object.__basicsize__}, {digest}"


def _keep_under(limit: int, directory: Path, written: int) -> None:
    _allowance[directory] = _allowance.get(directory, 0) - written
    if _allowance[directory] >= 0:
        return
    files.remove_abandoned_drafts(directory)
    found = entries(directory)
    _allowance[directory] = limit // 8
    excess = sum(size for size, _, _ in found) + limit // 8 - limit
    for size, _, path in sorted(found, key=lambda entry: entry[1]):
        if excess <= 0:
            break
        path.unlink(missing_ok=True)
        excess -= size


def entries(directory: Path) -> list[tuple[int, int, Path]]:
    """Each entry's size, time of last use and path."""
    found = []
    for path in directory.glob("*.sbc"):
        with suppress(OSError):  # another process has removed it
            if _OWN_FILE.fullmatch(path.name):
                status = path.stat()
                found.append((status.st_size, status.st_mtime_ns, path))
    return found
