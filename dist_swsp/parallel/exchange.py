"""An uneven, differentiable all-to-all that drops nothing. Table lookups and the dispatch of samples use it."""

from functools import partial

import torch
from torch import Tensor

from dist_swsp.core.batch import Bags
from dist_swsp.ops.rows import move_rows
from dist_swsp.parallel.group import Group


class Exchange:
    """Sends rows to other ranks, and one reply for each row back. The rows must be sorted by destination.

    All ranks must make it, and call each method, together.
    """

    def __init__(self, group: Group, destinations: Tensor) -> None:
        self.group, self.destinations = group, destinations
        if not group.alone:
            counts = torch.searchsorted(destinations, torch.arange(group.size + 1, device=group.device)).diff()
            ones = [1] * group.size
            sent, received = torch.stack([counts, group.all_to_all(counts, ones, ones)]).tolist()
            self._there = partial(group.all_to_all, sent=sent, received=received)
            self._back = partial(group.all_to_all, sent=received, received=sent)

    def send(self, rows: Tensor) -> Tensor:
        """Send each row to its destination, and return the rows that arrive here."""
        return rows if self.group.alone else move_rows(rows, self._there, self._back)

    def reply(self, rows: Tensor) -> Tensor:
        """Send back one row for each that arrived, and return the replies to this rank's rows."""
        return rows if self.group.alone else move_rows(rows, self._back, self._there)

    def send_bags(self, bags: Bags) -> Bags:
        """Send each bag to its destination, and return the bags that arrive here."""
        if bags.offsets is None or bags.weights is None:
            return Bags(self.send(bags.ids))
        lengths = bags.offsets.diff()
        members = Exchange(self.group, self.destinations.repeat_interleave(lengths))
        return Bags.ragged(members.send(bags.ids), self.send(lengths), members.send(bags.weights))
