"""The disk cache of compiled code.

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

FORMAT = "samebits cache 1"

_ROOT = Path(__file__).parent.parent
_COMPILER_PACKAGES = ("ir", "passes", "backends")
_CHECKSUM_BYTES = 32
_OWN_FILE = re.compile(r"[0-9a-f]{64}\.[\w.-]+\.sbc")  # only these and drafts are ever removed

# Per directory, how much more this process may write before it measures the directory again.
_allowance: dict[Path, int] = {}


def cached(kind: str, key_parts: Sequence[str], build: Callable[[], bytes]) -> bytes:
    """What `build` returned for this key earlier, in any process, or else what it returns now.

    `kind` is a word, such as "object", that shows in the file's name.
    """
    directory, limit = settings.CACHE_DIR.get(), settings.CACHE_SIZE.get()
    if limit == 0:
        return build()
    key = _digest(part.encode(errors="surrogatepass") for part in (_compiler_version(), kind, *key_parts))
    path = directory / f"{key.hex()}.{kind}.sbc"
    content = _read(path, key)
    if content is None:
        content = build()
        with suppress(OSError):
            _write(path, _digest((key, content)) + content)
            _keep_under(limit, directory, len(content))
    return content


def _digest(parts: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8, "little"))
        digest.update(part)
    return digest.digest()


@functools.cache
def _compiler_version() -> str:
    import llvmlite

    sources = sorted(file for package in _COMPILER_PACKAGES for file in (_ROOT / package).rglob("*.py"))
    digest = _digest(map(Path.read_bytes, sources)).hex()
    # Compiled code reads arrays' objects, whose header is longer in a free-threaded Python.
    return f"{FORMAT}, llvmlite {llvmlite.__version__}, header {object.__basicsize__}, {digest}"


def _read(path: Path, key: bytes) -> bytes | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    if checksum != _digest((key, content)):
        return None
    with suppress(OSError):
        os.utime(path)  # the least recently used entries go first
    return content


def _write(path: Path, entry: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # entries are code that will be run
    with files.replacing(path, expendable=True) as draft:
        draft.write_bytes(entry)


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
