"""A kernel as Python has it: its source, its signature, and the values that it captures."""
