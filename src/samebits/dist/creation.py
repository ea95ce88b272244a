"""Make distributed arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from samebits.backends.protocol import SMALL
from samebits.dist.array import DistributedArray, describe, shares_of
from samebits.dist.layout import even_cuts, layout_of
from samebits.dist.team import Team, team_of
from samebits.dist.transfers import Transfer
from samebits.errors import LaunchError, invalid_option
from samebits.runtime import copying
from samebits.runtime.array import checked_dtype, place_of, view_of
from samebits.runtime.creation import checked_shape
from samebits.runtime.devices import DeviceLike
from samebits.runtime.geometry import Size
from samebits.source import caller_span


def zeros(
    shape: Size,
    dtype: Any = np.float64,
    halo: int = 1,
    periodic: bool = False,
    *,
    comm: Any = None,
    device: DeviceLike = None,
) -> DistributedArray:
    """Zeros, of which each rank holds only its own rows and `halo` more on either side.

    >>> u = sb.dist.zeros((8, 3))
    >>> u.shape  # the whole array's, on every rank
    (8, 3)
    """
    return allocate(team_of(comm), "zeros", shape, dtype, halo, periodic, device)._enrol(is_stale=False)


def distribute(
    array: Any, halo: int = 1, periodic: bool = False, *, comm: Any = None, device: DeviceLike = None
) -> DistributedArray:
    """Split a copy of rank 0's array along axis 0. The others pass None, or an array of its shape.

    >>> u = sb.dist.distribute(np.arange(5.0) if sb.dist.rank() == 0 else None)
    >>> print(u.numpy())
    [0. 1. 2. 3. 4.]
    """
    team, place = team_of(comm), None
    with team.together("distribute"):
        if array is None and team.rank == 0:
            raise LaunchError("rank 0 has None to distribute", caller_span(), "pass the array on rank 0")
        _refuse_fields(getattr(array, "dtype", None))
        given = None if array is None else view_of(array, "the array")
        if given is not None and team.rank == 0:
            place, given = place_of(array, given), np.asarray(copying.to_host(given), order="C")
    shape, dtype, place = team.broadcast(
        (*((given.shape, given.dtype) if given is not None else ((), None)), place), 0
    )
    with team.together("distribute"):
        if given is not None and (given.shape, given.dtype) != (shape, dtype):
            own = f"rank {team.rank} has {given.dtype} of shape {given.shape}"
            why = f"rank 0 distributes {dtype} of shape {shape}, but {own}"
            raise LaunchError(why, caller_span(), "pass None on every rank but 0")
    if device is None and place:
        device = place.partition(":")[0]  # each rank has a GPU of its own
    result = allocate(team, "distribute", shape, dtype, halo, periodic, device)
    sends = shares_of(given, result._layout) if given is not None and team.rank == 0 else []
    Transfer(team, sends, [(0, result._owned)]).run()
    return result._enrol(is_stale=True)


def allocate(
    team: Team, name: str, shape: Any, dtype: Any, halo: Any, periodic: Any, device: DeviceLike
) -> DistributedArray:
    with team.together(name) as intent:
        _refuse_fields(dtype)
        shape, dtype = checked_shape(shape), checked_dtype(dtype)
        if not shape:
            why = "a 0-d array has no axis to split"
            raise LaunchError(why, caller_span(), "pass it to kernels as it is, on every rank")
        if isinstance(halo, bool) or not isinstance(halo, int | np.integer) or not 0 <= halo < SMALL:
            fix = "pass how many rows away a thread may read, as an int from 0 and below 2^30"
            raise invalid_option("halo", halo, fix)
        if not isinstance(periodic, bool | np.bool_):
            fix = "pass True or False; it concerns axis 0 alone, since a rank holds the other axes whole"
            raise invalid_option("periodic", periodic, fix)
        layout = layout_of(shape[0], even_cuts(shape[0], team.size), int(halo), bool(periodic))
        array = DistributedArray(team, layout, shape[1:], dtype, team.placement.choose(device, {}))
        intent.text += f" of {describe(array)} with halo={halo}, periodic={periodic}"
    return array


def _refuse_fields(dtype: Any) -> None:
    if isinstance(dtype, list) or getattr(dtype, "names", None):
        fix = "distribute each field, and pass them to kernels in a dataclass or a named tuple"
        raise LaunchError("a distributed array cannot have a structured dtype", caller_span(), fix)
