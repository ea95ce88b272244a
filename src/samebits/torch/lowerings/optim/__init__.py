"""Operations on lists of tensors, which optimisers call."""
