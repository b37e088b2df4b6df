"""Which ranks hold what."""

from collections.abc import Sequence

import torch
from torch import Tensor


def place(sizes: Sequence[int], ranks: int) -> list[range]:
    """The ranks of each space. Spaces stay whole unless there are more ranks than spaces; then they share them out."""
    if len(sizes) >= ranks:
        held, owners = [0] * ranks, [range(0)] * len(sizes)
        for space in sorted(range(len(sizes)), key=lambda space: -sizes[space]):
            rank = held.index(min(held))
            held[rank] += sizes[space]
            owners[space] = range(rank, rank + 1)
        return owners
    counts = [1] * len(sizes)
    for _ in range(ranks - len(sizes)):
        counts[max(range(len(sizes)), key=lambda space: sizes[space] / counts[space])] += 1
    return [range(sum(counts[:space]), sum(counts[: space + 1])) for space in range(len(sizes))]


class Placement:
    """Deals the items of each part, a table's rows or a space's samples, to that part's ranks in turn."""

    def __init__(self, owners: Sequence[range], device: torch.device) -> None:
        self.first = torch.tensor([ranks.start for ranks in owners], device=device)
        self.count = torch.tensor([len(ranks) for ranks in owners], device=device)

    def rank(self, part: Tensor, item: Tensor) -> Tensor:
        return self.first[part] + item % self.count[part]

    def place_on_rank(self, part: Tensor, item: Tensor) -> Tensor:
        """How many of the part's earlier items the same rank holds."""
        return item // self.count[part]
