"""Share a host's cores and GPUs among its ranks."""

from __future__ import annotations

import os
import socket
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from samebits import settings
from samebits.backends.protocol import Device
from samebits.runtime import devices
from samebits.runtime.devices import DeviceLike

# Where MPICH's and Open MPI's launchers say how many ranks a host has, and which of them this one is.
_LAUNCHERS = (
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
)


class Seat(NamedTuple):
    host: str
    cores: frozenset[int]


def seat() -> Seat:
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return Seat(socket.gethostname(), frozenset(cores))


class Placement:
    def __init__(self, seats: Sequence[Seat], rank: int) -> None:
        own = seats[rank]
        neighbours = [number for number, each in enumerate(seats) if each.host == own.host]
        self._turn = neighbours.index(rank)
        rivals = sum(not own.cores.isdisjoint(seats[number].cores) for number in neighbours)
        for turn, count in _LAUNCHERS:  # they also count the ranks outside this communicator
            if turn in os.environ and count in os.environ:
                self._turn = int(os.environ[turn])
                rivals = rivals * int(os.environ[count]) // len(neighbours) if rivals > 1 else rivals
        self._cores = len(own.cores)
        self._workers = max(self._cores // rivals, 1)

    def choose(self, wanted: DeviceLike, places: Mapping[str, str]) -> Device:
        """As for any call, but "cuda" is this rank's GPU, and the CPU has this rank's share of the cores."""
        is_own_gpu = wanted == "cuda" or (wanted is None and not places and devices.device().name == "cuda:0")
        if is_own_gpu:
            held = next((place for place in places if place.startswith("cuda")), None)
            gpus = sum(not device.on_host for device in devices.devices())
            wanted = held or f"cuda:{self._turn % max(gpus, 1)}"
        device = devices.choose(wanted, places)
        if getattr(device, "workers", None) == self._cores and not settings.WORKERS.get():
            return devices.device(device, workers=self._workers, cpu_target=getattr(device, "target", None))
        return device
