"""Brings table rows from their owners to the ranks that need them, and takes their gradients back.

All tables travel together. Fetching makes two all-to-alls, of slots and of rows, and the gradients of a whole step make
one more. A rank asks for each distinct row once. Every message has the same size for all ranks, and is padded with the
table's spare row.
"""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from dist_swsp.ops.rows import joined, pick, sum_by_row
from dist_swsp.ops.runs import sort
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.room import Room

if TYPE_CHECKING:
    from dist_swsp.parallel.table import Lookup, Table


class Order:
    """What this rank asks of each rank for one table, and what it is asked in turn."""

    def __init__(self, table: Table, lookups: list[Lookup]) -> None:
        self.table, self.lookups = table, lookups
        self.sorted = sort(table.addresses(joined([lookup.ids for lookup in lookups])))
        addresses, ranks = self.sorted.keys, table.group.size
        is_new = addresses != F.pad(addresses, (1, 0), value=-1)[:-1]
        self.distinct_before = F.pad(is_new.cumsum(0), (1, 0))
        owners_start = torch.searchsorted(addresses, table.slots * torch.arange(ranks + 1, device=addresses.device))
        self.first_of_owner = self.distinct_before[owners_start]
        self.counts = self.first_of_owner.diff()  # of distinct rows, for each owner

    def message(self, capacity: int) -> Tensor:
        """Return the slots [ranks, capacity] to ask for, and note where each id's row will arrive."""
        addresses, table = self.sorted.keys, self.table
        owners = addresses // table.slots
        within = (self.distinct_before[1:] - 1 - self.first_of_owner.take(owners)).clamp_max(capacity - 1)
        places = within.add(owners, alpha=capacity)
        self.places = places.take(self.sorted.inverse).split([len(lookup.ids) for lookup in self.lookups])
        slots = addresses.new_full([table.group.size * capacity], table.spare)
        return slots.scatter_(0, places, addresses.sub(owners, alpha=table.slots)).view(table.group.size, capacity)

    def serve(self, slots: Tensor) -> list[Tensor]:
        """Return each field's rows [ranks, capacity, width] for the slots that the ranks asked for."""
        self.served = slots
        return [rows.unflatten(0, slots.shape) for rows in self.table.read_slots(slots.flatten()).values()]

    def deliver(self, arrived: list[Tensor]) -> None:
        """Give each lookup its rows of each field."""
        for lookup, places in zip(self.lookups, self.places, strict=True):
            fields = zip(self.table.fields, arrived, strict=True)
            lookup.fill({name: pick(rows.flatten(0, 1), places) for name, rows in fields})

    def gradients(self) -> list[Tensor]:
        """Return each field's summed gradients, laid out as its rows arrived."""
        shape = self.served.shape
        pieces = [[lookup.gradient(name) for lookup in self.lookups] for name in self.table.fields]
        return [sum_by_row(some, self.places, shape.numel()).unflatten(0, shape) for some in pieces]


class Exchange:
    """Collects the lookups of a model's tables, and serves them together. All ranks must call its methods together."""

    def __init__(self, group: Group) -> None:
        self.group, self.room = group, Room(group)
        self.waiting: dict[Table, list[Lookup]] = {}
        self.at_home: dict[Table, list[Lookup]] = {}  # these wait too, but for rows that this rank holds
        self.owed: list[Order] = []  # their gradients have yet to travel

    def fetch(self) -> None:
        """Fill in the rows of all lookups that are waiting."""
        while self.at_home:
            table, lookups = self.at_home.popitem()
            table.fill_at_home(lookups)
        orders, self.waiting = [Order(*asked) for asked in self.waiting.items()], {}
        if not orders:
            return
        counts, learning = [order.counts.max() for order in orders], torch.is_grad_enabled()
        capacities = self.room.fit(counts, [o.table.slots for o in orders]) if learning else self.room.exact(counts)
        asked = self.group.all_to_all([order.message(size) for order, size in zip(orders, capacities, strict=True)])
        arrived = self.group.all_to_all(
            [rows for order, slots in zip(orders, asked, strict=True) for rows in order.serve(slots)]
        )
        for order in orders:
            order.deliver([arrived.pop(0) for _ in order.table.fields])
        self.owed += orders * learning

    def return_gradients(self) -> None:
        """Send the gradients of all fetched rows to their owners' tables."""
        orders, self.owed = self.owed, []
        arrived = self.group.all_to_all([rows for order in orders for rows in order.gradients()]) if orders else []
        for order in orders:
            gradients = {name: arrived.pop(0).flatten(0, 1) for name in order.table.fields}
            order.table.returned.append((order.served.flatten(), gradients))

    def forget(self) -> None:
        """Drop the lookups of a step that failed half-way, without communicating."""
        self.waiting, self.at_home, self.owed = {}, {}, []

    def padding(self) -> Tensor | float:
        """Return the share of the numbers that this step has fetched which only fill up their messages."""
        offered = sum(order.served.numel() * order.table.width for order in self.owed)
        return 1 - sum(order.counts.sum() * order.table.width for order in self.owed) / offered if offered else 0.0
