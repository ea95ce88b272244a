"""Rules and primitives are imported on demand, and none is lost by that."""

import subprocess
import sys

SCRIPT = """
import pkgutil, sys
import numpy as np
import samebits as sb

assert sb.jit(lambda u: np.sqrt(u[1:]) + u.sum())(np.ones(3)).tolist() == [4, 4]
assert not {"samebits.ops.sorting", "samebits.ops.products"} & sys.modules.keys()

from samebits.tracing import rules
from samebits.tracing.core import registry

early = dict(registry.RULES)
assert registry.find(print) is None
modules = {module.name for module in pkgutil.walk_packages(rules.__path__, f"{rules.__name__}.")}
assert modules <= sys.modules.keys(), modules - sys.modules.keys()
assert early.items() <= registry.RULES.items()
# Ufuncs are looked up without importing anything.
assert not [key for key in registry.RULES.keys() - early if isinstance(key, np.ufunc)]
"""


def test_a_small_function_imports_little_and_a_miss_imports_every_rule():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
