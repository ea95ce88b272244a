"""The primitives that `sb.ops` lowers. Their axes count from the end."""
