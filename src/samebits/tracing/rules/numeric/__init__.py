"""Functions that combine or compare many elements."""
