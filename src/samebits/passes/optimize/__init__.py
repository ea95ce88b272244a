"""Optimisations for every machine. None changes a bit."""
