"""The derivatives of a user's kernel, from its scalar IR. Start at `launches.py`.

A kernel without barriers is free of races only if no other thread touches an element that one thread stores.
So each thread is differentiated alone, as a serial program, and only its reads of shared elements need care.
"""
