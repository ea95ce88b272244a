"""What Python's operators, subscripts, attributes and `print` do with each sort of value."""
