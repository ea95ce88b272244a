"""What each function means on a tape. Importing a module of rules adds them to `registry.RULES`.

A rule raises what NumPy raises for bad input, and `refusals.reworded` puts that on the user's line.
"""

from functools import partial

from samebits.locking import imported
from samebits.tracing.core import registry

# An array's methods bring in the rules that most programs need. These are imported in turn, on demand.
_LATE = """choices draws arrays.grids numeric.calculus numeric.searching numeric.statistics numeric.norms
    numeric.complexes numeric.polynomials numeric.sets signal.windows primitives linalg.solves
    linalg.scipy_solves linalg.decompositions linalg.least_squares signal.fourier signal.dct
    signal.convolutions numeric.distances signal.filters"""

for _name in _LATE.split():
    registry.defer(partial(imported, f"{__name__}.{_name}"))
