"""Passes that remove what no machine has an instruction for."""
