"""Share a host's cores and GPUs among its ranks."""

from __future__ import annotations

import os
import socket
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from samebits import settings, system
from samebits.backends.cpu.device import CpuDevice
from samebits.backends.protocol import Device
from samebits.device_kinds import GPU_KINDS, is_gpu
from samebits.runtime import devices
from samebits.runtime.devices import DeviceLike
from samebits.system.limits import Quota, quotas

# Where MPICH's and Open MPI's launchers say how many ranks a host has, and which of them this one is.
_LAUNCHERS = (
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
)


def local_rank_and_count() -> tuple[int, int] | None:
    for turn, count in _LAUNCHERS:
        if turn in os.environ and count in os.environ:
            return int(os.environ[turn]), int(os.environ[count])
    return None


class Seat(NamedTuple):
    host: str
    cores: frozenset[int]
    quotas: tuple[Quota, ...] = ()


def seat() -> Seat:
    return Seat(socket.gethostname(), system.allowed_cores(), quotas())


class RankPlacement:
    def __init__(self, seats: Sequence[Seat], rank: int) -> None:
        own = seats[rank]
        neighbours = [number for number, each in enumerate(seats) if each.host == own.host]
        # A launcher also counts the ranks outside this communicator.
        self._turn, ranks_here = local_rank_and_count() or (neighbours.index(rank), len(neighbours))

        def share(cores: int, rivals: int) -> int:
            return cores if rivals == 1 else max(cores * len(neighbours) // (rivals * ranks_here), 1)

        others = [seats[number] for number in neighbours]
        limits = [(len(own.cores), sum(not own.cores.isdisjoint(other.cores) for other in others))]
        limits += [(quota.cores, sum(quota in other.quotas for other in others)) for quota in own.quotas]
        self._cores = min(cores for cores, _ in limits)
        self._workers = min(share(*limit) for limit in limits)

    def choose(self, wanted: DeviceLike, places: Mapping[str, str]) -> Device:
        """As for any call, but "cuda" is this rank's GPU, and the CPU has this rank's share of the cores."""
        kind = devices.device().name.removesuffix(":0") if wanted is None and not places else wanted
        if isinstance(kind, str) and kind in GPU_KINDS:
            held = next(filter(is_gpu, places), None)
            wanted = held or f"{kind}:{self._turn % max(len(devices.gpus(kind)), 1)}"
        device = devices.choose(wanted, places)
        if isinstance(device, CpuDevice) and device.workers == self._cores and not settings.WORKERS.get():
            return devices.device(device, workers=self._workers, cpu_target=device.target)
        return device
