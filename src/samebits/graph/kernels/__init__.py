"""The graph algorithms, in the kernel language. Each loop is one launch, of one kernel for every device."""
