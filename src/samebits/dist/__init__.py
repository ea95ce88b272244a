"""Arrays that are split over MPI ranks, with the same bits at every rank count."""

from samebits.dist.creation import distribute, zeros
from samebits.dist.files import load, save
from samebits.dist.team import rank, size

__all__ = ["distribute", "load", "rank", "save", "size", "zeros"]


def __dir__() -> list[str]:
    return __all__
