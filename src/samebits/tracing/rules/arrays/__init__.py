"""Making arrays, viewing them, and moving their elements."""
