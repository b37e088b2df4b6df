"""Takes each sample to the ranks of its K spaces, and the scores back."""

import torch
from torch import Tensor

from dist_swsp.core.batch import Bags, Picked
from dist_swsp.ops.rows import permute, pick
from dist_swsp.ops.runs import sort
from dist_swsp.parallel.exchange import Exchange
from dist_swsp.parallel.group import Group


class Dispatch:
    """Sends a copy of each sample for each of its keys. The copies arrive sorted by key, and none is dropped.

    All ranks must make it, and call `send`, `send_bags` and `reply`, together.
    """

    def __init__(self, group: Group, keys_BK: Tensor, ranks_BK: Tensor, n_keys: int) -> None:
        by_rank_BK = keys_BK if group.alone else ranks_BK * n_keys + keys_BK
        self.outgoing = keys, order, inverse, moved = sort(by_rank_BK.flatten())
        self.samples, self.places_BK = order // keys_BK.shape[1], inverse.view_as(keys_BK)
        self.in_order = keys_BK.shape[1] == 1 and not moved
        self.exchange = Exchange(group, keys if group.alone else keys // n_keys)
        # They arrive sorted only within each sender.
        self.incoming = None if group.alone else sort(self.exchange.send(keys % n_keys))
        self.keys = self.incoming.keys if self.incoming else keys
        self.carried: list[Tensor] = []

    def send(self, rows_B: Tensor) -> Picked:
        """Send a row with each sample, and return the rows of the samples that arrive here."""
        if not self.incoming:
            return Picked(rows_B, self.samples)
        arrived = self.exchange.send(pick(rows_B, self.samples))
        if arrived.requires_grad:
            self.carried.append(arrived)
        return Picked(arrived, self.incoming.order)

    def send_bags(self, bags: Bags) -> Bags:
        """Send a bag with each sample, and return the bags of the samples that arrive here."""
        arrived = self.exchange.send_bags(bags if self.in_order else bags.take(self.samples))
        return arrived.take(self.incoming.order) if self.incoming else arrived

    def reply(self, scores_MC: Tensor) -> Tensor:
        """Take one row for each arrived sample to the rank that sent it. There, `places_BK` finds a sample's rows."""
        if not len(scores_MC) and torch.is_grad_enabled():
            # Nothing came, but the other ranks will wait for this one in each all-to-all of the backward pass.
            scores_MC = sum((rows.sum() for rows in self.carried), scores_MC.detach().requires_grad_())
        if self.incoming:
            scores_MC = self.exchange.reply(permute(scores_MC, self.incoming.inverse, self.incoming.order))
        return scores_MC

    def unsort(self, returned: Tensor) -> Tensor:
        """Put a reply's rows into the order of the samples."""
        return returned if self.in_order else permute(returned, self.outgoing.inverse, self.outgoing.order)
