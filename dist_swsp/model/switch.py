"""Switch Spaces: trunk, gate, dispatch, score, combine.

Shapes: B samples on this rank, K active spaces, N spaces, C candidates, M (sample, space) pairs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor, nn

from dist_swsp import keyed
from dist_swsp.allocator import keep_freed_memory
from dist_swsp.batch import Bags, Batch
from dist_swsp.model.gate import Gate, Routing
from dist_swsp.model.scores import Shared
from dist_swsp.model.spaces import Queries, Stack
from dist_swsp.model.trunk import Side, Trunk
from dist_swsp.parallel.dispatch import Dispatch
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.placement import Placement, place
from dist_swsp.settings import ModelSettings
from dist_swsp.signature import Space


@dataclass(frozen=True)
class Encoded:
    """Queries that are routed and ready to be compared with any number of candidate blocks."""

    routing: Routing
    dispatch: Dispatch
    stacks: list[Queries | None]
    bias: Tensor | None


@dataclass(frozen=True)
class Candidates:
    stacks: list[Shared]
    bias: Tensor | None


class SwitchSpaces(nn.Module):
    """Only the gate is a module parameter. The tables live on their owners, out of the engine's sight.

    `forward` trains: samples travel to their spaces. `encode`, `candidates` and `compare` rank: rows travel to the
    queries. Both score with the same functions.
    """

    def __init__(self, settings: ModelSettings, features: int, relations: int, group: Group, seed: int) -> None:
        super().__init__()
        keep_freed_memory()
        self.settings, self.group, self.seed, self.spaces = settings, group, seed, settings.signature
        self.n, self.k = len(self.spaces), settings.k or 1
        self.gated = self.k < self.n or (self.n > 1 and bool(settings.gate_weights))
        self.owners = place([4 * features * space.dim for space in self.spaces], group.size)
        self.placement = Placement(self.owners, group.device)
        self.trunk = Trunk(settings, features, relations, self.gated, group)
        inputs = 1 + (settings.gate_input == "query")
        self.gate = Gate(self.trunk.width, inputs, self.n, self.k, seed).to(group.device)
        alike: dict[tuple[int, bool], dict[int, Space]] = {}
        for index, space in enumerate(self.spaces):
            alike.setdefault((space.dim, len(self.owners[index]) > 1), {})[index] = space
        self.stacks = [Stack(spaces, self.owners, settings, features, relations, group) for spaces in alike.values()]
        self.tables = [self.trunk.table, *(table for stack in self.stacks for table in stack.tables)]
        # Samples are sorted by their space's place in the stacks, so that each stack gets one run of them.
        self.place_N = torch.tensor([i for stack in self.stacks for i in stack.ids], device=group.device).argsort()
        self.first_place = [0, *accumulate(len(stack.ids) for stack in self.stacks)]

    def forward(self, batch: Batch) -> tuple[Tensor, Routing]:
        """Scores [B, 1 + C] of each sample's target and then of the negatives. Collective."""
        gate_inputs, sides = self.trunk.read(batch.queries, batch.relations, batch.targets, batch.negatives)
        queries, targets, negatives = sides
        routing = self._route(gate_inputs, len(batch.queries), keyed.normal(batch.noise_key, batch.positions, self.n))
        ranks_BK = self.placement.rank(routing.spaces_BK, batch.positions[:, None])
        dispatch = Dispatch(self.group, self.place_N[routing.spaces_BK], ranks_BK, self.n)
        scores = [
            stack.train_scores(spaces, relations, heads, tails, negatives)
            for stack, spaces, relations, (heads, tails) in self._deliver(dispatch, batch.relations, queries, targets)
        ]
        scores_BC = self._combine(dispatch, scores, routing)
        if queries.bias is not None and targets.bias is not None and negatives.bias is not None:
            candidates_BC = torch.cat([targets.bias, negatives.bias.T.expand(len(scores_BC), -1)], dim=1)
            scores_BC = scores_BC + (queries.bias + candidates_BC)
        return scores_BC, routing

    def route(self, queries: Bags, relations: Tensor) -> Routing:
        """Where queries go, without noise. Collective."""
        return self._route(self.trunk.read(queries, relations)[0], len(queries))

    def encode(self, queries: Bags, relations: Tensor) -> Encoded:
        """Route queries, without noise, and bring their rows to this rank. Collective."""
        gate_inputs, (side,) = self.trunk.read(queries, relations)
        routing = self._route(gate_inputs, len(queries))
        places_BK = self.place_N[routing.spaces_BK]
        dispatch = Dispatch(Group(device=self.group.device), places_BK, torch.zeros_like(places_BK), self.n)
        stacks = [
            stack.encode(spaces, relations_M, heads)
            for stack, spaces, relations_M, (heads,) in self._deliver(dispatch, relations, side)
        ]
        return Encoded(routing, dispatch, stacks, side.bias)

    def candidates(self, bags: Bags, users: Sequence[Encoded]) -> Candidates:
        """Bring candidates to this rank, in the spaces that `users` were routed to. Collective."""
        none = bags.ids[:0]
        _, (_, side) = self.trunk.read(Bags(none), none, bags)
        stacks = []
        for index, stack in enumerate(self.stacks):
            used = {space for user in users if (queries := user.stacks[index]) for space in queries.groups.sizes}
            stacks.append(stack.candidates(none.new_tensor(sorted(used)), side))
        return Candidates(stacks, side.bias)

    def compare(self, encoded: Encoded, candidates: Candidates) -> Tensor:
        """Scores [B, C], without communication."""
        scores = [
            stack.compare(queries, shared)
            for stack, queries, shared in zip(self.stacks, encoded.stacks, candidates.stacks, strict=True)
            if queries
        ]
        scores_BC = self._combine(encoded.dispatch, scores, encoded.routing)
        if encoded.bias is not None and candidates.bias is not None:
            scores_BC = scores_BC + (encoded.bias + candidates.bias.T)
        return scores_BC

    def allocate(self) -> None:
        """Make room for this rank's rows, to load them."""
        for table in self.tables:
            table.allocate()

    def initialise(self) -> None:
        """Give this rank's rows their starting values."""
        for table in self.tables:
            table.initialise(self.seed)

    def parameter_count(self) -> int:
        """On this rank."""
        return sum(table.parameters for table in self.tables) + sum(p.numel() for p in self.parameters())

    def _route(self, gate_inputs: list[Tensor], samples: int, noise_BN: Tensor | None = None) -> Routing:
        return (
            self.gate(gate_inputs, noise_BN) if self.gated else Routing.everywhere(samples, self.n, self.group.device)
        )

    def _deliver(
        self, dispatch: Dispatch, relations: Tensor, *sides: Side
    ) -> Iterator[tuple[Stack, Tensor, Tensor, list[Side]]]:
        """Send the samples, and give each stack the spaces, relations and sides of those that arrive for it."""
        bounds = torch.searchsorted(dispatch.spaces, dispatch.spaces.new_tensor(self.first_place)).tolist()
        relations_M = dispatch.send(relations)
        arrived = [Side(dispatch.send_bags(s.bags), None if s.base is None else dispatch.send(s.base)) for s in sides]
        for stack, first, start, stop in zip(self.stacks, self.first_place, bounds, bounds[1:], strict=False):
            spaces_M = dispatch.spaces[start:stop] - first
            yield stack, spaces_M, relations_M[start:stop], [side.run(start, stop) for side in arrived]

    def _combine(self, dispatch: Dispatch, by_stack: list[Tensor], routing: Routing) -> Tensor:
        """Bring the spaces' scores home and make one of them: equation 11 of the paper, or a sum."""
        scores_BKC = dispatch.reply(torch.cat(by_stack) if len(by_stack) > 1 else by_stack[0])
        weighted = self.settings.gate_weights and self.k > 1
        if self.gated and not weighted and torch.is_grad_enabled():
            # The weights do not reach the score, so the gate learns straight through a factor that equals one.
            chosen_BK1 = routing.probabilities_BN.gather(1, routing.spaces_BK)[:, :, None]
            scores_BKC = scores_BKC * (1 + (chosen_BK1 - chosen_BK1.detach()))
        if self.k == 1:
            return scores_BKC.squeeze(1)
        log_weights_BK1 = routing.log_weights_BK[:, :, None]
        if self.settings.combine == "logsumexp":
            return (scores_BKC + log_weights_BK1 if weighted else scores_BKC).logsumexp(1)
        return (scores_BKC * log_weights_BK1.exp() if weighted else scores_BKC).sum(1)
