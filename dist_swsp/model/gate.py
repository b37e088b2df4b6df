"""Noisy top-K gating, with the importance and load losses of Shazeer et al. (2017).

Shapes: B samples, N spaces, K active spaces.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dist_swsp.ops import keyed
from dist_swsp.ops.products import linear
from dist_swsp.ops.rows import add_picked, pick


@dataclass(frozen=True)
class GateInputs:
    """The trunk vectors that the gate reads."""

    relations: Tensor  # the vectors of the distinct relations
    relation_B: Tensor  # which of them is each sample's
    queries: Tensor  # a vector for each sample


@dataclass(frozen=True)
class Routing:
    """The gate's choice for a batch: each sample's K spaces and their weights."""

    spaces_BK: Tensor
    weights_BK: Tensor  # each sample's sum to one
    logits_BN: Tensor
    totals_2N: Tensor  # each space's importance and load
    loss: Tensor | None = None  # the gate's own, summed over the samples, if it does not learn from the balance loss

    @classmethod
    def everywhere(cls, samples: int, spaces: int, device: torch.device) -> Routing:
        """Route every sample to every space, with equal weights."""
        every = torch.arange(spaces, device=device)
        even = torch.full((spaces,), 1 / spaces, dtype=torch.float32, device=device)
        weights_BN, totals_2N = even.expand(samples, spaces), samples * torch.stack([even, spaces * even])
        return cls(every.expand(samples, spaces), weights_BN, weights_BN, totals_2N)

    def probabilities(self) -> Tensor:
        """Return the softmax [B, N] of the logits over all spaces."""
        return self.logits_BN.softmax(1)

    def log_weights(self) -> Tensor:
        """Return the logarithms of the weights [B, K], computed from the logits for accuracy."""
        return self.logits_BN.gather(1, self.spaces_BK).log_softmax(1)

    def detach(self) -> Routing:
        return Routing(self.spaces_BK, self.weights_BK.detach(), self.logits_BN.detach(), self.totals_2N.detach())


class Gate(nn.Module):
    """One linear layer from trunk vectors to each space's logit and noise level. Its input does not grow with N."""

    def __init__(self, width: int, inputs: int, spaces: int, device: torch.device) -> None:
        super().__init__()
        self.weight = zero_parameter(inputs, width, 2 * spaces, device=device)
        self.bias = zero_parameter(2 * spaces, device=device)

    @torch.no_grad()
    def initialise(self, seed: int) -> None:
        """Give the logits' weights their starting values. Those of the noise levels stay zero."""
        logits = self.weight.flatten(0, 1).chunk(2, dim=1)[0]
        rows, spaces = logits.shape
        logits.copy_(keyed.uniform(keyed.key(seed, "gate"), torch.arange(rows), spaces) / rows)

    @property
    def work(self) -> int:
        """The number of multiplications for a sample. The relations' product is made once a batch, and is left out."""
        return self.weight[1:].numel()

    def forward(self, inputs: GateInputs) -> Tensor:
        """Return [B, 2N]: each space's logit, and then each space's raw noise level."""
        of_relation, *of_query = self.weight
        outputs = torch.addmm(self.bias, inputs.relations, of_relation).float()  # float() ends autocast
        if not of_query:
            return pick(outputs, inputs.relation_B)
        return add_picked(linear(inputs.queries, of_query[0]), outputs, inputs.relation_B)


def zero_parameter(*shape: int, device: torch.device) -> nn.Parameter:
    """Return a float32 parameter of zeros, whatever torch's default type is."""
    return nn.Parameter(torch.zeros(shape, dtype=torch.float32, device=device))


def imbalance(totals_N: Tensor) -> Tensor:
    """Return the squared coefficient of variation along the last axis, which is zero for an even load."""
    return (totals_N / totals_N.mean(-1, keepdim=True)).var(-1, correction=0)
