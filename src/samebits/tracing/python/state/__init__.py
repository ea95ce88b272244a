"""What a trace knows of Python's objects: their mirrors, and the effects on them."""
