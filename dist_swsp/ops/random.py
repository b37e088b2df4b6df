"""Counter-based random numbers: outputs of the SplitMix64 generator, in wrapping int64 arithmetic."""

from typing import Any

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from dist_swsp.ops.backend import operation
from dist_swsp.ops.compiler.jit import Array, array, empty, kernel, prange

Key = int | Tensor  # a recorded GPU step must read its keys from the device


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


def _integers_on_cpu(index: Tensor, key: Key, high: int) -> Tensor:
    _integers_into(array(index), int(key), high, out := np.empty(len(index), np.int64))
    return torch.from_numpy(out)


def _uniform_on_cpu(rows: Tensor, key: Key, width: int) -> Tensor:
    _uniform_into(array(rows), int(key), out := empty(len(rows), width))
    return torch.from_numpy(out)


@operation(_integers_on_cpu, fusable=False)
def integers(index: Tensor, key: Key, high: int) -> Tensor:
    return _integer(index, key, high)


@operation(_uniform_on_cpu, fusable=False)
def uniform(rows: Tensor, key: Key, width: int) -> Tensor:
    return _uniform(rows[:, None] * width + torch.arange(width, device=rows.device), key).float()
