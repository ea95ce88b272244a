"""The graph algorithms, in the kernel language. Each is one launch, and one kernel serves every device."""
