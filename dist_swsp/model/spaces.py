"""The experts. Spaces of one dimension and score form a stack and are computed together.

Shapes are as in candidates.py. Within a stack, spaces are numbered from zero, and a query's key is its space times the
number of relations, plus its relation.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from dist_swsp.config.settings import TrainSettings
from dist_swsp.config.signature import SIGNS, Space
from dist_swsp.core.batch import Bags, Batch
from dist_swsp.model.candidates import AnyCandidates, Drawn, Groups, Shared, Targets
from dist_swsp.model.dispatch import Share
from dist_swsp.model.scores import score_of
from dist_swsp.model.trunk import Side, Trunk
from dist_swsp.ops import keyed
from dist_swsp.ops.rows import add_picked, pick
from dist_swsp.ops.runs import Runs, runs_of
from dist_swsp.parallel.table import Field, Part, Rows, Table

RUN = 64  # queries of one space and relation that a CPU thread takes at a time
MASKS, FAR = 64, 2**40  # dropout masks in a step, and the first index of their random numbers, past the gate's noise

type Penalty = Callable[[TrainSettings], Tensor | float]  # regularisation and relation loss


@dataclass(frozen=True)
class Wanted:
    """A stack's share of the queries, with the rows that were requested for them. Those are empty until fetched."""

    share: Share
    spaces: Runs  # of the queries of one space
    runs: Runs  # of those of one space and relation
    ids_M: Tensor | None  # of the queries, unless they are bags
    heads: Rows
    relations_G: Rows
    shapes_G: Rows  # holds the curvatures, if they are learned


@dataclass(frozen=True)
class Step:
    """All that a stack has requested for a training step."""

    queries: Wanted
    targets: Rows
    negatives: Rows
    all_relations: Rows | None  # if the relations are predicted too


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
    shared_MC: Tensor  # with no gradient if the batch has a focus
    drawn: Callable[[Tensor], Tensor]  # given some columns [B, H] of the negatives, the scores [M, H] against those
    penalty: Penalty | None = None


