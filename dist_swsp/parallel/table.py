"""Embedding tables whose rows are split over the ranks, outside the engine. A step costs only the rows it touches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from dist_swsp.core.batch import Bags
from dist_swsp.ops import keyed
from dist_swsp.ops.pooling import pool
from dist_swsp.ops.rows import joined, pick
from dist_swsp.ops.runs import Sorted, distinct, sort
from dist_swsp.parallel.exchange import Exchange
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.placement import Placement

BLOCK = 2**18  # numbers initialised at a time

Rows = dict[str, Tensor]  # some rows of each field


@dataclass(frozen=True)
class Field:
    """A group of columns with one meaning. It starts uniform in center ± spread."""

    width: int
    role: Literal["entity", "residual", "relation"]  # decides the optimizer and its rate
    spread: float = 0.0
    center: float = 0.0


@dataclass(frozen=True)
class Part:
    """A run of rows, such as one space's entities. Row i lives on owners[i % len(owners)]."""

    name: str  # the same in every layout; keys the initial values and the checkpoint
    rows: int
    owners: range

    def held_by(self, rank: int) -> range:
        """Return the rows of this part that a rank holds."""
        return range(self.owners.index(rank), self.rows, len(self.owners)) if rank in self.owners else range(0)


@dataclass(frozen=True)
class _Lookup:
    """What it takes to bring a lookup's gradients to the rows that it read."""

    slots: Tensor  # the rows that this rank served
    leaves: list[Rows]  # the rows that this rank was given
    route: tuple[Sorted, Exchange] | None  # how the ids travelled to their owners, if they did


class Table:
    """A sharded embedding table: parts with the same fields, stored end to end.

    An id counts rows through all parts, whoever owns them. A slot is a row's index in its owner's arrays.
    """

    def __init__(self, parts: Sequence[Part], fields: Mapping[str, Field], group: Group) -> None:
        self.parts, self.fields, self.group = parts, fields, group
        self.placement = Placement([part.owners for part in parts], group.device)
        self.held = [len(part.held_by(group.rank)) for part in parts]
        self.first_id = torch.tensor([0, *accumulate(part.rows for part in parts)], device=group.device)
        self.first_slot = torch.tensor([0, *accumulate(self.held)], device=group.device)
        self.arrays: dict[str, Tensor] = {}  # one for each field, to which an optimizer adds its own
        self.read: Callable[[str, Tensor], Tensor] | None = None  # set to take rows from elsewhere, such as a file
        self._lookups: list[_Lookup] = []

    def allocate(self) -> None:
        """Make this rank's rows, filled with zeros."""
        for name, field in self.fields.items():
            self.arrays[name] = self.zeros(field.width)

    def zeros(self, width: int) -> Tensor:
        """Return an array of zeros, with a row for each that this rank holds."""
        if self.group.device.type == "cpu":  # numpy asks for huge pages, which make random rows of a large table faster
            return torch.from_numpy(np.zeros((sum(self.held), width), np.float32))
        return torch.zeros(sum(self.held), width, dtype=torch.float32, device=self.group.device)

    def initialise(self, seed: int) -> None:
        """Give this rank's rows their starting values, which do not depend on the layout."""
        self.allocate()
        for name, field in self.fields.items():
            for part, values in self.shards(name):
                self._initialise(values, field, part.held_by(self.group.rank), keyed.key(seed, part.name, name))

    def _initialise(self, values: Tensor, field: Field, rows: range, key: int) -> None:
        step = max(BLOCK // field.width, 1)
        for start in range(0, len(rows), step):
            ids = rows.start + rows.step * torch.arange(start, min(start + step, len(rows)), device=values.device)
            values[start : start + step] = field.center + field.spread * keyed.uniform(key, ids, field.width)
            self.group.tick()

    def shards(self, array: str) -> Iterator[tuple[Part, Tensor]]:
        """Yield each part that this rank owns, with a view of its rows in the named array."""
        for part, values in zip(self.parts, self.arrays[array].split(self.held), strict=True):
            if self.group.rank in part.owners:
                yield part, values

    @property
    def width(self) -> int:
        """The number of values in a row, over all fields."""
        return sum(field.width for field in self.fields.values())

    @property
    def parameters(self) -> int:
        """The number of parameters that this rank holds."""
        return sum(self.held) * self.width

    def lookup(self, *requests: Bags, local: bool = False) -> list[Rows]:
        """Return each request's pooled rows. All ranks must call it together, unless all ask only for `local` rows.

        The rows are leaves of the autograd graph. `take_gradients` collects their gradients after the backward pass.
        """
        wanted = [_wanted(bags) for bags in requests]
        ids = joined([some for some, _ in wanted])
        if local or self.group.alone:
            slots, route = self._slots(ids), None
            rows = self._read(slots)
        else:
            by_owner = sort(self.placement.rank(*self.locate(ids)))
            exchange = Exchange(self.group, by_owner.keys)
            slots, route = self._slots(exchange.send(ids[by_owner.order])), (by_owner, exchange)
            rows = {name: pick(exchange.reply(served), by_owner.inverse) for name, served in self._read(slots).items()}
        pieces = {name: values.split([len(some) for some, _ in wanted]) for name, values in rows.items()}
        learning = torch.is_grad_enabled()
        leaves = [
            {name: pieces[name][index].detach().requires_grad_(learning) for name in rows}
            for index in range(len(requests))
        ]
        if learning:
            self._lookups.append(_Lookup(slots, leaves, route))
        return [
            {name: pool(values, *members) for name, values in leaf.items()} if members else leaf
            for (_, members), leaf in zip(wanted, leaves, strict=True)
        ]

    def take_gradients(self) -> tuple[Tensor, dict[str, list[Tensor]]]:
        """Send the gradients of all lookups to the rows' owners. All ranks must call it together.

        Return the slot of each row that this rank served, and each field's gradients as a list of pieces.
        """
        lookups, self._lookups = self._lookups, []
        pieces = [piece for lookup in lookups for piece in self._send_to_owners(lookup)]
        slots = joined([lookup.slots for lookup in lookups] or [self.first_slot[:0]])
        return slots, {name: [piece[name] for piece in pieces] for name in self.fields}

    def _send_to_owners(self, lookup: _Lookup) -> list[Rows]:
        gradients = [
            {name: torch.zeros_like(rows) if rows.grad is None else rows.grad for name, rows in leaf.items()}
            for leaf in lookup.leaves
        ]
        if lookup.route is None:
            return gradients
        by_owner, exchange = lookup.route
        whole = {name: joined([rows[name] for rows in gradients]) for name in self.fields}
        return [{name: exchange.send(pick(values, by_owner.order)) for name, values in whole.items()}]

    def locate(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return each id's part, and its row there."""
        part = torch.bucketize(ids, self.first_id[1:], right=True)
        return part, ids - self.first_id[part]

    def _slots(self, ids: Tensor) -> Tensor:
        if self.group.size == 1:
            return ids
        part, row = self.locate(ids)
        return self.first_slot[part] + self.placement.place_on_rank(part, row)

    def _read(self, slots: Tensor) -> Rows:
        if self.read:
            return {name: self.read(name, slots) for name in self.fields}
        return {name: pick(self.arrays[name], slots) for name in self.fields}


def _wanted(bags: Bags) -> tuple[Tensor, tuple[Tensor, Tensor, Tensor] | None]:
    """Return the distinct ids to read and how to pool them, or the ids and None if each is a bag of one."""
    if bags.offsets is None or bags.weights is None:
        return bags.ids, None
    ids, members = distinct(bags.ids)
    return ids, (members, bags.offsets, bags.weights)
