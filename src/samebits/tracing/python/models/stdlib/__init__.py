"""The models of Python's built-in types and functions, and of its standard library."""
