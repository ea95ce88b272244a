"""`samebits simulate`: solve a model file, or run its tests."""
