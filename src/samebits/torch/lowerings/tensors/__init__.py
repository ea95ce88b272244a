"""Operations across a tensor's elements: reductions, movement, indexing, sorts and searches."""
