"""The walk over a syntax tree that writes the IR."""
