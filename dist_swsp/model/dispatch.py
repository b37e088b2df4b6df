"""Hands a copy of each sample to each of its K spaces, and puts their scores back in order.

Samples stay on their rank, to which the spaces' rows travel. So every rank has the same work, however the gate routes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from dist_swsp.core.batch import NOTHING, Bags
from dist_swsp.ops.backend import has_kernels
from dist_swsp.ops.rows import joined, permute, pick
from dist_swsp.ops.runs import sort


@dataclass(frozen=True)
class Share:
    """The M copies that one stack of spaces gets. They are sorted by key: by space, and then by relation."""

    keys_M: Tensor
    samples_M: Tensor  # the sample that each is a copy of
    spaces: int  # that the keys can name
    most: int | None = None  # copies of one sample. If it is given, shapes do not depend on the routing
    used_M: Tensor | None = None  # False for padding, which repeats the last copy
    in_order: bool = False  # whether the copies are the samples themselves

    def take(self, bags: Bags) -> Bags:
        """Return each copy's bag, given each sample's."""
        return (
            bags if self.in_order else bags.take(self.samples_M, self.most and self.most * len(bags.ids), self.used_M)
        )

    def needed(self, bags: Bags) -> Bags:
        """Return the bags, or NOTHING in their place if the stack has only padding, so that none of its rows learn."""
        return bags if self.used_M is None else replace(bags, ids=bags.ids.masked_fill(~self.used_M.any(), NOTHING))

    def sum(self, values_M: Tensor) -> Tensor:
        """Sum a value of each copy, without the padding."""
        return (values_M if self.used_M is None else values_M * self.used_M).sum()


class Dispatch:
    """Sorts the copies of all samples by key, and gives each stack its `Share` of them. None is dropped."""

    def __init__(self, keys_BK: Tensor, spaces: Sequence[int], relations: int, fixed: bool) -> None:
        """`spaces` has the number of spaces in each stack. With `fixed`, the host does not wait for a GPU's routing."""
        (size, k), fixed = keys_BK.shape, fixed and not has_kernels(keys_BK)
        keys, self.order, self.inverse, moved = sort(keys_BK.flatten())
        self.places_BK, self.in_order = self.inverse.view_as(keys_BK), k == 1 and not moved
        self.unpadded: Tensor | None = None  # where each copy's score is among those of padded shares
        samples, firsts = self.order // k, [0, *accumulate(count * relations for count in spaces)]
        most = [min(count, k) if fixed else None for count in spaces]
        if len(spaces) == 1:
            self.shares = [Share(keys, samples, spaces[0], most[0], in_order=self.in_order)]
            return
        if k == sum(spaces):  # every sample goes to every space
            bounds = [0, *accumulate(size * count for count in spaces)]
        elif not fixed:
            bounds = torch.searchsorted(keys, keys.new_tensor(firsts)).tolist()
        else:
            self.shares = self._padded(keys, samples, firsts, spaces)
            return
        runs = zip(pairwise(bounds), firsts, spaces, most, strict=False)
        self.shares = [Share(keys[a:b] - first, samples[a:b], count, n) for (a, b), first, count, n in runs]

    def joined(self, scores: Sequence[Tensor]) -> Tensor:
        """Join the stacks' scores into a row for each copy. `places_BK` finds a sample's rows among those."""
        return joined(scores) if self.unpadded is None else pick(joined(scores), self.unpadded)

    def unsort(self, scores_MC: Tensor) -> Tensor:
        """Put the copies' rows into the order of the samples."""
        return scores_MC if self.in_order else permute(scores_MC, self.inverse, self.order)

    def _padded(self, keys: Tensor, samples: Tensor, firsts: list[int], spaces: Sequence[int]) -> list[Share]:
        """Give each stack room for as many copies as it could get."""
        bounds = [(keys < first).sum() for first in firsts]
        shares, size, unpadded = [], len(self.places_BK), torch.arange(len(keys), device=keys.device)
        for (start, stop), (first, end), count in zip(pairwise(bounds), pairwise(firsts), spaces, strict=True):
            copies = min(count, self.places_BK.shape[1])
            places = start + torch.arange(size * copies, device=keys.device)
            index = places.minimum(stop - 1).clamp_min(0)
            own = (keys[index] - first).clamp(0, end - first - 1)
            shares.append(Share(own, samples[index], count, copies, places < stop))
            unpadded = unpadded + (keys >= end) * (size * copies - (stop - start))
        self.unpadded = unpadded
        return shares
