"""Analyses, which change nothing."""
