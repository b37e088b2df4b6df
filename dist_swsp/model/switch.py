"""The Switch Spaces model. `SwitchSpaces.forward` shows a whole step: trunk, gate, dispatch, score, combine.

Shapes: B samples on this rank, K active spaces, N spaces, C candidates, M (sample, space) pairs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from dist_swsp.config.settings import ModelSettings, TrainSettings
from dist_swsp.config.signature import Space
from dist_swsp.core.allocator import keep_freed_memory
from dist_swsp.core.batch import Bags, Batch
from dist_swsp.model import combination
from dist_swsp.model.candidates import Shared
from dist_swsp.model.dispatch import Dispatch
from dist_swsp.model.gate import Routing
from dist_swsp.model.router import Router
from dist_swsp.model.spaces import Queries, Stack
from dist_swsp.model.trunk import Side, Trunk
from dist_swsp.ops.rows import entries, joined, mix
from dist_swsp.parallel.composition import Composition
from dist_swsp.parallel.exchange import Exchange
from dist_swsp.parallel.group import Group

Bias = Tensor | None


@dataclass(frozen=True)
class Scores:
    """What the forward pass gives the loss, for this rank's samples."""

    target_B: Tensor
    negatives_BC: Tensor
    routing: Routing
    penalties: list[Callable[[TrainSettings], Tensor | float]]  # one for each stack
    self_score_B: Tensor | None = None  # of each query as its own answer


@dataclass(frozen=True)
class Proposal:
    """What the forward pass gives the loss if the batch has a focus, so that it can draw some negatives."""

    negatives_BC: Tensor  # with no gradient
    routing: Routing
    finish: Callable[[Tensor], Scores]  # given some columns [B, H], it scores against only those negatives


@dataclass(frozen=True)
class Encoded:
    """Queries that are routed and ready to be compared with any number of candidate blocks."""

    routing: Routing
    dispatch: Dispatch
    stacks: list[Queries | None]
    bias: Bias
    for_gate: Tensor | None  # the queries' part of the gate's outputs, if the gate reads pairs


@dataclass(frozen=True)
class Candidates:
    """A block of candidates, with their vectors in each stack's spaces."""

    stacks: list[Shared]
    bias: Bias
    for_gate: Tensor | None


