"""Tapes of tiny arrays as the code of one thread. So a kernel's small arrays get the bits of `sb.jit`."""
