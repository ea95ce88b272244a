"""What a trace knows of Python's objects: their guards, their mirrors, and the effects on them."""
