"""The sections on the kernel language."""
