"""Move rows between ranks. Those on a GPU go by way of the host."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits.dist.team import Team
from samebits.dist.world import mpi
from samebits.runtime import views
from samebits.runtime.views import View

Parcels = Sequence[tuple[int, View]]


class Transfer:
    """Messages that are set up once, and can be sent many times. The views are C-contiguous."""

    def __init__(self, team: Team, sends: Parcels, receives: Parcels) -> None:
        self._team = team
        self._downloads: list[tuple[View, View]] = []  # each view on a GPU, with its copy on the host
        self._uploads: list[tuple[View, View]] = []
        self._requests = team.prepare_messages(
            _on_host(sends, self._downloads), _on_host(receives, self._uploads)
        )
        self._longest = max((view.nbytes for _, view in (*sends, *receives)), default=0)
        weakref.finalize(self, _free, self._requests)

    def start(self) -> None:
        for view, host in self._downloads:
            _device_of(view).download(views.address_of(host), views.address_of(view), host.nbytes)
        for request in self._requests:
            request.Start()

    def progress(self) -> None:
        mpi().Request.Testall(self._requests)

    def finish(self) -> None:
        self._team.wait(self._requests, self._longest)
        for view, host in self._uploads:
            _device_of(view).upload(views.address_of(view), views.address_of(host), host.nbytes)

    def run(self) -> None:
        self.start()
        self.finish()


def _on_host(parcels: Parcels, downloads: list[tuple[View, View]]) -> Parcels:
    hosts = []
    for peer, view in parcels:
        if views.accelerator_of(view):
            downloads.append((view, view := np.empty(view.shape, view.dtype)))
        hosts.append((peer, view))
    return hosts


def _device_of(view: Any) -> Any:
    return view.memory.device


def _free(requests: list[Any]) -> None:
    if not mpi().Is_finalized():
        for request in requests:
            request.Free()
