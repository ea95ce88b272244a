"""The sections on the primitives and the graph algorithms."""
