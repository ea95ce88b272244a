"""The lock that the frontend and LLVM work under."""

import os
import threading

# LLVM's context is not safe to share between threads. A fork waits for the lock, since a child would
# inherit the locks that a compile takes in Python and llvmlite, but not the thread that releases them.
COMPILER_LOCK = threading.RLock()

os.register_at_fork(
    before=COMPILER_LOCK.acquire, after_in_parent=COMPILER_LOCK.release, after_in_child=COMPILER_LOCK.release
)
