"""Sorting, and the runs of equal keys that it leaves."""

from typing import NamedTuple

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor
from torch.nn import functional as F

from dist_swsp.ops.backend import has_kernels
from dist_swsp.ops.jit import Array, array, kernel

DIGIT = 9  # bits that a pass of the radix sort takes


class Sorted(NamedTuple):
    keys: Tensor
    order: Tensor  # where each came from
    inverse: Tensor  # where each went
    moved: bool = True  # False if they are known to have been in order


def sort(keys: Tensor) -> Sorted:
    """A stable sort of integers that are not negative."""
    if has_kernels(keys):
        ordered, order, inverse, moved = _radix_sort(array(keys))
        return Sorted(torch.from_numpy(ordered), torch.from_numpy(order), torch.from_numpy(inverse), moved)
    keys, order = keys.sort(stable=True)
    return Sorted(keys, order, torch.empty_like(order).scatter_(0, order, torch.arange(len(keys), device=keys.device)))


@kernel
def _radix_sort(keys: Array) -> tuple[Array, Array, Array, bool]:
    order, spare, ordered, shift, bits = np.empty_like(keys), np.empty_like(keys), np.empty_like(keys), 0, 0
    moved = False
    for i in range(len(keys)):
        order[i], bits, moved = i, bits | keys[i], moved | (keys[i] < keys[max(i - 1, 0)])
    while moved and shift < 63 and bits >> shift:
        places = np.zeros(2**DIGIT + 1, np.int64)
        for key in keys:
            places[(key >> shift) % 2**DIGIT + 1] += 1
        for digit in range(2**DIGIT):
            places[digit + 1] += places[digit]
        for i in order:
            digit = (keys[i] >> shift) % 2**DIGIT
            spare[places[digit]] = i
            places[digit] += 1
        order, spare, shift = spare, order, shift + DIGIT
    for i in range(len(keys)):
        ordered[i], spare[order[i]] = keys[order[i]], i
    return ordered, order, spare, moved


class Runs(NamedTuple):
    """Sorted keys, cut into runs of equal ones."""

    keys: Tensor  # of each run
    starts: Tensor  # run i is starts[i] : starts[i + 1]
    members: Tensor  # the run of each of the sorted keys

    def spread(self, values: Tensor) -> Tensor:
        """From a row for each run to a row for each key."""
        return values.index_select(0, self.members)


def singles(keys: Tensor) -> Runs:
    """Each key as a run of its own."""
    starts = torch.arange(len(keys) + 1, device=keys.device)
    return Runs(keys, starts, starts[:-1])


def runs_of(keys: Tensor, most: int | None = None, longest: int = 2**62) -> Runs:
    """A CPU also cuts runs that exceed `longest`, to share them among its threads.

    A GPU need not be waited for if the `most` distinct keys are given: empty runs of the last key make up that number.
    """
    if has_kernels(keys):
        return Runs(*map(torch.from_numpy, _cut(array(keys), longest)))
    members = F.pad((keys.diff() != 0).cumsum(0), (1, 0))[: len(keys)]
    count = min(len(keys), most or (int(members[-1]) + 1 if len(keys) else 0))
    starts = torch.searchsorted(members, torch.arange(count + 1, device=keys.device))
    return Runs(keys[starts[:-1].clamp_max(len(keys) - 1)], starts, members)


@kernel
def _cut(keys: Array, longest: int) -> tuple[Array, Array, Array]:
    distinct, starts, members, count = np.empty_like(keys), np.empty(len(keys) + 1, np.int64), np.empty_like(keys), 0
    for i in range(len(keys)):
        if i == 0 or keys[i] != keys[i - 1] or i - starts[count - 1] == longest:
            distinct[count], starts[count] = keys[i], i
            count += 1
        members[i] = count - 1
    starts[count] = len(keys)
    return distinct[:count], starts[: count + 1], members


@register_jitable
def share(starts: Array, lane: int, lanes: int) -> tuple[int, int]:
    """The first and the stop of a thread's runs: those that begin in its share of the rows."""
    first = stop = 0
    for run in range(len(starts) - 1):
        first += starts[run] < starts[-1] * lane // lanes
        stop += starts[run] < starts[-1] * (lane + 1) // lanes
    return first, stop
