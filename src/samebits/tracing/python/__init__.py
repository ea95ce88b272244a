"""Python itself, under `sb.jit`.

The user's code never runs natively while it is traced. An interpreter follows its bytecode, so every read of
the world outside becomes a guard, every write becomes an effect, and every call is one that is known.
"""
