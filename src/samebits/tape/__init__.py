"""Array programs as tapes, and their compiler.

`ir/` defines tapes, and `primitives/` has the operations with kernels of their own. `compiler.py` lists the
steps from a tape to launches. `oracle.py` evaluates a tape in NumPy, to judge them.
"""
