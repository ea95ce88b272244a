"""Traced values, and the trace that they are recorded in."""
