"""What a loop can go through: ranges, sequences and iterators."""
