"""Replace a file all at once. Every file that samebits writes is written so.

The new content goes into a draft beside the file, which is then renamed over it. A writer holds a lock on its
draft. The system releases the lock when a process dies, which is how later writers know a draft to remove.
"""

from __future__ import annotations

import errno
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from samebits import system

_HOST = f"{zlib.crc32(os.fsencode(system.HOST_NAME)):08x}"
_DRAFT = re.compile(r"\.samebits-(?P<host>[0-9a-f]{8})-[0-9a-f]{16}\.draft")
_MAX_LINKS = 40  # as in Linux
_GRACE_SECONDS = 3600
# What a spreadsheet would take for a formula; and a leading apostrophe, so that the escape can be undone.
_FORMULA = re.compile(r"\s*[-=+@]|[\t\r']")


def spreadsheet_text(text: str) -> str:
    """A cell of a CSV file that stays text."""
    return f"'{text}" if _FORMULA.match(text) else text


@contextmanager
def replacing(path: str | os.PathLike[str], *, expendable: bool = False) -> Iterator[Path]:
    """Give the absolute path of an empty draft, which becomes the file at `path` if the block ends normally.

    Until then the old file is untouched, and an `OSError` means that it still is. Any process may open the
    draft and write to it, but must close it before the block ends, and sync it if it runs on another host.
    Symbolic links are followed, and permissions are kept. A pipe, a device or an open descriptor such as
    /dev/stdout cannot be replaced, so it is sent the finished draft.

    An `expendable` file, such as a cache's entry, skips the two slow steps: it is not synced to the disk, and
    its directory is not searched for abandoned drafts.
    """
    target = _follow_links(os.fspath(path))
    if isinstance(target, int) or (target.exists() and not target.is_file() and not target.is_dir()):
        with _sending(target) as draft:
            yield draft
        return
    if target.is_dir():
        raise _error(errno.EISDIR, target)
    if target.exists() and not os.access(target, os.W_OK):  # a rename would not ask
        raise _error(errno.EACCES, target)
    if not expendable:
        remove_abandoned_drafts(target.parent)
    with _locked_draft(target.parent) as (draft, descriptor):
        _copy_permissions(target, draft)
        yield draft
        if not expendable:
            os.fsync(descriptor)
        system.rename_over(draft, target)


def remove_abandoned_drafts(directory: Path) -> None:
    """Remove the drafts whose writers were killed."""
    with suppress(OSError):
        for name in os.listdir(directory):
            if match := _DRAFT.fullmatch(name):
                with suppress(OSError):  # it is locked, gone, or another user's
                    _remove_if_abandoned(directory / name, is_local=match["host"] == _HOST)


def _remove_if_abandoned(draft: Path, is_local: bool) -> None:
    descriptor = system.open_shared(draft, os.O_WRONLY)
    try:
        # Some cluster file systems have no locks, or keep each host's apart. There only age tells.
        is_known_dead = _lock(descriptor, wait=False) and is_local
        if is_known_dead or time.time() - os.fstat(descriptor).st_ctime > _GRACE_SECONDS:
            draft.unlink()
    finally:
        os.close(descriptor)


def _lock(descriptor: int, *, wait: bool) -> bool:
    """False if the file system has no locks."""
    try:
        system.lock_file(descriptor, wait=wait)
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True


@contextmanager
def _locked_draft(directory: Path, mode: int = 0o666) -> Iterator[tuple[Path, int]]:
    while True:
        draft = directory / f".samebits-{_HOST}-{os.urandom(8).hex()}.draft"
        descriptor = system.open_shared(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            _lock(descriptor, wait=True)
            if draft.exists():  # else another writer came upon it before it was locked
                yield draft, descriptor
                return
        finally:
            with suppress(OSError):
                draft.unlink()
            os.close(descriptor)


@contextmanager
def _sending(stream: Path | int) -> Iterator[Path]:
    import tempfile

    directory = Path(tempfile.gettempdir())
    remove_abandoned_drafts(directory)
    with _locked_draft(directory, mode=0o600) as (draft, _):
        yield draft
        with open(draft, "rb") as source, open(stream, "wb", closefd=isinstance(stream, Path)) as sink:
            shutil.copyfileobj(source, sink)


def _follow_links(path: str) -> Path | int:
    """The file that a path leads to, or the number of the descriptor that it stands for."""
    for _ in range(_MAX_LINKS):
        directory, name = os.path.split(path)
        path = os.path.join(os.path.realpath(directory, strict=True), name)
        if name.isdecimal() and os.path.dirname(path) == os.path.realpath("/dev/fd"):
            return int(name)
        if not os.path.islink(path):
            return Path(path)
        path = os.path.join(os.path.dirname(path), os.readlink(path))
    raise _error(errno.ELOOP, Path(path))


def _copy_permissions(old: Path, draft: Path) -> None:
    """As far as there is an old file, and the file system and the user's rights allow."""
    with suppress(OSError):
        system.copy_owner(old, draft)
    with suppress(OSError):
        shutil.copystat(old, draft)  # access control lists too
        os.utime(draft)


def _error(code: int, path: Path) -> OSError:
    return OSError(code, os.strerror(code), str(path))
