"""What differs between f32 and f64. Each function is written once, and reads its constants from here."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from samebits.frontend import func
from samebits.numerics import coefficients

Real = Any  # an f32 or an f64
Bits = Any  # the unsigned integer of the same width
Pair = tuple[Real, Real]  # an unevaluated sum, the larger part first


class Format:
    """A float type's layout and coefficients. All are typed, so that no f32 function computes in f64."""

    def __init__(self, real: Any, bits: Any, derived: Mapping[str, Any]) -> None:
        info = np.finfo(real)
        self.real, self.bits = real, bits
        self.WIDTH, self.MANTISSA, self.BIAS = int(info.bits), int(info.nmant), int(info.maxexp) - 1
        self.MANTISSA_MASK = (1 << self.MANTISSA) - 1
        self.SIGN_BIT = 1 << (self.WIDTH - 1)
        self.ONE_BITS = self.BIAS << self.MANTISSA
        self.SQRT_HALF_BITS = real(derived["SQRT_HALF"]).view(bits)
        self.ZERO, self.ONE, self.INF, self.NAN = map(real, (0, 1, np.inf, np.nan))
        self.EPSILON, self.LEAST_NORMAL, self.GREATEST = info.eps, info.smallest_normal, info.max
        # Adding one of these rounds to a whole number, which is then in the sum's low bits.
        self.ROUNDER = real(3 << (self.MANTISSA - 1))
        self.EXPONENT_ROUNDER = self.ROUNDER + real(2 * self.BIAS)
        for name, value in derived.items():
            setattr(self, name, tuple(map(self._typed, value)) if type(value) is tuple else real(value))

    def _typed(self, number: float) -> Any:
        return self.bits(number) if isinstance(number, int) else self.real(number)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


SINGLE = Format(np.float32, np.uint32, coefficients.SINGLE)
DOUBLE = Format(np.float64, np.uint64, coefficients.DOUBLE)


@func
def format_of(x: Real) -> Format:
    return SINGLE if x.dtype == np.float32 else DOUBLE
