"""Passes that map threads onto a CPU's SIMD lanes and workers."""
