"""Test a device against the reference and against digests that no release may change."""

from samebits.testing.conform.certificate import certify

__all__ = ["certify"]
