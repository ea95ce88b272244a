"""Inputs with many ties and every awkward value, and the order that they belong in."""

import numpy as np
from ops.fold_definitions import sample

import samebits as sb

TYPES = ["bool", "u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "f16", "bf16", "f32", "f64"]


def awkward(shape, name="f32", seed=0):
    dtype = np.dtype(bool if name == "bool" else getattr(sb, name))
    x, random = sample(shape, dtype, seed).reshape(-1), np.random.default_rng(seed)
    if "f" in name:
        special = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1.0], dtype)
        payloads = np.array([1, -1, -2], f"i{dtype.itemsize}").view(dtype)  # a subnormal and two NaNs
        special = np.concatenate([special, payloads])
    elif name == "bool":
        special = x[:1]
    else:
        special = np.array([0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    if x.size:
        x[random.integers(0, x.size, x.size // 3)] = random.choice(special, x.size // 3)
    return x.reshape(shape)


def comparable(x):
    """The same values in a type that NumPy sorts."""
    return x.astype(np.float32) if x.dtype.kind == "V" else x


def stable_order(x, axis=-1):
    return np.argsort(comparable(x), axis, kind="stable")
