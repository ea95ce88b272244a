"""Launches that take several sweeps over their threads: grid syncs, grid collectives and exact sums."""
