"""Move rows between ranks. Those on a GPU go by way of the host."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from samebits.dist.team import Team
from samebits.runtime import copying, staging, views
from samebits.runtime.views import View

Parcels = Sequence[tuple[int, View]]


class Transfer:
    """It starts when it is made. Received views must be C-contiguous."""

    def __init__(self, team: Team, sends: Parcels, receives: Parcels) -> None:
        self._team = team
        self._uploads: list[tuple[View, View]] = []
        outgoing = [(peer, np.ascontiguousarray(copying.to_host(view))) for peer, view in sends]
        self._requests = team.post(outgoing, [(peer, self._landing(view)) for peer, view in receives])

    def _landing(self, view: View) -> View:
        if type(view) is not views.DeviceView:
            return view
        self._uploads.append((view, np.empty(view.shape, view.dtype)))
        return self._uploads[-1][1]

    def finish(self) -> None:
        self._team.finish(self._requests)
        for view, host in self._uploads:
            device = views.accelerator_of(view)
            assert device
            staging.upload_into(device, view, host)
