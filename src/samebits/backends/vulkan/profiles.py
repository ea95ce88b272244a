"""Other makers' GPUs, as what they lack. With one of these, any driver runs the code that theirs would get.

They are read from the drivers' sources. A profile only takes features away, so the bits stay the same.
"""

from __future__ import annotations

from typing import Any

from samebits.passes.core.features import GpuFeatures

_MOST: dict[str, dict[str, Any]] = {
    "native": {},
    "apple": {"has_f64": False, "has_64_bit_atomics": False, "shared_bytes": 32768, "float_controls": ()},
    "amd": {"shared_bytes": 32768, "push_bytes": 128},
    "intel": {"has_f64": False, "has_64_bit_atomics": False, "subgroup_size": 16, "push_bytes": 128},
    "least": {
        "has_f64": False,
        "has_64_bit_atomics": False,
        "subgroup_size": 1,
        "shared_bytes": 16384,
        "push_bytes": 128,
        "float_controls": (),
    },
}


def limited(features: GpuFeatures, profile: str) -> GpuFeatures:
    return features._replace(
        **{name: min(most, getattr(features, name)) for name, most in _MOST[profile].items()}
    )
