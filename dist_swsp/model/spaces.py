"""The experts. Spaces of one dimension, all whole or all split, form a stack and are computed together.

Shapes are as in scores.py. Within a stack, spaces are numbered from zero.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dist_swsp.batch import Bags
from dist_swsp.model.scores import SCORES, Groups, Shared, Targets
from dist_swsp.model.trunk import Side
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.table import Field, Part, Table
from dist_swsp.settings import ModelSettings
from dist_swsp.signature import SIGNS, Space


@dataclass(frozen=True)
class Queries:
    """Queries in their spaces, ready to be compared with any candidates."""

    terms: tuple[Tensor, ...]
    groups: Groups


class Stack:
    """Lookups are collective, so any rank can score in any space. With `local`, a rank stays within its own."""

    def __init__(
        self,
        spaces: Mapping[int, Space],
        owners: Sequence[range],
        settings: ModelSettings,
        features: int,
        relations: int,
        group: Group,
    ) -> None:
        def table(name: str, rows: int, fields: Mapping[str, Field]) -> Table:
            return Table([Part(f"space{i}.{name}", rows, owners[i]) for i in spaces], fields, group)

        self.ids, self.features, self.n_relations = list(spaces), features, relations
        self.dim, self.score = spaces[self.ids[0]].dim, SCORES[settings.score]
        self.whole = all(len(owners[i]) == 1 for i in spaces)
        spread = settings.init_scale * 3**0.5
        vector = Field(self.dim, "residual" if settings.trunk else "entity", spread)
        self.entities = table("entities", features, {"vector": vector})
        self.tables = [self.entities]

        signs = [SIGNS[space.kind] for space in spaces.values()]
        self.signs_S1 = torch.tensor(signs, device=group.device)[:, None] if any(signs) else None
        self.initial_curvature = settings.initial_curvature
        learned = {"log_curvature": Field(1, "relation", center=math.log(settings.initial_curvature))}
        fields = self.score.relation_fields(self.dim, spread)
        # Which spaces share a stack depends on the layout, so what is stored must not depend on the stack.
        curvature = settings.curvature if any(SIGNS[space.kind] for space in settings.signature) else "fixed"
        self.relations = table("relations", relations, fields | learned if curvature == "relation" else fields)
        self.shape = table("shape", 1, learned) if curvature == "space" else None
        self.tables += [self.relations] + ([self.shape] if self.shape else [])

    def train_scores(self, space_M: Tensor, relation_M: Tensor, heads: Side, targets: Side, negatives: Side) -> Tensor:
        """[M, 1 + C]: each query against its target and then the negatives, on the rank that was sent it."""
        spaces_S = space_M.unique_consecutive()
        heads_MD, targets_MD, negatives_rows = self._rows(
            self._in(space_M, heads.bags),
            self._in(space_M, targets.bags),
            self._in_all(spaces_S, negatives.bags),
            local=self.whole,
        )
        queries = self._encode(space_M, relation_M, self._on_base(heads_MD, heads), local=self.whole)
        if queries is None:
            return heads_MD.new_zeros(0, 1 + len(negatives.bags))
        own = Targets(self._on_base(targets_MD, targets))
        shared = self._shared(spaces_S, negatives_rows, negatives)
        return torch.cat([self.compare(queries, own), self.compare(queries, shared)], dim=1)

    def encode(self, space_M: Tensor, relation_M: Tensor, heads: Side) -> Queries | None:
        (heads_MD,) = self._rows(self._in(space_M, heads.bags))
        return self._encode(space_M, relation_M, self._on_base(heads_MD, heads), local=False)

    def candidates(self, spaces_S: Tensor, side: Side) -> Shared:
        (rows,) = self._rows(self._in_all(spaces_S, side.bags))
        return self._shared(spaces_S, rows, side)

    def compare(self, queries: Queries, candidates: Targets | Shared) -> Tensor:
        return self.score.compare(queries.terms, queries.groups, candidates)

    def curvatures(self) -> Tensor:
        """Each space's curvature, averaged over the relations. Collective."""
        table = self.shape or self.relations
        sizes = torch.zeros(len(self.ids), device=table.group.device)
        if self.signs_S1 is None:
            return sizes
        if "log_curvature" not in table.fields:
            return self.signs_S1[:, 0] * self.initial_curvature
        for part, values in table.shards("log_curvature"):
            sizes[table.parts.index(part)] = values.exp().sum() / part.rows
        return self.signs_S1[:, 0] * table.group.sum(sizes)

    def _encode(self, space_M: Tensor, relation_M: Tensor, heads_MD: Tensor, local: bool) -> Queries | None:
        pairs_G, index_M = (space_M * self.n_relations + relation_M).unique(return_inverse=True)
        space_G = pairs_G // self.n_relations
        (relations_G,) = self.relations.lookup(Bags(pairs_G), local=local)
        curvature_G1 = self._curvature(space_G, relations_G, local=local)
        if not len(space_M):  # only now, since other ranks may have needed this one's rows
            return None
        spaces, sizes = space_M.unique_consecutive(return_counts=True)
        groups = Groups(index_M, space_G, curvature_G1, dict(zip(spaces.tolist(), sizes.tolist(), strict=True)))
        return Queries(self.score.encode(heads_MD, relations_G, groups), groups)

    def _curvature(self, space_G: Tensor, relations_G: Mapping[str, Tensor], *, local: bool) -> Tensor | None:
        if self.signs_S1 is None:
            return None
        rows = self.shape.lookup(Bags(space_G), local=local)[0] if self.shape else relations_G
        size = rows["log_curvature"].exp() if "log_curvature" in rows else self.initial_curvature
        return self.signs_S1[space_G] * size

    def _rows(self, *requests: Bags, local: bool = False) -> list[Tensor]:
        return [rows["vector"] for rows in self.entities.lookup(*requests, local=local)]

    def _in(self, space_M: Tensor, bags: Bags) -> Bags:
        """Each bag as ids of its own space's rows."""
        return bags.shift(space_M * self.features)

    def _in_all(self, spaces_S: Tensor, bags: Bags) -> Bags:
        """All bags in the first space, then in the second, and so on."""
        every = torch.arange(len(bags), device=spaces_S.device).repeat(len(spaces_S))
        return self._in(spaces_S.repeat_interleave(len(bags)), bags.take(every))

    def _on_base(self, vectors: Tensor, side: Side) -> Tensor:
        if side.base is None:
            return vectors
        base = side.base if side.base.shape[1] == self.dim else side.base[:, : self.dim]
        return vectors + base if vectors.requires_grad else vectors.add_(base)  # the rows are a copy of the table's

    def _shared(self, spaces_S: Tensor, rows: Tensor, side: Side) -> Shared:
        return Shared(spaces_S, self._on_base(rows.view(len(spaces_S), len(side.bags), self.dim), side))
