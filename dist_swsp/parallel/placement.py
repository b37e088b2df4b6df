"""Decides which ranks hold which spaces and rows."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

TOLERANCE = 0.1  # a rank may hold this share more than the mean,
SMALL = 2**26  # or this many bytes more: splitting a space costs traffic, and small tables are not worth it


def place(sizes: Sequence[int], ranks: int) -> list[range]:
    """Choose each space's ranks from its bytes. Spaces that would unbalance memory are split by row over all ranks."""
    allowed = max(TOLERANCE * sum(sizes) / ranks, SMALL)
    left = dict(enumerate(sizes))
    while left:
        owners = _whole(left, ranks) if len(left) >= ranks else _shared_out(left, ranks)
        held = [0.0] * ranks
        for space, size in left.items():
            for rank in owners[space]:
                held[rank] += size / len(owners[space])
        if max(held) - sum(held) / ranks <= allowed:
            return [owners.get(space, range(ranks)) for space in range(len(sizes))]
        fullest = held.index(max(held))
        del left[max((space for space in left if fullest in owners[space]), key=lambda space: (sizes[space], space))]
    return [range(ranks)] * len(sizes)


def _whole(sizes: dict[int, int], ranks: int) -> dict[int, range]:
    """Give each space, the largest first, to the emptiest rank."""
    held, owners = [0] * ranks, {}
    for space in sorted(sizes, key=lambda space: -sizes[space]):
        rank = held.index(min(held))
        held[rank] += sizes[space]
        owners[space] = range(rank, rank + 1)
    return owners


def _shared_out(sizes: dict[int, int], ranks: int) -> dict[int, range]:
    """Give each space a rank, and each further rank to the space whose ranks are fullest."""
    counts = dict.fromkeys(sizes, 1)
    for _ in range(ranks - len(sizes)):
        counts[max(sizes, key=lambda space: sizes[space] / counts[space])] += 1
    stops = accumulate(counts.values())
    return {space: range(stop - count, stop) for (space, count), stop in zip(counts.items(), stops, strict=True)}


class Placement:
    """Deals the items of each part, a table's rows or a space's samples, to that part's ranks in turn."""

    def __init__(self, owners: Sequence[range], device: torch.device) -> None:
        self.first = torch.tensor([ranks.start for ranks in owners], device=device)
        self.count = torch.tensor([len(ranks) for ranks in owners], device=device)
        self.whole = all(len(ranks) == 1 for ranks in owners)  # which spares the slow integer divisions

    def rank(self, part: Tensor, item: Tensor) -> Tensor:
        """Return the rank that holds each item of each part."""
        first = self.first.take(part)
        return first if self.whole else first + item % self.count.take(part)

    def place_on_rank(self, part: Tensor, item: Tensor) -> Tensor:
        """Return each item's index among the items of its part that the same rank holds."""
        return item if self.whole else item // self.count.take(part)
