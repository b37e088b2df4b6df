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
from dist_swsp.ops.backend import has_kernels
from dist_swsp.ops.pooling import Members, pool
from dist_swsp.ops.rows import joined, pick
from dist_swsp.parallel.composition import Composition
from dist_swsp.parallel.exchange import Exchange
from dist_swsp.parallel.group import Group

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
    """A run of rows, such as one space's entities. Row i lives on rank i % ranks."""

    name: str  # the same in every layout; keys the initial values and the checkpoint
    rows: int

    def held_by(self, group: Group) -> range:
        """Return the rows of this part that a rank holds."""
        return range(group.rank, self.rows, group.size)


class Lookup:
    """A request for the rows of some bags. Its `rows` are empty until they have been fetched."""

    def __init__(self, bags: Bags, table: Table) -> None:
        self.ids, self.poolings = bags.ids, list[tuple[Members, Tensor, Tensor]]()
        self._pool(bags, table)
        if table.composition:
            self._pool(table.composition.expand(self.ids, table.composed), table)
        self.leaves: Rows = {}  # a row for each of `ids`, as leaves of the autograd graph
        self.rows: Rows = {}  # a row for each bag

    def fill(self, rows: Rows) -> None:
        """Take the rows of `ids`, and pool those of each bag."""
        for name, values in rows.items():
            self.rows[name] = self.leaves[name] = values.detach().requires_grad_(torch.is_grad_enabled())
            for pooling in reversed(self.poolings):
                self.rows[name] = pool(self.rows[name], *pooling)

    def gradient(self, field: str) -> Tensor:
        """Return the gradient of each of `ids`, after the backward pass."""
        leaf = self.leaves[field]
        return torch.zeros_like(leaf) if leaf.grad is None else leaf.grad

    def _pool(self, bags: Bags, table: Table) -> None:
        """Ask for the distinct members of some bags, which repeat a great deal."""
        if bags.offsets is not None and bags.weights is not None:
            members = Members.of(bags.ids.clamp_min(-1), most=table.rows + 1)  # all padding is one id
            self.poolings.append((members, bags.offsets, bags.weights))
            self.ids = members.ids_N


