"""The batch that every task hands to the model. Queries and targets are bags of feature ids."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dist_swsp.core.errors import UserError
from dist_swsp.core.scoring import Lists

NOTHING = -(2**60)  # the id of padding. It stays negative when it is shifted


@dataclass(frozen=True)
class Bags:
    """Ragged, weighted lists of ids. Without offsets and weights each id is a bag of one, which is the fast case."""

    ids: Tensor
    offsets: Tensor | None = None  # bag i is ids[offsets[i] : offsets[i + 1]]
    weights: Tensor | None = None  # one for each id, given together with offsets

    def __len__(self) -> int:
        return len(self.ids) if self.offsets is None else len(self.offsets) - 1

    @classmethod
    def of(cls, lists: Lists, device: torch.device) -> Self:
        """Move lists to a device."""
        if lists.offsets is None or lists.weights is None:
            return cls(to_device(lists.ids, device))
        return cls(*(to_device(values, device) for values in (lists.ids, lists.offsets, lists.weights)))

    @classmethod
    def ragged(cls, ids: Tensor, lengths: Tensor, weights: Tensor) -> Self:
        """Make bags from all their ids end to end, the length of each bag, and a weight for each id."""
        return cls(ids, F.pad(lengths.cumsum(0), (1, 0)), weights)

    @classmethod
    def joined(cls, pieces: Sequence[Bags]) -> Bags:
        """Concatenate several sets of bags."""
        ids = torch.cat([bags.ids for bags in pieces])
        if all(bags.offsets is None for bags in pieces):
            return cls(ids)
        lengths = [torch.ones_like(bags.ids) if bags.offsets is None else bags.offsets.diff() for bags in pieces]
        weights = [torch.ones_like(bags.ids).float() if bags.weights is None else bags.weights for bags in pieces]
        return cls.ragged(ids, torch.cat(lengths), torch.cat(weights))

    def take(self, index: Tensor, members: int | None = None, used: Tensor | None = None) -> Bags:
        """Return the bags at `index`, which may repeat. Those that are not `used` may come back empty.

        Given a number of `members`, the result has exactly that many, so the host need not wait for a GPU to count
        them. The last bag is padded with NOTHING. If there is too little room, the last bags are cut short.
        """
        if self.offsets is None or self.weights is None:
            return Bags(self.ids.index_select(0, index))
        lengths = self.offsets.diff()[index] if used is None else self.offsets.diff()[index] * used
        stops = lengths.cumsum(0)
        moved_by = self.offsets[index] - (stops - lengths)
        if members is None:
            moved_by = moved_by.repeat_interleave(lengths)
            places = torch.arange(len(moved_by), device=index.device) + moved_by
            return Bags.ragged(self.ids[places], lengths, self.weights[places])
        if not len(index):
            return Bags.ragged(self.ids[:0], lengths, self.weights[:0])
        places = torch.arange(members, device=index.device)
        bag = torch.searchsorted(stops, places, right=True)
        places = torch.where(bag < len(index), places + F.pad(moved_by, (0, 1))[bag], len(self.ids))
        offsets = F.pad(F.pad(stops[:-1].clamp_max(members), (1, 0)), (0, 1), value=members)
        return Bags(F.pad(self.ids, (0, 1), value=NOTHING)[places], offsets, F.pad(self.weights, (0, 1))[places])

    def shift(self, amounts: Tensor) -> Self:
        """Add one amount to all ids of each bag."""
        if self.offsets is not None:
            amounts = amounts.repeat_interleave(self.offsets.diff(), output_size=len(self.ids))
        return replace(self, ids=self.ids + amounts)

    def copies(self, amounts: Tensor) -> Bags:
        """Repeat all bags once for each amount, adding that amount to the ids of its copy."""
        ids = (amounts[:, None] + self.ids).flatten()
        if self.offsets is None or self.weights is None:
            return Bags(ids)
        return Bags.ragged(ids, self.offsets.diff().repeat(len(amounts)), self.weights.repeat(len(amounts)))


@dataclass(frozen=True)
class Picked:
    """A lazy rows[index]. The operation that uses the rows gathers them as it goes, which saves a copy."""

    rows: Tensor
    index: Tensor


@dataclass(frozen=True)
class Batch:
    """One rank's share of a training step."""

    queries: Bags
    relations: Tensor
    targets: Bags
    negatives: Bags  # shared by all samples on all ranks
    valid: Tensor  # [samples, negatives]: False where a negative is a right answer
    positions: Tensor  # each sample's place in the global batch
    size: int  # samples in the global batch
    noise_key: int | Tensor
    log_odds: tuple[Tensor, ...] = ()  # that the targets and the negatives are drawn, if the loss allows for them
    weights: Tensor | None = None  # of the samples in the loss
    dropout: float = 0.0  # the share of a single id's coordinates that are zeroed in a query
    focus: int = 0  # if above 0, each sample's gradient comes from this many of the negatives
    irreflexive: Tensor | None = None  # whether each query is also its own negative
    asks_relations: bool = False  # whether each sample's relation is also predicted from its ends

    def __post_init__(self) -> None:
        if not len(self.queries) == len(self.targets) == len(self.relations):  # kernels would read past the shortest
            raise UserError("The prepared data is damaged: not every sample has one query and one target.")

    @property
    def sides(self) -> tuple[Bags, Bags, Bags]:
        """The queries, the targets and the negatives."""
        return self.queries, self.targets, self.negatives

    @property
    def members(self) -> list[int]:
        """The number of ids in each of the `sides` that has bags, and 0 for one that has single ids."""
        return [0 if bags.offsets is None else len(bags.ids) for bags in self.sides]

    def padded(self, members: Sequence[int]) -> Batch:
        """Return the same batch with these numbers of `members`, and with all the optional parts of bags."""
        if all(bags.offsets is None for bags in self.sides):
            return self
        places = [torch.arange(len(bags), device=self.valid.device) for bags in self.sides]
        queries, targets, negatives = map(Bags.take, self.sides, places, members, strict=True)
        even = [torch.zeros_like(some, dtype=torch.float32) for some in places[1:]]
        more: dict[str, Any] = {"log_odds": self.log_odds or tuple(even)}
        more["weights"] = even[0] + 1 if self.weights is None else self.weights
        return replace(self, queries=queries, targets=targets, negatives=negatives, **more)

    def first(self, count: int) -> Batch:
        """Return a batch of only the first few samples."""
        index = torch.arange(min(count, len(self.relations)), device=self.valid.device)
        names = "relations", "valid", "positions", "weights", "irreflexive"
        parts: dict[str, Any] = {name: found[index] for name in names if (found := getattr(self, name)) is not None}
        parts["log_odds"] = self.log_odds and (self.log_odds[0][index], self.log_odds[1])
        return replace(self, queries=self.queries.take(index), targets=self.targets.take(index), **parts)


def to_device(values: np.ndarray, device: torch.device) -> Tensor:
    """Return an array as a tensor on a device. A copy to a GPU uses pinned memory, so the host need not wait."""
    tensor = torch.from_numpy(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
