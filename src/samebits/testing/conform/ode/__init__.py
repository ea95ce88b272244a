"""The sections on differential equations."""
