"""What every pass builds on: the lowered IR, the rewriter, and the facts of a launch."""
