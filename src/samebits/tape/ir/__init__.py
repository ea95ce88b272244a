"""The array IR."""