class Table:
    """An embedding table whose rows are dealt out to all ranks. It has parts with the same fields, stored end to end.

    An id counts rows through all parts, whoever owns them. A slot is a row's index in its owner's arrays. Those have
    the same length on every rank, and end with a spare row. It stands in for negative ids and for padding.
    """

    def __init__(self, parts: Sequence[Part], fields: Mapping[str, Field], exchange: Exchange) -> None:
        self.parts, self.fields, self.exchange, self.group = parts, fields, exchange, exchange.group
        self.starts = [0, *accumulate(-(-part.rows // self.group.size) for part in parts)]  # each part's first slot
        self.rows, self.spare, self.slots = sum(part.rows for part in parts), self.starts[-1], self.starts[-1] + 1
        self.first_id = torch.tensor([0, *accumulate(part.rows for part in parts)], device=self.group.device)
        self.first_slot = torch.tensor(self.starts, device=self.group.device)
        self.arrays: dict[str, Tensor] = {}  # one for each field, to which an optimizer adds its own
        self.composition: Composition | None = None  # if things have features
        self.composed = sum(part.rows for part in parts if part.name.endswith(".entities"))  # they come first
        self.read: Callable[[str, Tensor], Tensor] | None = None  # set to take rows from elsewhere, such as a file
        self.returned: list[tuple[Tensor, Rows]] = []  # slots, and the gradients that the ranks sent for them
        self._at_home: list[tuple[Tensor, list[Lookup]]] = []  # slots that were read without any exchange

    def allocate(self) -> None:
        """Make this rank's rows, filled with zeros."""
        for name, field in self.fields.items():
            self.arrays[name] = self.zeros(field.width)

    def zeros(self, width: int) -> Tensor:
        """Return an array of zeros, with a row for each slot."""
        if self.group.device.type == "cpu":  # numpy asks for huge pages, which make random rows of a large table faster
            return torch.from_numpy(np.zeros((self.slots, width), np.float32))
        return torch.zeros(self.slots, width, dtype=torch.float32, device=self.group.device)

    def initialise(self, seed: int) -> None:
        """Give this rank's rows their starting values, which do not depend on the layout."""
        self.allocate()
        for name, field in self.fields.items():
            for part, values in self.shards(name):
                self._initialise(values, field, part.held_by(self.group), keyed.key(seed, part.name, name))

    def _initialise(self, values: Tensor, field: Field, rows: range, key: int) -> None:
        step = max(BLOCK // field.width, 1)
        for start in range(0, len(rows), step):
            ids = rows.start + rows.step * torch.arange(start, min(start + step, len(rows)), device=values.device)
            values[start : start + step] = field.center + field.spread * keyed.uniform(key, ids, field.width)
            self.group.tick()

    def shards(self, array: str | Tensor) -> Iterator[tuple[Part, Tensor]]:
        """Yield each part with a view of this rank's rows of it, in an array or in the array of that name."""
        values = self.arrays[array] if isinstance(array, str) else array
        for part, start in zip(self.parts, self.starts, strict=False):
            yield part, values[start : start + len(part.held_by(self.group))]

    @property
    def width(self) -> int:
        """The number of values in a row, over all fields."""
        return sum(field.width for field in self.fields.values())

    @property
    def parameters(self) -> int:
        """The number of parameters that this rank holds."""
        return sum(len(part.held_by(self.group)) for part in self.parts) * self.width

    def request(self, *requests: Bags, local: bool = False) -> list[Rows]:
        """Ask for each request's pooled rows. The results stay empty until `exchange.fetch` is called.

        All ranks must make the same requests, unless all ask only for `local` rows, which they hold themselves. A
        thing's features may be anywhere, so with a composition no rows are local.
        `take_gradients` collects the rows' gradients after the backward pass.
        """
        if not self.fields:
            return [{} for _ in requests]
        lookups = [Lookup(bags, self) for bags in requests]
        waiting = (
            self.exchange.at_home if (local and not self.composition) or self.group.alone else self.exchange.waiting
        )
        waiting.setdefault(self, []).extend(lookups)
        return [lookup.rows for lookup in lookups]

    def lookup(self, *requests: Bags) -> list[Rows]:
        """Request some rows, and fetch them at once."""
        found = self.request(*requests)
        self.exchange.fetch()
        return found

    def fill_at_home(self, lookups: list[Lookup]) -> None:
        """Give some lookups their rows, all of which this rank holds."""
        slots, sizes = self._own_slots(joined([one.ids for one in lookups])), [len(one.ids) for one in lookups]
        pieces = {name: rows.split(sizes) for name, rows in self.read_slots(slots).items()}
        for index, lookup in enumerate(lookups):
            lookup.fill({name: rows[index] for name, rows in pieces.items()})
        if torch.is_grad_enabled():
            self._at_home.append((slots, lookups))

    def take_gradients(self) -> tuple[Tensor, dict[str, list[Tensor]]]:
        """Return the slots that this rank served in a step, and each field's gradients as a list of pieces.

        All ranks must call it together.
        """
        self.exchange.return_gradients()
        returned, at_home, self.returned, self._at_home = self.returned, self._at_home, [], []
        slots = joined([slots for slots, _ in (*returned, *at_home)] or [self.first_slot[:0]])
        lookups = [lookup for _, some in at_home for lookup in some]
        return slots, {f: [rows[f] for _, rows in returned] + [one.gradient(f) for one in lookups] for f in self.fields}

    def locate(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return each id's part, and its row there."""
        part = torch.bucketize(ids, self.first_id[1:], right=True)
        return part, ids - self.first_id.take(part)

    def addresses(self, ids: Tensor) -> Tensor:
        """Return where each id is stored: its owner times the number of slots, plus its slot there."""
        part, row = self.locate(ids)
        place = row // self.group.size
        found = (self.first_slot.take(part) + place).add(row.sub(place, alpha=self.group.size), alpha=self.slots)
        return found.masked_fill(ids < 0, self.group.rank * self.slots + self.spare)

    def read_slots(self, slots: Tensor) -> Rows:
        """Return copies of this rank's rows at some slots."""
        if self.read:
            return {name: self.read(name, slots) for name in self.fields}
        return {name: pick(self.arrays[name], slots) for name in self.fields}

    def _own_slots(self, ids: Tensor) -> Tensor:
        if self.group.size > 1:
            return self.addresses(ids) - self.group.rank * self.slots
        return ids if has_kernels(ids) else ids.masked_fill(ids < 0, self.spare)  # kernels never need padding
