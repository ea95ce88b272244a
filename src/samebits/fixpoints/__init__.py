"""`sb.fixpoint`: repeat a step over a whole array until nothing changes, in one launch."""

from samebits.fixpoints.api import fixpoint

__all__ = ["fixpoint"]
