"""Sorts integer keys, and cuts sorted keys into runs of equal ones."""

from typing import NamedTuple

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor
from torch.nn import functional as F

from dist_swsp.ops.backend import has_kernels
from dist_swsp.ops.compiler.jit import Array, array, kernel

DIGIT = 9  # bits that a pass of the radix sort takes


class Sorted(NamedTuple):
    """Sorted keys, with the permutation that sorts them and its inverse."""

    keys: Tensor
    order: Tensor  # where each came from
    inverse: Tensor  # where each went
    moved: bool = True  # False if they are known to have been in order


def sort(keys: Tensor) -> Sorted:
    """Sort integers that are not negative. Equal ones keep their order."""
    if has_kernels(keys):
        ordered, order, inverse, moved = _radix_sort(array(keys))
        return Sorted(torch.from_numpy(ordered), torch.from_numpy(order), torch.from_numpy(inverse), moved)
    keys, order = keys.sort(stable=True)
    return Sorted(keys, order, torch.empty_like(order).scatter_(0, order, torch.arange(len(keys), device=keys.device)))


@kernel
def _radix_sort(keys: Array) -> tuple[Array, Array, Array, bool]:
    ordered, order, bits, moved = keys.copy(), np.arange(len(keys)), 0, False
    for i in range(1, len(keys)):
        bits, moved = bits | keys[i] | keys[0], moved | (keys[i] < keys[i - 1])
    next_keys, next_order, shift = np.empty_like(keys), np.empty_like(keys), 0
    while moved and shift < 63 and bits >> shift:
        places, total = np.zeros(2**DIGIT, np.uint32), 0
        for key in ordered:
            places[key >> shift & (2**DIGIT - 1)] += 1
        for digit in range(2**DIGIT):
            places[digit], total = total, total + places[digit]
        for i, key in enumerate(ordered):
            place = places[key >> shift & (2**DIGIT - 1)]
            next_keys[place], next_order[place], places[key >> shift & (2**DIGIT - 1)] = key, order[i], place + 1
        ordered, order, next_keys, next_order, shift = next_keys, next_order, ordered, order, shift + DIGIT
    for i, place in enumerate(order):
        next_order[place] = i
    return ordered, order, next_order, moved


class Runs(NamedTuple):
    """Sorted keys, cut into runs of equal ones."""

    keys: Tensor  # of each run
    starts: Tensor  # run i is starts[i] : starts[i + 1]
    members: Tensor  # the run of each of the sorted keys

    def spread(self, values: Tensor) -> Tensor:
        """Repeat each run's row of `values` for each of its keys."""
        return values.index_select(0, self.members)


def singles(keys: Tensor) -> Runs:
    """Make each key a run of its own."""
    starts = torch.arange(len(keys) + 1, device=keys.device)
    return Runs(keys, starts, starts[:-1])


def runs_of(keys: Tensor, most: int | None = None, longest: int = 2**62) -> Runs:
    """Cut sorted keys into runs. A CPU also cuts runs that exceed `longest`, to share them among its threads.

    Given an upper bound `most` on the distinct keys, the host need not wait for a GPU to count them. Empty runs of the
    last key then make up that number.
    """
    if has_kernels(keys):
        return Runs(*map(torch.from_numpy, _cut(array(keys), longest)))
    members = F.pad((keys.diff() != 0).cumsum(0), (1, 0))[: len(keys)]
    count = min(len(keys), most or (int(members[-1]) + 1 if len(keys) else 0))
    starts = torch.searchsorted(members, torch.arange(count + 1, device=keys.device))
    return Runs(keys[starts[:-1].clamp_max(len(keys) - 1)], starts, members)


def distinct(keys: Tensor, most: int | None = None) -> tuple[Tensor, Tensor]:
    """Return the distinct keys in order, and each key's place among them. `most` is as in `runs_of`."""
    by_key = sort(keys)
    runs = runs_of(by_key.keys, most)
    return runs.keys, runs.members.index_select(0, by_key.inverse)


@kernel
def _cut(keys: Array, longest: int) -> tuple[Array, Array, Array]:
    distinct, starts, members, count = np.empty_like(keys), np.empty(len(keys) + 1, np.int64), np.empty_like(keys), 0
    first = 0
    for i in range(len(keys)):
        distinct[count], starts[count] = keys[i], i  # they count only if a run begins here
        begins = (i == 0) | (keys[i] != keys[i - 1]) | (i - first == longest)
        count, first = count + begins, i if begins else first
        members[i] = count - 1
    starts[count] = len(keys)
    return distinct[:count], starts[: count + 1], members


@register_jitable
def share(starts: Array, lane: int, lanes: int) -> tuple[int, int]:
    """Return the start and the stop of a thread's runs, which are those that begin in its share of the rows."""
    first = stop = 0
    for run in range(len(starts) - 1):
        first += starts[run] < starts[-1] * lane // lanes
        stop += starts[run] < starts[-1] * (lane + 1) // lanes
    return first, stop
