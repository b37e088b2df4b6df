"""Makes a thing its own row plus the rows of its features, in every table of entities."""

import torch
from torch import Tensor

from dist_swsp.core.batch import Bags
from dist_swsp.ops import keyed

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
        bags = self.members.take(rows)
        if torch.is_grad_enabled() and self.dropout and bags.offsets is not None:
            dropped = keyed.integers(self.key, FIRST_DRAW + rows, CHANCES) < self.dropout * CHANCES
            firsts = bags.offsets[:-1]
            bags.ids[firsts] = torch.where(dropped, self.stand_ins[rows], bags.ids[firsts])
        return bags.shift(ids - rows)
