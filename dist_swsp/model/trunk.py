"""What all spaces share about a feature: a base vector and two biases. Its rows are split over all ranks."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dist_swsp.batch import Bags
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.table import Field, Part, Table
from dist_swsp.settings import ModelSettings


@dataclass(frozen=True)
class Side:
    """Queries or candidates, with what the trunk knows of them."""

    bags: Bags
    base: Tensor | None = None  # each space adds its own rows to the leading columns
    bias: Tensor | None = None  # [bags, 1]

    def run(self, start: int, stop: int) -> "Side":
        """The bags from `start` to `stop`, with their base vectors."""
        if stop - start == len(self.bags):
            return self
        bags = self.bags.take(torch.arange(start, stop, device=self.bags.ids.device))
        return Side(bags, None if self.base is None else self.base[start:stop])


class Trunk:
    """Also holds a vector for each relation, which only the gate reads."""

    def __init__(self, settings: ModelSettings, features: int, relations: int, gated: bool, group: Group) -> None:
        self.settings, self.features, self.gated = settings, features, gated
        self.width = max(s.dim for s in settings.signature) if settings.trunk else settings.gate_dim
        fields = {}
        if settings.trunk or gated:
            fields["vector"] = Field(self.width, "entity", settings.init_scale * 3**0.5)
        if settings.biases:
            fields["bias"] = Field(2, "relation")  # as a query, and as a candidate
        everyone = range(group.size)
        parts = [Part("trunk.entities", features, everyone), Part("trunk.relations", relations * gated, everyone)]
        self.table = Table(parts, fields, group)

    def read(self, queries: Bags, relations: Tensor, *candidates: Bags) -> tuple[list[Tensor], list[Side]]:
        """In one lookup: the gate's inputs, and a Side for the queries and for each set of candidates."""
        sides = [queries, *candidates]
        if not self.table.fields:
            return [], [Side(bags) for bags in sides]
        distinct, index = (relations if self.gated else relations[:0]).unique(return_inverse=True)
        relation_rows, *rows = self.table.lookup(Bags(distinct + self.features), *sides)
        gate_inputs = []
        if self.gated:  # base vectors serve the scores, which suffer if the gate moves them to balance its load
            query_vectors = rows[0]["vector"].detach() if self.settings.trunk else rows[0]["vector"]
            gate_inputs = [relation_rows["vector"].index_select(0, index), query_vectors]
        columns = [0] + [1] * len(candidates)
        return gate_inputs, [
            Side(
                bags,
                found["vector"] if self.settings.trunk else None,
                found["bias"][:, column, None] if self.settings.biases else None,
            )
            for bags, found, column in zip(sides, rows, columns, strict=True)
        ]
