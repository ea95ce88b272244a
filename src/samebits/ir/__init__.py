"""The typed, structured, single-assignment form of a kernel, with its rules and analyses."""
