"""What models of the Earth need beyond NumPy: table lookups and the overlap of cells."""

from samebits.science.overlap import overlap_area
from samebits.science.tables import interp, interp2

__all__ = ["interp", "interp2", "overlap_area"]
