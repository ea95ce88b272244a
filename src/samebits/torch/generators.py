"""Random state: a seed and a count of draws, which are both kept inside PyTorch's own generators.

So `manual_seed`, `get_rng_state`, `set_rng_state`, `fork_rng` and checkpointing need no help. The default CPU
generator serves every device, since a program must draw the same numbers wherever its tensors are.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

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


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Afterwards the GPUs' generators are restored too, which `torch.manual_seed` would have changed."""
    kept = [(each, each.get_state()) for each in (torch.default_generator, *torch.cuda.default_generators)]
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        for generator, state in kept:
            generator.set_state(state)


def generator_among(args: Sequence[object], keywords: dict[str, object]) -> torch.Generator | None:
    """Most operations take it by name, but some by position."""
    return next((each for each in (*args, *keywords.values()) if isinstance(each, torch.Generator)), None)


def take(generator: torch.Generator | None, draws: int) -> tuple[int, int]:
    """The seed and the present count, which then advances."""
    if generator is None or _is_default_of_a_gpu(generator):
        generator = torch.default_generator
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


def _is_default_of_a_gpu(generator: torch.Generator) -> bool:
    return any(generator._cdata == each._cdata for each in torch.cuda.default_generators)
