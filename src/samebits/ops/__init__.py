"""Parallel primitives, with the same bits on every device. All are written in the kernel language."""

__all__: list[str] = []
