"""Chooses each sample's spaces, with whichever gate the settings name. Shapes are as in switch.py."""

from collections.abc import Sequence
from functools import cache, partial
from typing import cast

from torch import Tensor

from dist_swsp.config.settings import ModelSettings
from dist_swsp.core.batch import Batch
from dist_swsp.model.gate import Gate, GateInputs, Routing
from dist_swsp.model.paper_gate import PaperGate
from dist_swsp.model.spaces import Stack
from dist_swsp.model.trunk import Side, Trunk
from dist_swsp.ops import keyed
from dist_swsp.ops.gating import noisy_top_k


class Router:
    """Builds the gate and feeds it its inputs. Noise is added only for a training batch.

    The paper's gates look up rows in the spaces, so all ranks must call the methods together.
    """

    def __init__(self, settings: ModelSettings, trunk: Trunk, stacks: Sequence[Stack], seed: int) -> None:
        self.stacks, self.n, self.k = stacks, len(settings.signature), settings.k or 1
        self.by_pair, self.device = settings.gated and settings.gate_input == "pair", trunk.table.group.device
        self.everywhere = cache(partial(Routing.everywhere, spaces=self.n, device=self.device))
        self.gate: Gate | PaperGate
        if settings.gated and not trunk.gated:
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
        if isinstance(self.gate, PaperGate):
            outputs = self.gate(self.vectors(queries, relations))
        else:
            outputs = inputs and self.gate(inputs)
        if outputs is None or self.by_pair:
            return self.everywhere(len(relations)), outputs
        noise = keyed.normal(batch.noise_key, batch.positions, self.n) if batch else None
        return self.choose(outputs[:, None], noise), None

    def route_pairs(self, of_queries: Tensor, targets: Side, negatives: Side, batch: Batch) -> tuple[Routing, Routing]:
        """Return a routing for each query with its target, and one for each query with each negative."""
        noise = keyed.normal(batch.noise_key, batch.positions, (1 + len(negatives.bags)) * self.n)
        of_targets, of_negatives = (cast(Tensor, self.candidates(side)) for side in (targets, negatives))
        of_paired = self.choose((of_queries + of_targets)[:, None], noise[:, : self.n])
        return of_paired, self.choose(of_queries[:, None] + of_negatives, noise[:, self.n :])

    def candidates(self, side: Side) -> Tensor | None:
        """Return the candidates' part [C, 2N] of the gate's outputs, or None unless the gate reads pairs."""
        return self.gate.candidates(self.vectors(side)) if isinstance(self.gate, PaperGate) and self.by_pair else None

    def choose(self, outputs_BC2N: Tensor, noise: Tensor | None = None) -> Routing:
        """Choose the top K spaces from the gate's outputs, for each of the B x C rows."""
        outputs = outputs_BC2N.flatten(0, 1)
        noise = outputs.new_zeros(len(outputs), self.n) if noise is None else noise.reshape(-1, self.n)
        return Routing(*noisy_top_k(outputs, noise, self.k))

    def vectors(self, side: Side, relations: Tensor | None = None) -> list[Tensor]:
        """List the side's vectors in each space, each followed by the relations' vectors in that space."""
        found = {space: rows for stack in self.stacks for space, rows in stack.vectors(side, relations).items()}
        return [rows for space in range(self.n) for rows in found[space]]
