"""Run a kernel, a function or a script on many devices, and compare the bytes."""

from samebits.testing.verify.api import verify

__all__ = ["verify"]
