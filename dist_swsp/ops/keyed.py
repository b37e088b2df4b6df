"""Random numbers that depend only on a key and an index, so that every layout and device draws the same ones."""

import hashlib

import numpy as np
import torch
from torch import Tensor

from dist_swsp.ops import random


def key(*labels: object) -> int:
    """A 63-bit key for one use of randomness, such as (seed, "negatives", step)."""
    return int.from_bytes(hashlib.blake2b(repr(labels).encode(), digest_size=8).digest()) >> 1


def integers(key: random.Key, index: Tensor, high: int) -> Tensor:
    """One integer in [0, high) for each index."""
    return random.integers(index, key, high)


def fractions(key: int, index: np.ndarray) -> np.ndarray:
    """On the host, a float64 in [0, 1) for each index."""
    return random.integers(torch.from_numpy(index), key, 2**40).numpy() / 2**40


def uniform(key: random.Key, rows: Tensor, width: int) -> Tensor:
    """A row of `width` numbers strictly between -1 and 1 for each index in `rows`."""
    return random.uniform(rows, key, width)


def normal(key: random.Key, rows: Tensor, width: int) -> Tensor:
    """A row of `width` standard normal numbers for each index in `rows`."""
    return uniform(key, rows, width).erfinv_().mul_(2**0.5)
