"""The Switch Spaces model. `SwitchSpaces.forward` shows a whole step: trunk, gate, dispatch, score, combine.

Shapes: B samples on this rank, K active spaces, N spaces, C candidates, M (sample, space) pairs.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn

from dist_swsp.config.settings import ModelSettings, TrainSettings
from dist_swsp.config.signature import Space
from dist_swsp.core.allocator import keep_freed_memory
from dist_swsp.core.batch import Bags, Batch
from dist_swsp.model import combination
from dist_swsp.model.candidates import Shared
from dist_swsp.model.gate import Routing
from dist_swsp.model.router import Router
from dist_swsp.model.spaces import Arrived, Queries, Stack
from dist_swsp.model.trunk import Side, Trunk
from dist_swsp.ops.rows import joined, mix
from dist_swsp.parallel.dispatch import Dispatch
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.placement import Placement, place

Bias = Tensor | None


@dataclass(frozen=True)
class Scores:
    """What the forward pass gives the loss, for this rank's samples."""

    target_B: Tensor
    negatives_BC: Tensor
    routing: Routing
    ranks_BK: Tensor  # the ranks that did the scoring
    penalties: list[Callable[[TrainSettings], Tensor | float]]  # of this rank's spaces
    self_score_B: Tensor | None = None  # of each query as its own answer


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

    `forward` is for training, where samples travel to their spaces. `encode`, `candidates` and `compare` are for
    ranking, where rows travel to the queries. Both score with the same functions.

    Only the gate is a parameter of the module. The tables are split over the ranks, and DeepSpeed does not see them.
    """

    def __init__(self, settings: ModelSettings, features: int, relations: int, group: Group, seed: int) -> None:
        super().__init__()
        keep_freed_memory()
        self.settings, self.group, self.seed, self.spaces = settings, group, seed, settings.signature
        self.n, self.k, self.n_relations = len(self.spaces), settings.k or 1, relations
        self.gated = settings.gated
        self.owners = place([4 * features * space.dim for space in self.spaces], group.size)
        self.placement = Placement(self.owners, group.device)
        self.trunk = Trunk(settings, features, relations, group)
        alike: dict[tuple[int, str, bool], dict[int, Space]] = {}
        for index, space in enumerate(self.spaces):
            alike.setdefault((space.dim, space.score, len(self.owners[index]) > 1), {})[index] = space
        self.stacks = [Stack(spaces, self.owners, self.trunk) for spaces in alike.values()]
        self.router = Router(settings, self.trunk, self.stacks, seed)
        self.gate = self.router.gate
        self.tables = [self.trunk.table, *(table for stack in self.stacks for table in stack.tables)]
        # Samples are sorted by their space's place in the stacks, so that each stack gets one run of them.
        self.place_N = torch.tensor([i for stack in self.stacks for i in stack.ids]).argsort().to(group.device)
        self.first_keys = [0, *accumulate(len(stack.ids) * relations for stack in self.stacks[:-1])]

    def forward(self, batch: Batch) -> Scores:
        """Score each query against its target and the shared negatives. All ranks must call it together."""
        # Trunk: look up what all spaces share.
        gate_inputs, sides = self.trunk.read(batch.queries, batch.relations, batch.targets, batch.negatives)
        queries, targets, negatives = sides

        # Gate: choose K spaces for each sample.
        routing, for_gate = self.router.route(gate_inputs, queries, batch.relations, batch)

        # Dispatch: send each sample to the ranks that hold its spaces.
        ranks_BK = self.placement.rank(routing.spaces_BK, batch.positions[:, None])
        dispatch = self._dispatch(self.group, routing, batch.relations, ranks_BK)
        arrived = self._deliver(dispatch, queries, targets)

        # Score: each stack of spaces scores the samples that it was sent, and the scores travel back.
        scored = [stack.train_scores(keys, heads, tails, negatives, batch) for stack, keys, (heads, tails) in arrived]
        paired = dispatch.reply(joined([part.paired for part in scored]))
        shared_MC = dispatch.reply(joined([part.shared_MC for part in scored]))

        # Combine: make one score of each sample's K, and add the biases.
        target_routing = negative_routing = routing
        if for_gate is not None:  # the gate chooses spaces for each pair of a query and a candidate
            target_routing, negative_routing = self.router.route_pairs(for_gate, targets, negatives, batch)
            routing = replace(routing, totals_2N=target_routing.totals_2N + negative_routing.totals_2N)
        target_B, self_score_B = self._combine_paired(dispatch, paired[:, :1], target_routing, queries, targets), None
        if batch.irreflexive is not None:
            self_score_B = self._combine_paired(dispatch, paired[:, 1:], target_routing, queries, queries)
        negatives_BC = self._combine(dispatch, shared_MC, negative_routing, queries.query_bias, negatives.answer_bias)
        return Scores(target_B, negatives_BC, routing, ranks_BK, [p.penalty for p in scored if p.penalty], self_score_B)

    def route(self, queries: Bags, relations: Tensor) -> Routing:
        """Choose the queries' spaces, without noise. All ranks must call it together."""
        gate_inputs, (side,) = self.trunk.read(queries, relations)
        return self.router.route(gate_inputs, side, relations)[0]

    def encode(self, queries: Bags, relations: Tensor) -> Encoded:
        """Route queries, without noise, and bring their rows to this rank. All ranks must call it together."""
        gate_inputs, (side,) = self.trunk.read(queries, relations)
        routing, for_gate = self.router.route(gate_inputs, side, relations)
        dispatch = self._dispatch(Group(device=self.group.device), routing, relations, 0 * routing.spaces_BK)
        stacks = [stack.encode(keys, heads) for stack, keys, (heads,) in self._deliver(dispatch, side)]
        return Encoded(routing, dispatch, stacks, side.query_bias, for_gate)

    def candidates(self, bags: Bags, users: Sequence[Encoded] | None = None) -> Candidates:
        """Bring candidates to this rank, in the spaces that `users` were routed to, or else in all spaces.

        All ranks must call it together.
        """
        side, none, stacks = self.trunk.read_candidates(bags), bags.ids[:0], []
        for index, stack in enumerate(self.stacks):
            used = [queries.groups.spaces.keys for user in users or [] if (queries := user.stacks[index])]
            used = [torch.arange(len(stack.ids), device=none.device)] if users is None else used
            stacks.append(stack.candidates(torch.cat([none, *used]).unique(), side))
        return Candidates(stacks, side.answer_bias, self.router.candidates(side))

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
        return self.router.vectors(self.trunk.read_candidates(bags))

    def curvatures(self) -> list[Tensor]:
        """Return each space's curvature, averaged over the relations. All ranks must call it together."""
        found = {space: k for stack in self.stacks for space, k in zip(stack.ids, stack.curvatures(), strict=True)}
        return [found[space] for space in range(self.n)]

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

    def _dispatch(self, group: Group, routing: Routing, relations: Tensor, ranks_BK: Tensor) -> Dispatch:
        places_BK = self.place_N[routing.spaces_BK] if len(self.stacks) > 1 else routing.spaces_BK
        keys_BK = relations[:, None].add(places_BK, alpha=self.n_relations)
        return Dispatch(group, keys_BK, ranks_BK, self.n * self.n_relations)

    def _deliver(self, dispatch: Dispatch, *sides: Side) -> Iterator[tuple[Stack, Tensor, list[Arrived]]]:
        """Send the samples, and give each stack the keys and sides of those that arrive for it."""
        keys_M, later = dispatch.keys, self.first_keys[1:]
        bounds = [0, *(torch.searchsorted(keys_M, keys_M.new_tensor(later)).tolist() if later else []), len(keys_M)]
        sent = [Arrived(dispatch.send_bags(s.bags), None if s.base is None else dispatch.send(s.base)) for s in sides]
        for stack, first, (start, stop) in zip(self.stacks, self.first_keys, pairwise(bounds), strict=True):
            yield stack, keys_M[start:stop] - first if later else keys_M, [side.slice(start, stop) for side in sent]

    def _combine_paired(
        self, dispatch: Dispatch, scores_M1: Tensor, routing: Routing, queries: Side, answers: Side
    ) -> Tensor:
        both = None if queries.biases is None or answers.biases is None else queries.biases[:, 0] + answers.biases[:, 1]
        return self._combine(dispatch, scores_M1.contiguous(), routing, both, None).squeeze(1)

    def _combine(self, dispatch: Dispatch, scores_MC: Tensor, routing: Routing, bias_B: Bias, bias_C: Bias) -> Tensor:
        """Make one score of those that came back from the spaces, and add the biases."""
        if self.n == 1 and bias_B is None:
            return dispatch.unsort(scores_MC)
        bias_B = scores_MC.new_zeros(len(dispatch.places_BK)) if bias_B is None else bias_B
        bias_C = scores_MC.new_zeros(scores_MC.shape[1]) if bias_C is None else bias_C
        if combination.is_sum(self.settings) and not self.router.by_pair:
            return mix(scores_MC, combination.factors(routing, self.settings), bias_B, bias_C, dispatch.places_BK)
        combine = combination.combined_by_pair if self.router.by_pair else combination.combined
        scores_BKC = dispatch.unsort(scores_MC).unflatten(0, dispatch.places_BK.shape)
        return combine(scores_BKC, routing, self.settings) + (bias_B[:, None] + bias_C)
