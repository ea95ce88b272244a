"""Let an emulated Python hand its kernels to a native one, which compiles them for the emulated processor.

The passes and LLVM take most of the time, and qemu makes them over ten times as slow.
"""

import pickle
import subprocess
import sys
from functools import partial

from samebits.backends.cpu import compiler


def compile_in(python: str) -> None:
    """`python` must import the same samebits and the same version of llvmlite."""
    server = subprocess.Popen([python, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def call(function, *arguments):
        try:
            server.stdin.write(pickle.dumps((function.__name__, arguments)))
        except (AttributeError, pickle.PicklingError):  # the program holds a closure
            return function(*arguments)
        server.stdin.flush()
        return pickle.load(server.stdout)

    for name in ("_module", "translate"):
        setattr(compiler, name, partial(call, getattr(compiler, name)))


if __name__ == "__main__":
    while sys.stdin.buffer.peek():
        name, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(compiler, name)(*arguments), sys.stdout.buffer)
        sys.stdout.flush()
