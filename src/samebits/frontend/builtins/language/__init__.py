"""The names of the kernel language. The compiler reads their signatures; `intrinsics.py` gives their code."""

# ruff: noqa: F403
from samebits.frontend.builtins.language.atomics import *
from samebits.frontend.builtins.language.bits import *
from samebits.frontend.builtins.language.collectives import *
from samebits.frontend.builtins.language.counting import *
from samebits.frontend.builtins.language.ids import *
from samebits.frontend.builtins.language.memory import *
