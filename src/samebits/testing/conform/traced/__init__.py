"""The sections on `sb.jit` and its derivatives."""
