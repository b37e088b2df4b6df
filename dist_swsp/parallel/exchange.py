"""Dropless, uneven, differentiable all-to-all. It serves both table lookups and the dispatch of samples."""

from typing import Any

import torch
from torch import Tensor

from dist_swsp.core.batch import Bags
from dist_swsp.parallel.group import Group


class _AllToAll(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, group: Group, sent: list[int], received: list[int]) -> Tensor:
        ctx.reverse = group, received, sent
        return group.all_to_all(rows, sent, received)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return Group.all_to_all(ctx.reverse[0], grad, *ctx.reverse[1:]), None, None, None


class Exchange:
    """One trip of rows to other ranks, and of one reply per row back. The rows must be sorted by destination."""

    def __init__(self, group: Group, destinations: Tensor) -> None:
        self.group, self.destinations = group, destinations
        if not group.alone:
            counts = torch.searchsorted(destinations, torch.arange(group.size + 1, device=group.device)).diff()
            ones = [1] * group.size
            self.sent, self.received = torch.stack([counts, group.all_to_all(counts, ones, ones)]).tolist()

    def send(self, rows: Tensor) -> Tensor:
        return rows if self.group.alone else _AllToAll.apply(rows, self.group, self.sent, self.received)

    def reply(self, rows: Tensor) -> Tensor:
        return rows if self.group.alone else _AllToAll.apply(rows, self.group, self.received, self.sent)

    def send_bags(self, bags: Bags) -> Bags:
        if bags.offsets is None or bags.weights is None:
            return Bags(self.send(bags.ids))
        lengths = bags.offsets.diff()
        members = Exchange(self.group, self.destinations.repeat_interleave(lengths))
        return Bags.ragged(members.send(bags.ids), self.send(lengths), members.send(bags.weights))
