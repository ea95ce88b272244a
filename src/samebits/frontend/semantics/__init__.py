"""What the values of the kernel language are, and what its operators do with them."""
