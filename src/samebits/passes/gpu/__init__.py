"""Passes that map threads onto a GPU's."""
