"""Programs from many fields, at awkward sizes, written with no thought for samebits.

The compiler is profiled and tuned on those in `tuning` alone. Those in `held_out` are only ever measured.
"""

from benchmarks.untuned import held_out, tuning
from benchmarks.untuned.registry import PROGRAMS

__all__ = ["PROGRAMS", "held_out", "tuning"]
