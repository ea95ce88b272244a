"""Tell routines' own scratch memory, which any call may change, from the user's arrays."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from samebits.runtime.views import View

_owners: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # by identity


def note_scratch(view: View) -> None:
    owner = _owner(view)
    _owners[id(owner)] = owner


def is_scratch(view: View) -> bool:
    return id(_owner(view)) in _owners


def _owner(view: Any) -> Any:
    while (base := view.base if isinstance(view, np.ndarray) else getattr(view, "owner", None)) is not None:
        view = base
    return view
