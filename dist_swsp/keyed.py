"""Random numbers that depend only on a key and an index, so that every layout and device draws the same ones."""

import hashlib

import torch
from torch import Tensor


def key(*labels: object) -> int:
    """A 63-bit key for one use of randomness, such as (seed, "negatives", step)."""
    return int.from_bytes(hashlib.blake2b(repr(labels).encode(), digest_size=8).digest()) >> 1


def _bits(key: int, index: Tensor) -> Tensor:
    """The SplitMix64 generator's output number `index`, in wrapping int64 arithmetic."""
    x = index * (0x9E3779B97F4A7C15 - 2**64) + key
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1):
        x ^= (x >> shift) & (2 ** (64 - shift) - 1)  # the mask makes the shift a logical one
        x *= multiplier
    return x


def integers(key: int, index: Tensor, high: int) -> Tensor:
    """One integer in [0, high) for each index."""
    return (_bits(key, index) & (2**63 - 1)) % high


def uniform(key: int, rows: Tensor, width: int) -> Tensor:
    """A row of `width` numbers strictly between -1 and 1 for each index in `rows`."""
    index = rows[:, None] * width + torch.arange(width, device=rows.device)
    return ((_bits(key, index) >> 41).float() + 0.5) / 2**22


def normal(key: int, rows: Tensor, width: int) -> Tensor:
    """A row of `width` standard normal numbers for each index in `rows`."""
    return uniform(key, rows, width).erfinv() * 2**0.5
