"""What Python's own functions and protocols do with traced values."""
