"""PyTorch with the same bits on every CPU and GPU. See docs/pytorch.md."""

from samebits.torch.mode import reproducible

__all__ = ["reproducible"]
