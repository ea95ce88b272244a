"""The loop that takes the steps, on the device, and the host's side of it."""
