"""Noisy top-K gating, with the importance and load losses of Shazeer et al. (2017).

Shapes: B samples, N spaces, K active spaces.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dist_swsp import keyed

MIN_NOISE = 0.01  # keeps the smoothed load differentiable when the gate learns to switch its noise off


@dataclass(frozen=True)
class Routing:
    spaces_BK: Tensor
    log_weights_BK: Tensor  # each sample's weights sum to one
    probabilities_BN: Tensor  # the softmax over all spaces
    load_N: Tensor | None = None  # the expected number of samples under fresh noise, if there is a choice to make

    @classmethod
    def everywhere(cls, samples: int, spaces: int, device: torch.device) -> "Routing":
        """Every sample in every space, with equal weights."""
        even = torch.full((samples, spaces), 1 / spaces, device=device)
        return cls(torch.arange(spaces, device=device).expand(samples, spaces), even.log(), even)

    def importance(self) -> Tensor:
        """Each space's total weight."""
        total_N = self.log_weights_BK.new_zeros(self.probabilities_BN.shape[1])
        return total_N.index_add(0, self.spaces_BK.flatten(), self.log_weights_BK.exp().flatten())


class Gate(nn.Module):
    """One linear layer from trunk vectors to each space's logit and noise level. Its input does not grow with N."""

    def __init__(self, width: int, inputs: int, spaces: int, k: int, seed: int) -> None:
        super().__init__()
        self.spaces, self.k = spaces, k
        logits = keyed.uniform(keyed.key(seed, "gate"), torch.arange(inputs * width), spaces) / (inputs * width)
        self.weight = nn.Parameter(F.pad(logits, (0, spaces)).unflatten(0, (inputs, width)))
        self.bias = nn.Parameter(torch.zeros(2 * spaces))

    def forward(self, inputs: list[Tensor], noise_BN: Tensor | None = None) -> Routing:
        """`inputs` are the relations' vectors and then the queries', which a gate with one input leaves unread."""
        outputs = sum((vectors @ weight for vectors, weight in zip(inputs, self.weight, strict=False)), self.bias)
        clean_BN, raw_BN = outputs.chunk(2, dim=1)
        spread_BN = F.softplus(raw_BN) + MIN_NOISE
        logits_BN = clean_BN if noise_BN is None else torch.addcmul(clean_BN, spread_BN, noise_BN)
        top, spaces = logits_BN.topk(min(self.k + 1, self.spaces), dim=1)
        load_N = None
        if noise_BN is not None and self.k < self.spaces:
            # To be chosen, a space must beat the K-th best of the others.
            last_in, first_out = top[:, self.k - 1, None], top[:, self.k, None]
            bar_BN = torch.where(logits_BN >= last_in, first_out, last_in)
            load_N = torch.special.ndtr((clean_BN - bar_BN) / spread_BN).sum(0)
        return Routing(spaces[:, : self.k], top[:, : self.k].log_softmax(1), logits_BN.softmax(1), load_N)


def imbalance(totals_N: Tensor) -> Tensor:
    """The squared coefficient of variation along the last axis."""
    return totals_N.var(-1, correction=0) / totals_N.mean(-1).square()
