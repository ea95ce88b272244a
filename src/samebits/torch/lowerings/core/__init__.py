"""What all lowerings are written with: PyTorch's promotion, its `dim` arguments, and loops."""
