"""Random state: a seed and a count of draws, which are both kept inside PyTorch's own generators.

So `manual_seed`, `get_rng_state`, `set_rng_state`, `fork_rng` and checkpointing need no help. The default CPU
generator serves every device, since a program must draw the same numbers wherever its tensors are. While
one thread's block has seeded that generator, the blocks of other threads each get a substitute for it.
"""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from samebits import system
from samebits.locking import Lock
from samebits.torch.layouts import is_host

# A CPU generator's state starts with the seed, some positions, and the words of a Mersenne twister. The count
# is how far the first two words are from those that the seed gave them.
_STATE = struct.Struct("<Q16xQQ")
_WORDS, _WORDS_OFFSET = struct.Struct("<QQ"), 24
_TWISTER_MULTIPLIER = 1812433253
_WORD = 1 << 32
_CUDA_OFFSET_STEP = 4

STATE_BYTES = len(torch.default_generator.get_state())

_lock = Lock()
_seeded: dict[int, torch.Generator] = {}  # by thread


def _default() -> torch.Generator:
    return _seeded.get(threading.get_ident(), torch.default_generator)


class _ThreadsDefault:
    """While there are substitutes, `torch.manual_seed` and its kin reach the generator through this."""

    def __getattr__(self, name: str) -> Any:
        return getattr(_default(), name)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Afterwards the GPUs' generators are restored too, which `torch.manual_seed` would have changed."""
    with _claimed() as own:
        kept = [(each, each.get_state()) for each in (own, *torch.cuda.default_generators)]
        own.manual_seed(seed)
        try:
            yield
        finally:
            for generator, state in kept:
                generator.set_state(state)


@contextmanager
def _claimed() -> Iterator[torch.Generator]:
    if (thread := threading.get_ident()) in _seeded:
        yield _seeded[thread]
        return
    with _lock:
        is_taken = torch.default_generator in _seeded.values()
        _seeded[thread] = torch.Generator() if is_taken else torch.default_generator
        _route()
    try:
        yield _seeded[thread]
    finally:
        with _lock:
            del _seeded[thread]
            _route()


def _route() -> None:
    has_substitutes = any(each is not torch.default_generator for each in _seeded.values())
    torch.random.default_generator = _ThreadsDefault() if has_substitutes else torch.default_generator


def _forget_other_threads() -> None:
    """A new thread of the child may get the number of one that was left behind."""
    for thread in _seeded.keys() - {threading.get_ident()}:
        del _seeded[thread]
    _route()


system.at_fork(after_in_child=_forget_other_threads)


def generator_among(args: Sequence[object], keywords: dict[str, object]) -> torch.Generator | None:
    """Most operations take it by name, but some by position."""
    return next((each for each in (*args, *keywords.values()) if isinstance(each, torch.Generator)), None)


def take(generator: torch.Generator | None, draws: int) -> tuple[int, int]:
    """The seed and the present count, which then advances."""
    if generator is None or _is_default(generator):
        generator = _default()
    with _lock:
        if not is_host(generator.device):
            offset = generator.get_offset()
            generator.set_offset(offset + _CUDA_OFFSET_STEP * draws)
            return generator.initial_seed(), offset // _CUDA_OFFSET_STEP
        state = generator.get_state()
        head = (ctypes.c_char * _STATE.size).from_address(state.data_ptr())
        seed, first, second = _STATE.unpack(head)
        low = seed % _WORD
        high = (_TWISTER_MULTIPLIER * (low ^ low >> 30) + 1) % _WORD
        count = (first - low) % _WORD + (second - high) % _WORD * _WORD
        carry, rest = divmod(count + draws, _WORD)
        _WORDS.pack_into(head, _WORDS_OFFSET, (low + rest) % _WORD, (high + carry) % _WORD)
        generator.set_state(state)
        return seed, count


def _is_default(generator: torch.Generator) -> bool:
    defaults = torch.default_generator, *torch.cuda.default_generators
    return any(generator._cdata == each._cdata for each in defaults)
