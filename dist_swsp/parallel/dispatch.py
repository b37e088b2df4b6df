"""Takes each sample to the ranks of its K spaces, and the scores back."""

import torch
from torch import Tensor

from dist_swsp.batch import Bags
from dist_swsp.parallel.exchange import Exchange, Sorting
from dist_swsp.parallel.group import Group


class Dispatch:
    """Samples arrive sorted by space, one copy for each of their spaces. None is dropped and nothing is padded."""

    def __init__(self, group: Group, spaces_BK: Tensor, ranks_BK: Tensor, n_spaces: int) -> None:
        self.shape = spaces_BK.shape
        self.outgoing = Sorting((ranks_BK * n_spaces + spaces_BK).flatten())
        self.samples = self.outgoing.order // self.shape[1]
        self.exchange = Exchange(group, self.outgoing.keys // n_spaces)
        arrived = self.exchange.send(self.outgoing.keys % n_spaces)
        self.incoming = Sorting(arrived) if group.size > 1 else None  # they are sorted only within each sender
        self.spaces = self.incoming.keys if self.incoming else arrived
        self.carried: list[Tensor] = []

    def send(self, rows_B: Tensor) -> Tensor:
        arrived = self.exchange.send(rows_B.index_select(0, self.samples))
        if arrived.requires_grad:
            self.carried.append(arrived)
        return self.incoming.apply(arrived) if self.incoming else arrived

    def send_bags(self, bags: Bags) -> Bags:
        arrived = self.exchange.send_bags(bags.take(self.samples))
        return arrived.take(self.incoming.order) if self.incoming else arrived

    def reply(self, scores_MC: Tensor) -> Tensor:
        """From one row for each arrived sample to [samples, K, candidates] on the ranks that sent them."""
        if not len(scores_MC) and torch.is_grad_enabled():
            # Nothing came, but the other ranks will wait for this one in each all-to-all of the backward pass.
            scores_MC = sum((rows.sum() for rows in self.carried), scores_MC.detach().requires_grad_())
        returned = self.exchange.reply(self.incoming.undo(scores_MC) if self.incoming else scores_MC)
        return self.outgoing.undo(returned).unflatten(0, self.shape)
