"""NVIDIA GPUs. Nothing is imported here, so that compiling to PTX needs no CUDA package."""
