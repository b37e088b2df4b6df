"""Chooses each sample's spaces, with whichever gate the settings name. Shapes are as in switch.py."""

from collections.abc import Sequence
from functools import cache, partial
from typing import cast

import torch
from torch import Tensor

from dist_swsp.config.settings import ModelSettings
from dist_swsp.core.batch import Bags, Batch
from dist_swsp.model.clusters import Clusters
from dist_swsp.model.gate import Gate, GateInputs, Routing
from dist_swsp.model.paper_gate import PaperGate
from dist_swsp.model.spaces import Stack
from dist_swsp.model.trunk import Side, Trunk
from dist_swsp.ops import keyed
from dist_swsp.ops.gating import noisy_top_k
from dist_swsp.ops.products import unit
from dist_swsp.ops.rows import pick
from dist_swsp.ops.runs import distinct

QUERY_WEIGHT = 0.4  # of a query's vector beside its relation's, so that only a frequent relation is split


class Router:
    """Builds the gate and feeds it its inputs. Noise is added only for a training batch.

    The paper's gates look up rows in the spaces, so all ranks must call the methods together.
    """

    def __init__(self, settings: ModelSettings, trunk: Trunk, stacks: Sequence[Stack], seed: int) -> None:
        self.exchange = trunk.table.exchange
        self.stacks, self.n, self.k = stacks, len(settings.signature), settings.k or 1
        self.by_pair, self.device = settings.gated and settings.gate_input == "pair", trunk.table.group.device
        self.everywhere = cache(partial(Routing.everywhere, spaces=self.n, device=self.device))
        self.gate: Gate | PaperGate | Clusters
        self.query_width = min(settings.gate_dim, stacks[0].dim)
        if settings.grown:
            self.gate = Clusters(self.query_width + sum(stacks[0].gate_widths.values()), self.n, self.k, self.device)
        elif settings.gated and not trunk.gated:
            widths = {i: [stack.dim, *stack.gate_widths.values()] for stack in stacks for i in stack.ids}
            candidate_width = self.by_pair * sum(space.dim for space in settings.signature)
            in_order = [width for space in range(self.n) for width in widths[space]]
            self.gate = PaperGate(settings.gate_layer, in_order, candidate_width, self.n, self.device)
        else:
            self.gate = Gate(trunk.width, 1 + (settings.gate_input == "query"), self.n, self.device)
        if self.device.type != "meta":  # a model that is only planned has shapes and no values
            self.gate.initialise(seed)

    def route(
        self, inputs: GateInputs | None, queries: Side, relations: Tensor, batch: Batch | None = None
    ) -> tuple[Routing, Tensor | None]:
        """Return the queries' routing, and None unless the gate reads pairs.

        Such a gate can choose only once it sees the candidates. The queries then go to every space, and the second
        result is their part of the gate's outputs.
        """
        if isinstance(self.gate, Clusters):
            return self.gate(self._points(queries, relations)), None
        if isinstance(self.gate, PaperGate):
            outputs = self.gate(*self.vectors(queries, relations=relations))
        else:
            outputs = inputs and self.gate(inputs)
        if outputs is None or self.by_pair:
            return self.everywhere(len(relations)), outputs
        noise = keyed.normal(batch.noise_key, batch.positions, self.n) if batch else None
        return self.choose(outputs[:, None], noise), None

    def route_pairs(self, of_queries: Tensor, targets: Side, negatives: Side, batch: Batch) -> tuple[Routing, Routing]:
        """Return a routing for each query with its target, and one for each query with each negative."""
        noise = keyed.normal(batch.noise_key, batch.positions, (1 + len(negatives.bags)) * self.n)
        of_targets, of_negatives = map(cast(PaperGate, self.gate).candidates, self.vectors(targets, negatives))
        of_paired = self.choose((of_queries + of_targets)[:, None], noise[:, : self.n])
        return of_paired, self.choose(of_queries[:, None] + of_negatives, noise[:, self.n :])

    def candidates(self, side: Side, local: bool = False) -> Tensor | None:
        """Return the candidates' part [C, 2N] of the gate's outputs, or None unless the gate reads pairs."""
        return cast(PaperGate, self.gate).candidates(*self.vectors(side, local=local)) if self.by_pair else None

    def choose(self, outputs_BC2N: Tensor, noise: Tensor | None = None) -> Routing:
        """Choose the top K spaces from the gate's outputs, for each of the B x C rows."""
        outputs = outputs_BC2N.flatten(0, 1)
        noise = outputs.new_zeros(len(outputs), self.n) if noise is None else noise.reshape(-1, self.n)
        return Routing(*noisy_top_k(outputs, noise, self.k))

    def vectors(self, *sides: Side, relations: Tensor | None = None, local: bool = False) -> list[list[Tensor]]:
        """Fetch each side's vectors in every space, each followed by the relations' vectors in that space."""
        requested = [[stack.vectors(side, relations, local) for stack in self.stacks] for side in sides]
        self.exchange.fetch()
        found = [{space: rows for by_space in some for space, rows in by_space().items()} for some in requested]
        return [[rows for space in range(self.n) for rows in one[space]] for one in found]

    def _points(self, queries: Side, relations: Tensor) -> list[Tensor]:
        """Return what a grown model clusters in each family: the directions of a query's relation and base vector."""
        (stack,), families_K = self.stacks, torch.arange(self.k, device=relations.device)
        used, relation_B = distinct(relations, most=stack.n_relations)
        (rows,) = stack.relations.request(Bags(used).copies(families_K * stack.n_relations))
        self.exchange.fetch()
        with torch.no_grad():
            vectors_KBD = stack.slices_of(queries).unflatten(0, (len(relations), self.k)).transpose(0, 1)
            points = [unit(vectors_BD[:, : self.query_width].contiguous()) for vectors_BD in vectors_KBD]
            if not stack.gate_widths:
                return points
            fields = unit(torch.cat([rows[name] for name in stack.gate_widths], 1))
            both = zip(points, fields.unflatten(0, (self.k, len(used))), strict=True)
            return [torch.cat([QUERY_WEIGHT * query, pick(fields_RF, relation_B)], 1) for query, fields_RF in both]
