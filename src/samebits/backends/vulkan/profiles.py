"""Other makers' GPUs, as what they may lack. Under a profile, any driver runs the code that makes up for it.

A profile only takes features away, so it cannot make subgroups wider. Subgroups of 64 get the same lockstep
as those that are not promised to meet again.
"""

from __future__ import annotations

from typing import Any

from samebits.passes.core.features import GpuFeatures

_COMMON = {"reconverges": False, "shared_bytes": 32768, "push_bytes": 128}
_NARROW = _COMMON | {"has_f64": False, "has_64_bit_atomics": False}

# The most that each has of some features.
_PROFILES: dict[str, dict[str, Any]] = {
    "native": {},
    "amd": _COMMON,
    "intel": _NARROW | {"subgroup_size": 16, "most_threads": 512},
    "apple": _NARROW | {"float_controls": ()},
    "least": _NARROW
    | {
        "float_controls": (),
        "has_memory_model": False,
        "subgroup_size": 0,
        "most_threads": 128,
        "shared_bytes": 16384,
    },
}


def limited(features: GpuFeatures, profile: str) -> GpuFeatures:
    limits = _PROFILES[profile].items()
    return features._replace(**{name: min(most, getattr(features, name)) for name, most in limits})