class Stack:
    """Holds the tables of spaces that are alike, and scores in all of them at once.

    The rows of every space are dealt out to all ranks. Each use of them has two parts: one method requests rows, and
    after `Exchange.fetch` another computes with them. All ranks must make the requests together.
    """

    def __init__(self, spaces: Mapping[int, Space], trunk: Trunk) -> None:
        settings, features, relations, group = trunk.settings, trunk.features, trunk.relations, trunk.table.group

        def table(name: str, rows: int, fields: Mapping[str, Field], count: int) -> Table:
            return Table([Part(f"space{i}.{name}", rows) for i in self.ids[:count]], fields, trunk.table.exchange)

        self.ids, self.features, self.n_relations, self.slices = list(spaces), features, relations, trunk.slices
        self.families = trunk.slices if settings.grown else len(spaces)  # space i has the relations of i % families
        self.dim, self.score = spaces[self.ids[0]].dim, score_of(spaces[self.ids[0]])
        spread = settings.init_scale * 3**0.5
        vector = Field(self.dim, "residual" if settings.trunk else "entity", 0 if settings.grown else spread)
        self.entities = table("entities", features, {"vector": vector}, len(spaces))
        self.tables = [self.entities]

        signs = [SIGNS[space.kind] for space in spaces.values()]
        self.signs_S1 = torch.tensor(signs, dtype=torch.float32, device=group.device)[:, None]
        self.initial_curvature = settings.initial_curvature
        learned = {"log_curvature": Field(1, "relation", center=math.log(settings.initial_curvature))}
        fields = self.score.relation_fields(self.dim, spread)
        self.gate_widths = {name: field.width for name, field in fields.items() if name not in self.score.not_for_gate}
        curvature = settings.curvature if any(SIGNS[space.kind] for space in settings.signature) else "fixed"
        fields = fields | learned if curvature == "relation" else fields
        self.relations = table("relations", relations, fields, self.families)
        self.shape = table("shape", 1, learned, self.families) if curvature == "space" else None
        self.tables += [self.relations] + ([self.shape] if self.shape else [])

    def request(self, share: Share, queries: Side) -> Wanted:
        """Request the rows of this stack's queries and of their relations."""
        bags = share.take(queries.bags).shift(share.keys_M // self.n_relations * self.features)
        (heads,) = self.entities.request(share.needed(bags))
        return replace(self.request_relations(share, queries), heads=heads)

    def request_relations(self, share: Share, queries: Side) -> Wanted:
        """Group this stack's queries, and request the rows of their relations but not their own."""
        spaces = runs_of(share.keys_M // self.n_relations, most=share.spaces)
        runs = runs_of(share.keys_M, most=len(spaces.keys) * self.n_relations, longest=RUN)
        keys_G = runs.keys % (self.families * self.n_relations)
        (relations,) = self.relations.request(share.needed(Bags(keys_G)))
        (shapes,) = self.shape.request(share.needed(Bags(keys_G // self.n_relations))) if self.shape else [relations]
        ids_M = None if queries.bags.offsets is not None else share.take(queries.bags).ids
        return Wanted(share, spaces, runs, ids_M, {}, relations, shapes)

    def request_all_relations(self, wanted: Wanted, batch: Batch) -> Rows | None:
        """Request every relation's rows in the spaces that have a query, if the relations are predicted too."""
        if not (batch.asks_relations and self.score.bilinear):
            return None
        first_S = wanted.spaces.keys % self.families * self.n_relations
        every = Bags(torch.arange(self.n_relations, device=first_S.device))
        return self.relations.request(wanted.share.needed(every.copies(first_S)))[0]

    def request_step(self, share: Share, sides: Sequence[Side], batch: Batch) -> Step:
        """Request all rows of a training step. Only the spaces that have a query get the negatives' rows."""
        wanted = self.request(share, sides[0])
        first_S = wanted.spaces.keys * self.features  # the id of each space's first row
        targets = share.take(batch.targets).shift(wanted.spaces.spread(first_S))
        rows = self.entities.request(share.needed(targets), share.needed(batch.negatives.copies(first_S)))
        return Step(wanted, rows[0], rows[1], self.request_all_relations(wanted, batch))

    def train_scores(self, step: Step, sides: Sequence[Side], batch: Batch) -> Scored:
        """Score each of this stack's queries against its target and the shared negatives."""
        share = step.queries.share
        if not len(share.keys_M):
            none, paired_columns = partial(step.targets["vector"].new_zeros, 0), 1 + (batch.irreflexive is not None)
            return Scored(none(paired_columns), none(len(batch.negatives)), lambda columns: none(columns.shape[1]))
        queries, paired, penalty = self.paired_scores(step, sides, batch)
        shared = self._shared(step.queries.spaces.keys, step.negatives, sides[2])
        with torch.set_grad_enabled(torch.is_grad_enabled() and not batch.focus):
            shared_MC = self.compare(queries, replace(shared))  # a copy, since it keeps what it computes

        def drawn(columns_BH: Tensor) -> Tensor:
            return self.compare(queries, Drawn.of(shared, columns_BH.index_select(0, share.samples_M), queries.groups))

        return Scored(paired, shared_MC, drawn, penalty)

    def paired_scores(self, step: Step, sides: Sequence[Side], batch: Batch) -> tuple[Queries, Tensor, Penalty]:
        """Encode a step's queries, and return them with the `paired` scores and the `penalty` of a `Scored`."""
        wanted = step.queries
        heads_MD = self._with_base(wanted.heads, sides[0], wanted.share)
        queries = self.encode_for_training(wanted, heads_MD, batch)
        tails_MD = self._with_base(step.targets, sides[1], wanted.share)
        paired = self.compare(queries, Targets(tails_MD))
        if batch.irreflexive is not None:
            paired = torch.cat([paired, self.compare(queries, Targets(heads_MD))], dim=1)
        return queries, paired, partial(self._penalty, heads_MD, tails_MD, queries, step)

    def encode_for_training(self, wanted: Wanted, heads_MD: Tensor, batch: Batch) -> Queries:
        """Apply the batch's dropout to the heads, and then the relations."""
        if batch.dropout:
            assert wanted.ids_M is not None, "bags leave out features, not coordinates"
            heads_MD = heads_MD * self._mask(wanted.share.keys_M, wanted.ids_M, batch)
        return self._encode(wanted, heads_MD)

    def slices_of(self, side: Side) -> Tensor:
        """Return a side's base vectors with a row for each slice. Space i reads slice i % slices of a vector."""
        assert side.base is not None
        return side.base.unflatten(1, (self.slices, -1)).flatten(0, 1)

    def base_of(self, side: Side, share: Share) -> Tensor:
        """Return the copies' base vectors [M, D]."""
        return pick(self.slices_of(side), self._slice_numbers(share))

    def encode(self, wanted: Wanted, queries: Side) -> Queries | None:
        """Apply the relations to the queries, whose rows have been fetched. Return None if there are no queries."""
        if not len(wanted.share.keys_M):
            return None
        return self._encode(wanted, self._with_base(wanted.heads, queries, wanted.share))

    def candidates(self, spaces_S: Tensor, side: Side, local: bool = False) -> Callable[[], Shared]:
        """Request the candidates' rows in some spaces. Return a function that gives their vectors, once fetched."""
        (rows,) = self.entities.request(side.bags.copies(spaces_S * self.features), local=local)
        return partial(self._shared, spaces_S, rows, side)

    def vectors(self, side: Side, relations: Tensor | None, local: bool) -> Callable[[], dict[int, list[Tensor]]]:
        """Request what the paper's gates read: in each space, the side's vectors and then its relations'."""
        spaces_S = torch.arange(len(self.ids), device=self.signs_S1.device)
        shared, names = self.candidates(spaces_S, side, local), [] if relations is None else list(self.gate_widths)
        if relations is not None and names:
            (rows,) = self.relations.request(Bags(relations).copies(spaces_S * self.n_relations))

        def by_space() -> dict[int, list[Tensor]]:
            vectors_SCD = shared().vectors_SCD
            columns = [vectors_SCD, *(rows[name].unflatten(0, vectors_SCD.shape[:2]) for name in names)]
            return dict(zip(self.ids, map(list, zip(*columns, strict=True)), strict=True))

        return by_space

    def compare(self, queries: Queries, candidates: AnyCandidates) -> Tensor:
        """Return the scores [M, C] of encoded queries against candidates."""
        return self.score.compare(queries.terms, queries.groups, candidates)

    def curvatures(self) -> Tensor:
        """Return each space's curvature, averaged over the relations."""
        table = self.shape or self.relations
        sizes = torch.zeros(self.families, dtype=torch.float32, device=table.group.device)
        family_S = torch.arange(len(self.ids), device=sizes.device) % self.families
        if "log_curvature" not in table.fields:
            return self.signs_S1[:, 0] * self.initial_curvature
        if table.read:  # it holds no rows
            stored = table.read("log_curvature", torch.arange(table.rows, device=sizes.device))
            return self.signs_S1[:, 0] * stored.exp().view(len(sizes), -1).mean(1)[family_S]
        for part, values in table.shards("log_curvature"):
            sizes[table.parts.index(part)] = values.exp().sum() / part.rows
        return self.signs_S1[:, 0] * table.group.sum(sizes)[family_S]

    def _encode(self, wanted: Wanted, heads_MD: Tensor) -> Queries:
        learned = wanted.shapes_G.get("log_curvature")
        size = self.initial_curvature if learned is None else learned.exp()
        groups = Groups(wanted.runs, wanted.spaces, wanted.runs.keys // self.n_relations, self.signs_S1, size)
        return Queries(self.score.encode(heads_MD, wanted.relations_G, groups), groups, wanted.relations_G)

    def _mask(self, keys_M: Tensor, ids_M: Tensor, batch: Batch) -> Tensor:
        """Return the dropout factors. A query's entity and relation choose its mask, so the layout does not matter."""
        draws = keyed.uniform(batch.noise_key, FAR + torch.arange(MASKS, device=ids_M.device), self.dim)
        masks = (draws > 2 * batch.dropout - 1).float() / (1 - batch.dropout)
        return pick(masks, keyed.integers(batch.noise_key, ids_M * self.n_relations + keys_M % self.n_relations, MASKS))

    def _penalty(
        self, heads_MD: Tensor, tails_MD: Tensor, queries: Queries, step: Step, train: TrainSettings
    ) -> Tensor | float:
        """Return the regularisation term plus the loss of predicting each sample's relation."""
        groups, share, weight = queries.groups, step.queries.share, train.regularization
        total = weight and weight * share.sum(self._norms(heads_MD, tails_MD, queries, train.norm))
        if step.all_relations is None:
            return total
        factors_SRD = self.score.factors(step.all_relations)[0].view(-1, self.n_relations, self.dim)
        scores_MR = Shared(groups.spaces.keys, factors_SRD).inner(self.score.between(heads_MD, tails_MD), groups)
        losses_M = F.cross_entropy(scores_MR, share.keys_M % self.n_relations, reduction="none")
        return total + train.relation_loss * share.sum(losses_M)

    def _norms(self, heads_MD: Tensor, tails_MD: Tensor, queries: Queries, norm: int | str) -> Tensor:
        """Return the size [M] of the vectors that each query uses."""
        size = partial(self.score.size, power=3 if norm == 3 else 2)
        ends_M = size(heads_MD) + size(tails_MD)
        if norm == "dura" and not self.score.distance:  # the inverse sample has the other half of its terms
            return 3 * size(queries.terms[0]) + ends_M / 2
        return sum((queries.groups.runs.spread(size(rows)) for rows in self.score.factors(queries.relations_G)), ends_M)

    def _shared(self, spaces_S: Tensor, rows: Rows, side: Side) -> Shared:
        vectors_SCD = rows["vector"].view(len(spaces_S), len(side.bags), self.dim)
        if side.base is None:
            return Shared(spaces_S, vectors_SCD)
        add = vectors_SCD.add if torch.is_grad_enabled() else vectors_SCD.add_  # the rows are a copy of the table's
        if self.slices == 1:
            return Shared(spaces_S, add(side.base[:, : self.dim]))
        base_KCD = side.base.unflatten(1, (self.slices, -1)).transpose(0, 1)
        return Shared(spaces_S, add(base_KCD.index_select(0, spaces_S % self.slices)))

    def _with_base(self, rows: Rows, side: Side, share: Share) -> Tensor:
        """Return the copies' vectors [M, D]: their spaces' own rows, plus their samples' base vectors."""
        if side.base is None:
            return rows["vector"]
        return add_picked(rows["vector"], self.slices_of(side), self._slice_numbers(share))

    def _slice_numbers(self, share: Share) -> Tensor:
        if self.slices == 1:
            return share.samples_M
        return share.samples_M * self.slices + share.keys_M // self.n_relations % self.slices
