"""The demo's terrain.

The heights were measured by NASA's Shuttle Radar Topography Mission, and are in the public domain. Joe
Kington chose this piece for matplotlib's sample data, as jacksboro_fault_dem.npz.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np


def load_elevation() -> Any:
    """Whole metres above sea level around the Jacksboro fault, Tennessee."""
    with np.load(Path(__file__).with_suffix(".npz")) as file:
        return file["elevation"]
