"""Find races, bad indices, order dependence and hangs by watching a launch on the reference."""

from samebits.testing.races.api import Audit, Checking, check, checking
from samebits.testing.races.copies import copy_arguments
from samebits.testing.races.launches import check_launch
from samebits.testing.races.report import CheckReport, Finding

__all__ = [
    "Audit",
    "CheckReport",
    "Checking",
    "Finding",
    "check",
    "check_launch",
    "checking",
    "copy_arguments",
]
