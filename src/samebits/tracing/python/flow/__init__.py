"""Python's branches and loops, where only a run can tell which way they go. They become the tape's own."""
