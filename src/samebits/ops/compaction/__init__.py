"""Bit sets, and selections whose length depends on the data."""
