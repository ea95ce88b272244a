"""Find where a `with sb.record()` block may have NumPy read or store an array's elements.

NumPy does that at once, and tells nobody. So the block's source is interpreted abstractly as it is entered,
along with that of the Python functions that it calls. Nothing of the user's runs. Where only running the code
could decide, as at a branch on a computed value, every possibility counts.
"""
