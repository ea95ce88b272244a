"""Arrays in a kernel: views of memory, small arrays in registers, and structured arrays."""
