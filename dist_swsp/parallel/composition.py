"""Makes a thing its own row plus the rows of its features, in every table of entities."""

import numpy as np
import torch
from torch import Tensor

from dist_swsp.core.batch import Bags
from dist_swsp.ops import keyed
from dist_swsp.ops.backend import has_kernels
from dist_swsp.ops.compiler.jit import Array, array, kernel

FIRST_DRAW = 2**42  # the first index of its random numbers, past those that draw negatives
CHANCES = 1024


class Composition:
    """Knows which rows make up each id. Every rank has all of it."""

    def __init__(self, members: Bags, stand_ins: Tensor, dropout: float) -> None:
        """An id's first member is its own row. In training, the id's stand-in replaces that at the rate `dropout`."""
        self.members, self.stand_ins, self.dropout, self.size = members, stand_ins, dropout, len(members)
        self.key: keyed.Key = 0  # of the current step, so that all spaces and ranks drop the same rows

    def expand(self, ids: Tensor, composed: int) -> Bags:
        """Return a bag of rows for each id, in a table whose first `composed` rows are parts of entities."""
        plain = (ids < 0) | (ids >= composed)
        rows = (ids % self.size).masked_fill(plain, self.size - 1)  # the last id is a token, and so a bag of itself
        bags = self._take(rows, ids - rows)
        if torch.is_grad_enabled() and self.dropout and bags.offsets is not None:
            dropped = keyed.integers(self.key, FIRST_DRAW + rows, CHANCES) < self.dropout * CHANCES
            stand_ins, firsts = self.stand_ins[rows], bags.offsets[:-1]
            bags.ids[firsts] = torch.where(dropped, stand_ins + ids - rows, bags.ids[firsts])
        return bags

    def _take(self, rows: Tensor, shifts: Tensor) -> Bags:
        members = self.members
        if not has_kernels(rows) or members.offsets is None or members.weights is None:
            return members.take(rows).shift(shifts)
        arrays = map(array, (members.ids, members.offsets, members.weights, rows, shifts))
        return Bags(*map(torch.from_numpy, _take_shifted(*arrays)))


@kernel
def _take_shifted(ids: Array, offsets: Array, weights: Array, rows: Array, shifts: Array) -> tuple[Array, Array, Array]:
    """Do what `Bags.take` and `Bags.shift` do, in one pass."""
    starts = np.zeros(len(rows) + 1, np.int64)
    for i, row in enumerate(rows):
        starts[i + 1] = starts[i] + offsets[row + 1] - offsets[row]
    taken, taken_weights = np.empty(starts[-1], np.int64), np.empty(starts[-1], np.float32)
    for i, row in enumerate(rows):
        for j in range(starts[i + 1] - starts[i]):
            taken[starts[i] + j] = ids[offsets[row] + j] + shifts[i]
            taken_weights[starts[i] + j] = weights[offsets[row] + j]
    return taken, starts, taken_weights