class SwitchSpaces(nn.Module):
    """A mixture of embedding spaces, of which a gate chooses K for each sample.

    `forward` is for training. `encode`, `candidates` and `compare` are for ranking. Both score with the same functions.

    Only the gate is a parameter of the module. The tables are split over the ranks, and DeepSpeed does not see them.
    """

    def __init__(self, settings: ModelSettings, features: int, relations: int, group: Group, seed: int) -> None:
        super().__init__()
        keep_freed_memory()
        self.settings, self.group, self.seed, self.spaces = settings, group, seed, settings.signature
        self.n, self.k, self.n_relations = len(self.spaces), settings.k or 1, relations
        self.gated = settings.gated
        self.exchange = Exchange(group)
        self.composition: Composition | None = None
        self.trunk = Trunk(settings, features, relations, self.exchange)
        alike: dict[tuple[int, str], dict[int, Space]] = {}
        for index, space in enumerate(self.spaces):
            alike.setdefault((space.dim, space.score), {})[index] = space
        self.stacks = [Stack(spaces, self.trunk) for spaces in alike.values()]
        self.router = Router(settings, self.trunk, self.stacks, seed)
        self.gate = self.router.gate
        self.tables = [self.trunk.table, *(table for stack in self.stacks for table in stack.tables)]
        # Samples are sorted by their space's place in the stacks, so that each stack gets one run of them.
        self.place_N = torch.tensor([i for stack in self.stacks for i in stack.ids]).argsort().to(group.device)

    def forward(self, batch: Batch) -> Scores | Proposal:
        """Score each query against its target and the shared negatives. All ranks must call it together."""
        # Trunk: look up what all spaces share.
        self._begin(batch)
        gate_inputs, sides = self.trunk.read(batch.queries, batch.relations, batch.targets, batch.negatives)
        queries, targets, negatives = sides

        # Gate: choose K spaces for each sample.
        routing, for_gate = self.router.route(gate_inputs, queries, batch.relations, batch)

        # Dispatch: hand each sample to its spaces, and fetch the rows that those need from their owners.
        dispatch = self._dispatch(routing, batch.relations, fixed=True)
        steps = [
            stack.request_step(share, sides, batch) for stack, share in zip(self.stacks, dispatch.shares, strict=True)
        ]
        target_routing = negative_routing = routing
        if for_gate is not None:  # the gate chooses spaces for each pair of a query and a candidate
            target_routing, negative_routing = self.router.route_pairs(for_gate, targets, negatives, batch)
            routing = replace(routing, totals_2N=target_routing.totals_2N + negative_routing.totals_2N)
        self.exchange.fetch()

        # Score: each stack of spaces scores the samples that it was handed.
        scored = [stack.train_scores(step, sides, batch) for stack, step in zip(self.stacks, steps, strict=True)]
        paired = dispatch.joined([part.paired for part in scored])
        shared_MC = dispatch.joined([part.shared_MC for part in scored])

        # Combine: make one score of each sample's K, and add the biases.
        target_B, self_score_B = self._combine_targets(dispatch, paired, target_routing, queries, targets)
        biases = queries.query_bias, negatives.answer_bias
        with torch.set_grad_enabled(torch.is_grad_enabled() and not batch.focus):
            negatives_BC = self._combine(dispatch, shared_MC, negative_routing, *biases)
        scores = Scores(target_B, negatives_BC, routing, [p.penalty for p in scored if p.penalty], self_score_B)

        def finish(columns_BH: Tensor) -> Scores:
            scores_MH = dispatch.joined([part.drawn(columns_BH) for part in scored])
            return replace(scores, negatives_BC=self._combine_drawn(dispatch, scores_MH, routing, biases, columns_BH))

        return Proposal(negatives_BC, routing, finish) if batch.focus else scores

    def route(self, queries: Bags, relations: Tensor) -> Routing:
        """Choose the queries' spaces, without noise. All ranks must call it together."""
        gate_inputs, (side,) = self.trunk.read(queries, relations)
        routing, _ = self.router.route(gate_inputs, side, relations)
        self.exchange.fetch()
        return routing

    def encode(self, queries: Bags, relations: Tensor, routing: Routing | None = None) -> Encoded:
        """Bring queries to this rank, in the spaces that `route` chooses. All ranks must call it together.

        A caller that has the result of `route` already can pass it as `routing`.
        """
        if routing is None or self.router.by_pair:
            gate_inputs, (side,) = self.trunk.read(queries, relations)
            routing, for_gate = self.router.route(gate_inputs, side, relations)
        else:
            side, for_gate = self.trunk.request(queries), None
        dispatch = self._dispatch(routing, relations, fixed=False)
        wanted = [stack.request(share, side) for stack, share in zip(self.stacks, dispatch.shares, strict=True)]
        self.exchange.fetch()
        stacks = [stack.encode(some, side) for stack, some in zip(self.stacks, wanted, strict=True)]
        return Encoded(routing, dispatch, stacks, side.query_bias, for_gate)

    def candidates(self, bags: Bags, users: Sequence[Encoded] | None = None, local: bool = False) -> Candidates:
        """Bring candidates to this rank, in the spaces that `users` were routed to, or else in all spaces.

        All ranks must call it together, unless the candidates are `local`: features that this rank holds.
        """
        side, none, stacks = self.trunk.request(bags, local), bags.ids[:0], []
        for index, stack in enumerate(self.stacks):
            used = [queries.groups.spaces.keys for user in users or [] if (queries := user.stacks[index])]
            used = [torch.arange(len(stack.ids), device=none.device)] if users is None else used
            stacks.append(stack.candidates(torch.cat([none, *used]).unique(), side, local))
        self.exchange.fetch()
        return Candidates([shared() for shared in stacks], side.answer_bias, self.router.candidates(side, local))

    def compare(self, encoded: Encoded, candidates: Candidates) -> Tensor:
        """Return the scores [B, C] of encoded queries against candidates. It needs no other rank."""
        return self._combine(encoded.dispatch, *self.by_space(encoded, candidates), encoded.bias, candidates.bias)

    def by_space(self, encoded: Encoded, candidates: Candidates) -> tuple[Tensor, Routing]:
        """Return the scores [M, C] before they are combined, and the routing of each query or pair."""
        scores = [
            stack.compare(queries, shared)
            for stack, queries, shared in zip(self.stacks, encoded.stacks, candidates.stacks, strict=True)
            if queries
        ]
        routing = encoded.routing
        if encoded.for_gate is not None and candidates.for_gate is not None:
            routing = self.router.choose(encoded.for_gate[:, None] + candidates.for_gate)
        return joined(scores), routing

    def vectors(self, bags: Bags) -> list[Tensor]:
        """Return the bags' vectors in each space, before any relation acts. All ranks must call it together.

        In a curved space they are tangent vectors at the origin.
        """
        return self.router.vectors(self.trunk.request(bags))[0]

    def curvatures(self) -> list[Tensor]:
        """Return each space's curvature, averaged over the relations. All ranks must call it together."""
        found = {space: k for stack in self.stacks for space, k in zip(stack.ids, stack.curvatures(), strict=True)}
        return [found[space] for space in range(self.n)]

    def compose(self, composition: Composition) -> None:
        """Make each id stand for its own row plus its features' rows, in the trunk and in every space."""
        self.composition = composition
        for table in self.trunk.table, *(stack.entities for stack in self.stacks):
            table.composition = composition

    def allocate(self) -> None:
        """Make room for this rank's rows, to load them."""
        for table in self.tables:
            table.allocate()

    def initialise(self) -> None:
        """Give this rank's rows their starting values."""
        for table in self.tables:
            table.initialise(self.seed)

    def parameter_count(self) -> int:
        """Count the parameters that this rank holds."""
        return sum(table.parameters for table in self.tables) + sum(p.numel() for p in self.parameters())

    def _begin(self, batch: Batch) -> None:
        self.exchange.room.restart()
        if self.composition:
            self.composition.key = batch.noise_key

    def _dispatch(self, routing: Routing, relations: Tensor, fixed: bool) -> Dispatch:
        places_BK = self.place_N[routing.spaces_BK] if len(self.stacks) > 1 else routing.spaces_BK
        keys_BK = relations[:, None].add(places_BK, alpha=self.n_relations)
        return Dispatch(keys_BK, [len(stack.ids) for stack in self.stacks], self.n_relations, fixed)

    def _combine_targets(
        self, dispatch: Dispatch, paired: Tensor, routing: Routing, queries: Side, targets: Side
    ) -> tuple[Tensor, Tensor | None]:
        """Return the targets' scores and, if `paired` has a second column, the queries' as their own answers."""
        target_B = self._combine_paired(dispatch, paired[:, :1], routing, queries, targets)
        if paired.shape[1] == 1:
            return target_B, None
        return target_B, self._combine_paired(dispatch, paired[:, 1:], routing, queries, queries)

    def _combine_drawn(
        self, dispatch: Dispatch, scores_MH: Tensor, routing: Routing, biases: tuple[Bias, Bias], columns_BH: Tensor
    ) -> Tensor:
        bias_B, bias_C = biases
        scores_BH = self._combine(dispatch, scores_MH, routing, bias_B, None)
        return scores_BH if bias_C is None else scores_BH + entries(bias_C, columns_BH)

    def _combine_paired(
        self, dispatch: Dispatch, scores_M1: Tensor, routing: Routing, queries: Side, answers: Side
    ) -> Tensor:
        both = None if queries.biases is None or answers.biases is None else queries.biases[:, 0] + answers.biases[:, 1]
        return self._combine(dispatch, scores_M1.contiguous(), routing, both, None).squeeze(1)

    def _combine(self, dispatch: Dispatch, scores_MC: Tensor, routing: Routing, bias_B: Bias, bias_C: Bias) -> Tensor:
        """Make one score of those that came back from the spaces, and add the biases."""
        if self.k == 1 and bias_B is None and not routing.logits_BN.requires_grad and not self.router.by_pair:
            return dispatch.unsort(scores_MC)
        bias_B = scores_MC.new_zeros(len(dispatch.places_BK)) if bias_B is None else bias_B
        bias_C = scores_MC.new_zeros(scores_MC.shape[1]) if bias_C is None else bias_C
        if combination.is_sum(self.settings) and not self.router.by_pair:
            return mix(scores_MC, combination.factors(routing, self.settings), bias_B, bias_C, dispatch.places_BK)
        combine = combination.combined_by_pair if self.router.by_pair else combination.combined
        scores_BKC = dispatch.unsort(scores_MC).unflatten(0, dispatch.places_BK.shape)
        return combine(scores_BKC, routing, self.settings) + (bias_B[:, None] + bias_C)
