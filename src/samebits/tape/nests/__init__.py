"""The compiler of loop nests: a loop, with all that is nested in it, becomes one kernel.

`forming.py` chooses the loops, by `costs.py` and `dependence.py`. `kernel.py` writes each in program order.
"""
