"""The kernels behind `sb.ops`, written as users write them."""
