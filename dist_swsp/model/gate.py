"""Noisy top-K gating, with the importance and load losses of Shazeer et al. (2017).

Shapes: B samples, N spaces, K active spaces.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dist_swsp import keyed
from dist_swsp.ops.gating import add_noise, best, chance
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
    logits_NB: Tensor
    importance_N: Tensor  # each space's total weight
    load_N: Tensor | None = None  # the expected number of samples under fresh noise, if there is a choice to make

    @classmethod
    def everywhere(cls, samples: int, spaces: int, device: torch.device) -> "Routing":
        """Every sample in every space, with equal weights."""
        every, even = torch.arange(spaces, device=device), torch.full((spaces,), 1 / spaces, device=device)
        weights_BN = even.expand(samples, spaces)
        return cls(every.expand(samples, spaces), weights_BN, weights_BN.T, even * samples)

    def probabilities(self) -> Tensor:
        """[B, N]: the softmax over all spaces."""
        return self.logits_NB.softmax(0).T

    def log_weights(self) -> Tensor:
        return self.logits_NB.T.gather(1, self.spaces_BK).log_softmax(1)

    def detach(self) -> "Routing":
        return Routing(self.spaces_BK, self.weights_BK.detach(), self.logits_NB.detach(), self.importance_N.detach())


class Gate(nn.Module):
    """One linear layer from trunk vectors to each space's logit and noise level. Its input does not grow with N."""

    def __init__(self, width: int, inputs: int, spaces: int, k: int, seed: int) -> None:
        super().__init__()
        self.spaces, self.k = spaces, k
        logits = keyed.uniform(keyed.key(seed, "gate"), torch.arange(inputs * width), spaces) / (inputs * width)
        self.weight = nn.Parameter(F.pad(logits, (0, spaces)).unflatten(0, (inputs, width)))
        self.bias = nn.Parameter(torch.zeros(2 * spaces))

    def forward(self, inputs: GateInputs, noise_BN: Tensor | None = None) -> Routing:
        of_relation, *of_query = self.weight
        outputs = linear(inputs.relations, of_relation) + self.bias
        if of_query:
            outputs = add_picked(linear(inputs.queries, of_query[0]), outputs, inputs.relation_B)
        else:
            outputs = pick(outputs, inputs.relation_B)
        clean_NB, raw_NB = outputs.T.contiguous().chunk(2)
        logits_NB, spread_NB = (clean_NB, None) if noise_BN is None else add_noise(clean_NB, raw_NB, noise_BN.T)
        spaces = best(logits_NB, min(self.k + 1, self.spaces))
        top, load_N = logits_NB.gather(0, spaces), None
        if spread_NB is not None and self.k < self.spaces:
            last_in, first_out = top[self.k - 1 :, None].expand(-1, self.spaces, -1)
            load_N = chance(clean_NB, spread_NB, logits_NB.detach(), last_in, first_out)[0].sum(1)
        spaces_KB, weights_KB = spaces[: self.k], top[: self.k].softmax(0)
        importance_N = torch.zeros_like(logits_NB).scatter_(0, spaces_KB, weights_KB).sum(1)
        return Routing(spaces_KB.T.contiguous(), weights_KB.T.contiguous(), logits_NB, importance_N, load_N)


def imbalance(totals_N: Tensor) -> Tensor:
    """The squared coefficient of variation along the last axis."""
    return (totals_N / totals_N.mean(-1, keepdim=True)).var(-1, correction=0)
