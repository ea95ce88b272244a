"""Give arrays their memory, and put the kernels in order."""
