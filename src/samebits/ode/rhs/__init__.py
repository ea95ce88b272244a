"""A model's right-hand side: its values, its trace, and the parts into which its work is cut."""
