"""The kernels of compaction, written as users write them."""
