"""Arrays that are split over MPI ranks, with the same bits at every rank count."""

from samebits.dist import fixpoints as _fixpoints
from samebits.dist import launching as _launching
from samebits.dist import primitives as _primitives
from samebits.dist.array import DistributedArray as _Array
from samebits.dist.creation import distribute, zeros
from samebits.dist.files import load, save
from samebits.dist.team import rank, size

__all__ = ["distribute", "load", "rank", "save", "size", "zeros"]

# The modules that work on distributed arrays import the class, so it is given them here.
_Array._launch = staticmethod(_launching.launch)
_Array._primitive = staticmethod(_primitives.call_primitive)
_Array._fixpoint = staticmethod(_fixpoints.fixpoint)


def __dir__() -> list[str]:
    return __all__
