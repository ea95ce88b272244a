"""Save and load distributed arrays as plain `.npy` files, each rank handling its own rows."""

from __future__ import annotations

import math
import os
import reprlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from samebits.dist.array import DistributedArray
from samebits.dist.creation import allocate
from samebits.dist.team import DETAILS, team_of
from samebits.errors import FormatError, LaunchError
from samebits.files import replacing
from samebits.ir.types import BF16
from samebits.runtime import copying
from samebits.runtime.devices import DeviceLike
from samebits.source import caller_span

_CHUNK_BYTES = 1 << 24
_TWO_BYTES = np.dtype("V2")  # the format has no name for bf16, and this is what `np.save` writes


def save(path: str | os.PathLike[str], array: DistributedArray, *, comm: Any = None) -> None:
    """Write the file that `np.save` would. One that is there stays whole until the new one replaces it.

    >>> sb.dist.save("state.npy", sb.dist.distribute(np.arange(3.0)))
    >>> print(np.load("state.npy"))
    [0. 1. 2.]
    """
    team = array._team if isinstance(array, DistributedArray) else team_of(comm)
    with team.together("save") as intent:
        if not isinstance(array, DistributedArray):
            why = f"sb.dist.save takes a path and then a distributed array, not a `{type(array).__name__}`"
            raise LaunchError(why, caller_span(), "save any other array with np.save, on one rank")
        name = _name_of(path)
        intent.text += f" of {array._label}{_mention(name)}"
    with ExitStack() as replacement:  # rank 0's, which any rank's failure calls off
        with team.together("save's header"), _reporting("write", name):
            draft = replacement.enter_context(replacing(name)) if team.rank == 0 else None
            start = draft and _write_header(draft, array)
        draft, start = team.broadcast((draft, start), 0)
        assert draft and start
        with team.together("save's rows"), _reporting("write", name), open(draft, "r+b") as file:
            own, step = array._owned.reshape(-1), _CHUNK_BYTES // array.dtype.itemsize
            file.seek(start + array.rows.start * math.prod(array.shape[1:]) * array.dtype.itemsize)
            for first in range(0, own.size, step):
                file.write(copying.to_host(own[first : first + step]).view(np.uint8).data)
            file.flush()
            os.fsync(file.fileno())
        with team.together("save's end"), _reporting("write", name):
            replacement.close()


def load(
    path: str | os.PathLike[str],
    halo: int = 1,
    periodic: bool = False,
    *,
    comm: Any = None,
    device: DeviceLike = None,
) -> DistributedArray:
    """Read a `.npy` file, whatever number of ranks wrote it.

    >>> sb.dist.save("state.npy", sb.dist.distribute(np.arange(3.0)))
    >>> print(sb.dist.load("state.npy", periodic=True).numpy())
    [0. 1. 2.]
    """
    team = team_of(comm)
    with team.together("load") as intent:  # first, since another rank may only just have written the file
        name = _name_of(path)
        intent.text += _mention(name)
    name = team.broadcast(os.path.realpath(name), 0)
    with team.together("load's header"):
        version, stored = _version_of(name), _mapped(name)
    dtype = BF16.dtype if stored.dtype == _TWO_BYTES else stored.dtype.newbyteorder("=")
    array = allocate(team, "load", stored.shape, dtype, halo, periodic, device)
    with team.together("load's rows"):
        step = max(_CHUNK_BYTES * len(stored) // max(stored.nbytes, 1), 1)
        for first in array.rows[::step]:
            rows = range(first, min(first + step, array.rows.stop))
            chunk = _mapped(name)[rows.start : rows.stop]  # mapped anew, so that pages leave with their chunk
            chunk = chunk.view(dtype) if stored.dtype == _TWO_BYTES else chunk.astype(dtype, copy=False)
            copying.assign(array._rows(rows), chunk, array.device)
        if _version_of(name) != version:
            why = f"{name} changed while it was being read"
            raise LaunchError(why, caller_span(), "load it once the program that writes it has finished")
    return array._enrol(is_stale=True)


def _name_of(path: Any) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        why = f"{reprlib.repr(path)} is not a path"
        raise LaunchError(why, caller_span(), "pass the name of a file that every rank can reach")
    return os.fsdecode(path)


def _mention(name: str) -> str:
    return f"{DETAILS}the path is {name!r}"


def _version_of(name: str) -> tuple[int, int]:
    with _reporting("read", name):
        status = os.stat(name)
    return status.st_ino, status.st_mtime_ns


def _write_header(draft: Path, array: DistributedArray) -> int:
    """Gives where the elements start."""
    header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
    with open(draft, "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.truncate(file.tell() + array.size * array.dtype.itemsize)
        return file.tell()


def _mapped(name: str) -> Any:
    with _reporting("read", name):
        try:
            return np.asarray(np.lib.format.open_memmap(name, "r"))
        except (ValueError, TypeError, EOFError, OverflowError, SyntaxError, TokenError) as error:
            why = f"{name} is not a whole .npy file of numbers, in a version that NumPy reads: {error}"
            raise FormatError(why, caller_span(), "pass a file from sb.dist.save or np.save") from None


@contextmanager
def _reporting(verb: str, name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = f"pass a path that every rank can {verb}, on a file system that they share"
        raise LaunchError(f"cannot {verb} {name}: {error.strerror}", caller_span(), fix) from None
