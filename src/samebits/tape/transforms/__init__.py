"""Rewrites from tape to tape."""
