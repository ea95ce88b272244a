"""Transforms, convolutions, filters and windows."""
