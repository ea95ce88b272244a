"""Derivatives, as transforms from tape to tape. Start at `forward.py` and `reverse.py`."""
