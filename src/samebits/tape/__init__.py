"""Array programs as tapes: built by `builder.py`, compiled by `executable.py`, judged by `oracle.py`."""
