"""`sb.fixpoint` on a distributed state: a launch for each pass, and a vote on whether it changed anything."""

from __future__ import annotations

from typing import Any

import numpy as np

from samebits.dist import kernels
from samebits.dist.array import DistributedArray, align
from samebits.dist.launching import distributed_in, launch
from samebits.errors import LaunchError
from samebits.fixpoints.api import Fixpoint, FixpointCall, warn_of_limit
from samebits.runtime import copying
from samebits.runtime.array import Array
from samebits.source import caller_origin, caller_span


def fixpoint(step: Any, start: Any, args: Any, max_iterations: Any, tol: Any, device: Any) -> Fixpoint:
    team = align(distributed_in((start, args)))
    with team.together("sb.fixpoint") as intent:
        if not isinstance(start, DistributedArray):
            why = "sb.fixpoint: `args` has a distributed array, but `start` is not one"
            raise LaunchError(why, caller_span(), "make it with sb.dist.distribute or sb.dist.zeros")
        chosen = team.placement.choose(device, {start._window._place: "start"})
        call = FixpointCall("fixpoint", chosen, start=np.empty((0,) * start.ndim, start.dtype))
        limit, test, tolerance = call.checked(step, args, max_iterations, tol)
        intent.text += f" with max_iterations={limit}, tol={tol}"
        changed = call.zeros(1, np.int32)

    current, following = start.copy(), start._zeros_like(None, None)
    origin, passes, converged = caller_origin(), 0, False
    while passes < limit and not converged:
        given = (step, test, current, following, args, tolerance, changed)
        bound = kernels.fixpoint._parameters.bind(given, {})
        writable, current._window = current._window, _read_only(current._window)
        launch(kernels.fixpoint, bound, (start.shape, None, None, chosen), origin, ("changed",))
        current._window = writable
        team.reduce_in_place(votes := copying.to_host(changed), "BOR")
        current, following, passes, converged = following, current, passes + 1, not votes[0]
        call.fill(changed, 0)
    if not converged:
        warn_of_limit(passes, suggests_tol=tol is None and start.dtype.kind in "fVc")
    return Fixpoint(current, np.array([passes, converged]))


def _read_only(window: Array) -> Array:
    view = window._view.view()
    view.flags.writeable = False
    return Array(view, window._place)
