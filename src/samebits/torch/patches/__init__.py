"""What a block replaces in PyTorch, because a dispatch mode would see it too late."""
