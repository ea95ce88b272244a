"""Long straight-line programs on scalars, which run from tables so that their code stays short."""
