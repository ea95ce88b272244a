"""All that differs between operating systems. `posix.py` and `windows.py` define the same names.

What compiled code needs of a system is in `backends/cpu/prelude.py`, since it is chosen by target.
"""

import sys

if sys.platform == "win32":
    from samebits.system.windows import *  # noqa: F403
else:
    from samebits.system.posix import *  # noqa: F403
