"""Lowered IR to LLVM IR, for CPUs and GPUs alike."""
