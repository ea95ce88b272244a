"""Find races, bad indices, order dependence and hangs by watching a launch on the reference."""

from samebits.checker.api import Audit, Checking, check, checking
from samebits.checker.copies import copy_arguments
from samebits.checker.launches import check_launch
from samebits.checker.report import Finding, Report

__all__ = ["Audit", "Checking", "Finding", "Report", "check", "check_launch", "checking", "copy_arguments"]
