"""Strip mining. Start at `mining.py`."""
