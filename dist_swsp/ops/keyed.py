"""Random numbers that depend only on a key and an index, so that every layout and device draws the same ones.

They are outputs of the SplitMix64 generator, in wrapping int64 arithmetic.
"""

import hashlib
from typing import Any

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from dist_swsp.ops.backend import has_kernels
from dist_swsp.ops.compiler.jit import Array, array, empty, kernel, prange

Key = int | Tensor  # a recorded GPU step must read its keys from the device


def key(*labels: object) -> int:
    """Return a 63-bit key for one use of randomness, such as (seed, "negatives", step)."""
    return int.from_bytes(hashlib.blake2b(repr(labels).encode(), digest_size=8).digest()) >> 1


def integers(key: Key, index: Tensor, high: int) -> Tensor:
    """Draw one integer in [0, high) for each index."""
    if not has_kernels(index):
        return _integer(index, key, high)
    _integers_into(array(index), int(key), high, out := np.empty(len(index), np.int64))
    return torch.from_numpy(out)


def fractions(key: int, index: np.ndarray) -> np.ndarray:
    """Draw a float64 in [0, 1) for each index, on the host."""
    return integers(key, torch.from_numpy(index), 2**40).numpy() / 2**40


def uniform(key: Key, rows: Tensor, width: int) -> Tensor:
    """Draw a row of `width` numbers strictly between -1 and 1 for each index in `rows`."""
    if not has_kernels(rows):
        return _uniform(rows[:, None] * width + torch.arange(width, device=rows.device), key).float()
    _uniform_into(array(rows), int(key), out := empty(len(rows), width))
    return torch.from_numpy(out)


def normal(key: Key, rows: Tensor, width: int) -> Tensor:
    """Draw a row of `width` standard normal numbers for each index in `rows`."""
    return uniform(key, rows, width).erfinv_().mul_(2**0.5)


@register_jitable
def _bits(index: Any, key: Any) -> Any:
    x = index * -0x61C8864680B583EB + key
    x = (x ^ (x >> 30) & (2**34 - 1)) * -0x40A7B892E31B1A47  # the masks make the shifts logical ones
    x = (x ^ (x >> 27) & (2**37 - 1)) * -0x6B2FB644ECCEEE15
    return x ^ (x >> 31) & (2**33 - 1)


@register_jitable
def _integer(index: Any, key: Any, high: int) -> Any:
    return (_bits(index, key) & 0x7FFFFFFFFFFFFFFF) % high


@register_jitable
def _uniform(index: Any, key: Any) -> Any:
    return ((_bits(index, key) >> 41) + 0.5) * 2.0**-22


@kernel
def _integers_into(index: Array, key: int, high: int, out: Array) -> None:
    for i in range(len(index)):
        out[i] = _integer(index[i], key, high)


@kernel
def _uniform_into(rows: Array, key: int, out: Array) -> None:
    for i in prange(len(rows)):
        for j in range(out.shape[1]):
            out[i, j] = _uniform(rows[i] * out.shape[1] + j, key)
