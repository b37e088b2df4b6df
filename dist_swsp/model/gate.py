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
    relations: Tensor  # the vectors of the distinct relations
    relation_B: Tensor  # which of them is each sample's
    queries: Tensor  # a vector for each sample


@dataclass(frozen=True)
class Routing:
    spaces_BK: Tensor
    weights_BK: Tensor  # each sample's sum to one
    logits_BN: Tensor
    totals_2N: Tensor  # each space's importance and load

    @classmethod
    def everywhere(cls, samples: int, spaces: int, device: torch.device) -> "Routing":
        """Every sample in every space, with equal weights."""
        every = torch.arange(spaces, device=device)
        even = torch.full((spaces,), 1 / spaces, dtype=torch.float32, device=device)
        weights_BN, totals_2N = even.expand(samples, spaces), samples * torch.stack([even, spaces * even])
        return cls(every.expand(samples, spaces), weights_BN, weights_BN, totals_2N)

    def probabilities(self) -> Tensor:
        """[B, N]: the softmax over all spaces."""
        return self.logits_BN.softmax(1)

    def log_weights(self) -> Tensor:
        return self.logits_BN.gather(1, self.spaces_BK).log_softmax(1)

    def detach(self) -> "Routing":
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
        """The multiplications for a sample. Relations meet the first matrix once each, and not once a sample."""
        return self.weight[1:].numel()

    def forward(self, inputs: GateInputs) -> Tensor:
        """[B, 2N]."""
        of_relation, *of_query = self.weight
        outputs = torch.addmm(self.bias, inputs.relations, of_relation).float()  # float() ends autocast
        if not of_query:
            return pick(outputs, inputs.relation_B)
        return add_picked(linear(inputs.queries, of_query[0]), outputs, inputs.relation_B)


def zero_parameter(*shape: int, device: torch.device) -> nn.Parameter:
    """Return a float32 parameter of zeros, whatever torch's default type is."""
    return nn.Parameter(torch.zeros(shape, dtype=torch.float32, device=device))


def imbalance(totals_N: Tensor) -> Tensor:
    """The squared coefficient of variation along the last axis."""
    return (totals_N / totals_N.mean(-1, keepdim=True)).var(-1, correction=0)
