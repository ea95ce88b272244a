"""How samebits looks at Python's own objects: whose they are, what they hold, and whether they changed.

The frontend, the runtime, the tracer and the verifier all share this. It knows nothing of them.
"""
