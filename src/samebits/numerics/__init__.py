"""Math functions and random numbers, written in the kernel language, so the same on every device.

Their results are frozen: an edit may change how a value is reached, but never one of its bits.
"""
