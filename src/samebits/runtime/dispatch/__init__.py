"""Recognise a call that is like an earlier one, and repeat it with no checks."""
