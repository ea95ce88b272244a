"""The passes from IR to IR, one in each file. `pipeline.py` lists them in order.

Each file opens with the pass's usual name, what it needs and what it does. Its example is pseudocode for
the IR, in which `i` and `j` are a thread's global ids.
"""
