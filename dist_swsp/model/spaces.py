"""The experts. Spaces of one dimension and score, all whole or all split, form a stack and are computed together.

Shapes are as in candidates.py. Within a stack, spaces are numbered from zero, and a query's key is its space times the
number of relations, plus its relation.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from dist_swsp.config.settings import TrainSettings
from dist_swsp.config.signature import SIGNS, Space
from dist_swsp.core.batch import Bags, Batch, Picked
from dist_swsp.model.candidates import Groups, Shared, Targets
from dist_swsp.model.scores import score_of
from dist_swsp.model.trunk import Side, Trunk
from dist_swsp.ops import keyed
from dist_swsp.ops.rows import add_picked, pick
from dist_swsp.ops.runs import Runs, runs_of
from dist_swsp.parallel.table import Field, Part, Rows, Table

RUN = 64  # queries of one space and relation that a CPU thread takes at a time
MASKS, FAR = 64, 2**40  # dropout masks in a step, and the first index of their random numbers, past the gate's noise


@dataclass(frozen=True)
class Arrived:
    """The queries or the targets of the samples that were sent to this rank, with their trunk vectors."""

    bags: Bags
    base: Picked | None

    def slice(self, start: int, stop: int) -> "Arrived":
        if stop - start == len(self.bags):
            return self
        bags = self.bags.take(torch.arange(start, stop, device=self.bags.ids.device))
        return Arrived(bags, self.base and Picked(self.base.rows, self.base.index[start:stop]))


@dataclass(frozen=True)
class Queries:
    """Queries in their spaces, ready to be compared with any candidates."""

    terms: tuple[Tensor, ...]
    groups: Groups
    relations_G: Rows


@dataclass(frozen=True)
class Scored:
    """The scores that one stack computed in a training step."""

    paired: Tensor  # [M, 1] against the targets, or [M, 2] with each query's score as its own answer
    shared_MC: Tensor
    penalty: Callable[[TrainSettings], Tensor | float] | None = None  # regularisation and relation loss


class Stack:
    """Holds the tables of spaces that are alike, and scores in all of them at once.

    Any rank can score in any space by looking up its rows, so all ranks must call the methods together. Only `compare`
    needs no other rank.
    """

    def __init__(self, spaces: Mapping[int, Space], owners: Sequence[range], trunk: Trunk) -> None:
        settings, features, relations, group = trunk.settings, trunk.features, trunk.relations, trunk.table.group

        def table(name: str, rows: int, fields: Mapping[str, Field]) -> Table:
            return Table([Part(f"space{i}.{name}", rows, owners[i]) for i in spaces], fields, group)

        self.ids, self.features, self.n_relations = list(spaces), features, relations
        self.dim, self.score = spaces[self.ids[0]].dim, score_of(spaces[self.ids[0]])
        self.whole = all(len(owners[i]) == 1 for i in spaces)
        spread = settings.init_scale * 3**0.5
        vector = Field(self.dim, "residual" if settings.trunk else "entity", spread)
        self.entities = table("entities", features, {"vector": vector})
        self.tables = [self.entities]

        signs = [SIGNS[space.kind] for space in spaces.values()]
        self.signs_S1 = torch.tensor(signs, dtype=torch.float32, device=group.device)[:, None]
        self.initial_curvature = settings.initial_curvature
        learned = {"log_curvature": Field(1, "relation", center=math.log(settings.initial_curvature))}
        fields = self.score.relation_fields(self.dim, spread)
        self.gate_widths = {name: field.width for name, field in fields.items() if name not in self.score.not_for_gate}
        # Which spaces share a stack depends on the layout, so what is stored must not depend on the stack.
        curvature = settings.curvature if any(SIGNS[space.kind] for space in settings.signature) else "fixed"
        self.relations = table("relations", relations, fields | learned if curvature == "relation" else fields)
        self.shape = table("shape", 1, learned) if curvature == "space" else None
        self.tables += [self.relations] + ([self.shape] if self.shape else [])

    def train_scores(self, keys_M: Tensor, heads: Arrived, targets: Arrived, negatives: Side, batch: Batch) -> Scored:
        """Score each query that was sent to this rank against its target and the shared negatives."""
        space_M, alone = keys_M // self.n_relations, self.entities.group.alone
        spaces = runs_of(space_M, most=len(self.ids) if alone else None)  # a rank reads only spaces that it holds
        first_M = space_M * self.features  # the id of each space's first row
        heads_MD, targets_MD, negatives_rows = self._rows(
            heads.bags.shift(first_M),
            targets.bags.shift(first_M),
            negatives.bags.copies(spaces.keys * self.features),
            local=self.whole,
        )
        heads_MD = _add_base(heads_MD, heads.base)
        kept_MD = heads_MD * self._mask(keys_M, heads.bags.ids, batch) if batch.dropout else heads_MD
        queries = self._encode(keys_M, spaces, kept_MD, local=self.whole)
        factors_SRD = self._factors(spaces.keys) if batch.asks_relations and self.score.bilinear else None
        with_self = batch.irreflexive is not None
        if queries is None:
            return Scored(heads_MD.new_zeros(0, 1 + with_self), heads_MD.new_zeros(0, len(negatives.bags)))
        tails_MD, shared = _add_base(targets_MD, targets.base), self._shared(spaces.keys, negatives_rows, negatives)
        paired = self.compare(queries, Targets(tails_MD))
        if with_self:
            paired = torch.cat([paired, self.compare(queries, Targets(heads_MD))], dim=1)
        penalty = partial(self._penalty, heads_MD, tails_MD, queries, factors_SRD)
        return Scored(paired, self.compare(queries, shared), penalty)

    def vectors(self, side: Side, relations: Tensor | None) -> dict[int, list[Tensor]]:
        """Return, for each space, the side's vectors and then its relations'. The paper's gates read them."""
        spaces_S = torch.arange(len(self.ids), device=self.signs_S1.device)
        columns = [self.candidates(spaces_S, side).vectors_SCD]
        if relations is not None and self.gate_widths:
            (rows,) = self.relations.lookup(Bags(relations).copies(spaces_S * self.n_relations))
            columns += [rows[name].unflatten(0, columns[0].shape[:2]) for name in self.gate_widths]
        return dict(zip(self.ids, map(list, zip(*columns, strict=True)), strict=True))

    def encode(self, keys_M: Tensor, heads: Arrived) -> Queries | None:
        """Bring the queries' rows to this rank and apply their relations. Return None if there are no queries."""
        space_M = keys_M // self.n_relations
        (heads_MD,) = self._rows(heads.bags.shift(space_M * self.features))
        return self._encode(keys_M, runs_of(space_M), _add_base(heads_MD, heads.base), local=False)

    def candidates(self, spaces_S: Tensor, side: Side) -> Shared:
        """Bring the candidates' vectors in the given spaces to this rank."""
        (rows,) = self._rows(side.bags.copies(spaces_S * self.features))
        return self._shared(spaces_S, rows, side)

    def compare(self, queries: Queries, candidates: Targets | Shared) -> Tensor:
        """Return the scores [M, C] of encoded queries against candidates."""
        return self.score.compare(queries.terms, queries.groups, candidates)

    def curvatures(self) -> Tensor:
        """Return each space's curvature, averaged over the relations."""
        table = self.shape or self.relations
        sizes = torch.zeros(len(self.ids), dtype=torch.float32, device=table.group.device)
        if "log_curvature" not in table.fields:
            return self.signs_S1[:, 0] * self.initial_curvature
        if table.read:  # it holds no rows
            stored = table.read("log_curvature", torch.arange(sum(table.held), device=sizes.device))
            return self.signs_S1[:, 0] * stored.exp().view(len(sizes), -1).mean(1)
        for part, values in table.shards("log_curvature"):
            sizes[table.parts.index(part)] = values.exp().sum() / part.rows
        return self.signs_S1[:, 0] * table.group.sum(sizes)

    def _encode(self, keys_M: Tensor, spaces: Runs, heads_MD: Tensor, local: bool) -> Queries | None:
        runs = runs_of(keys_M, most=len(spaces.keys) * self.n_relations, longest=RUN)
        space_G = runs.keys // self.n_relations
        (relations_G,) = self.relations.lookup(Bags(runs.keys), local=local)
        rows = self.shape.lookup(Bags(space_G), local=local)[0] if self.shape else relations_G
        if not len(keys_M):  # only now, since other ranks may have needed this one's rows
            return None
        size = rows["log_curvature"].exp() if "log_curvature" in rows else self.initial_curvature
        groups = Groups(runs, spaces, space_G, self.signs_S1, size)
        return Queries(self.score.encode(heads_MD, relations_G, groups), groups, relations_G)

    def _mask(self, keys_M: Tensor, ids_M: Tensor, batch: Batch) -> Tensor:
        """Return the dropout factors. A query's entity and relation choose its mask, so the layout does not matter."""
        draws = keyed.uniform(batch.noise_key, FAR + torch.arange(MASKS, device=ids_M.device), self.dim)
        masks = (draws > 2 * batch.dropout - 1).float() / (1 - batch.dropout)
        return pick(masks, keyed.integers(batch.noise_key, ids_M * self.n_relations + keys_M % self.n_relations, MASKS))

    def _factors(self, spaces_S: Tensor) -> Tensor:
        """Return the factors [S, R, D] of all relations in the given spaces."""
        every = Bags(torch.arange(self.n_relations, device=spaces_S.device)).copies(spaces_S * self.n_relations)
        (factors,) = self.score.factors(self.relations.lookup(every, local=self.whole)[0])
        return factors.view(len(spaces_S), self.n_relations, self.dim)

    def _penalty(
        self, heads_MD: Tensor, tails_MD: Tensor, queries: Queries, factors_SRD: Tensor | None, train: TrainSettings
    ) -> Tensor | float:
        """Return the regularisation term plus the loss of predicting each sample's relation."""
        total = train.regularization and train.regularization * self._norms(heads_MD, tails_MD, queries, train.norm)
        if factors_SRD is None:
            return total
        groups = queries.groups
        scores_MR = Shared(groups.spaces.keys, factors_SRD).inner(self.score.between(heads_MD, tails_MD), groups)
        relations_M = groups.runs.spread(groups.runs.keys) % self.n_relations
        return total + train.relation_loss * F.cross_entropy(scores_MR, relations_M, reduction="sum")

    def _norms(self, heads_MD: Tensor, tails_MD: Tensor, queries: Queries, norm: int | str) -> Tensor:
        size, uses_G = partial(self.score.size, power=3 if norm == 3 else 2), queries.groups.runs.starts.diff()
        ends = (size(heads_MD) + size(tails_MD)).sum()
        if norm == "dura" and not self.score.distance:  # the inverse sample has the other half of its terms
            return 3 * size(queries.terms[0]).sum() + ends / 2
        return sum(((size(factor) * uses_G).sum() for factor in self.score.factors(queries.relations_G)), ends)

    def _rows(self, *requests: Bags, local: bool = False) -> list[Tensor]:
        return [rows["vector"] for rows in self.entities.lookup(*requests, local=local)]

    def _shared(self, spaces_S: Tensor, rows: Tensor, side: Side) -> Shared:
        vectors_SCD = rows.view(len(spaces_S), len(side.bags), self.dim)
        if side.base is None:
            return Shared(spaces_S, vectors_SCD)
        add = vectors_SCD.add if torch.is_grad_enabled() else vectors_SCD.add_  # the rows are a copy of the table's
        return Shared(spaces_S, add(side.base[:, : self.dim]))


def _add_base(rows_MD: Tensor, base: Picked | None) -> Tensor:
    return add_picked(rows_MD, base.rows, base.index) if base else rows_MD
