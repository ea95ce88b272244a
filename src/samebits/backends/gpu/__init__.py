"""What the back ends for GPUs share. Nothing here calls a driver or emits code."""
