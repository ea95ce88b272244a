"""Model files in the `.esm` format.

`document` reads the JSON, `components` flattens its subsystems, and `system` gives each variable its role,
with `expressions` building one graph of `terms`. `evaluation` traces that graph, for a `model` or for the
file's `inline_tests`.
"""
