"""Random operations."""
