"""The gate of a grown model. It clusters the queries, and each cluster has a space.

Shapes: B samples, N spaces, K active spaces, F numbers that describe a query.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dist_swsp.model.gate import Routing, zero_parameter
from dist_swsp.ops import keyed
from dist_swsp.ops.products import linear


class Clusters(nn.Module):
    """Learns a centre for each space by online k-means, and a bias that evens out the spaces' loads.

    Space i belongs to family i % K, and a query goes to the nearest centre in each family. There is no noise, and the
    task's loss does not move the centres, so a query keeps its space for long enough to learn there.
    """

    def __init__(self, width: int, spaces: int, families: int, device: torch.device) -> None:
        super().__init__()
        self.families = families
        self.weight = zero_parameter(width, spaces, device=device)
        self.bias = zero_parameter(spaces, device=device)

    @torch.no_grad()
    def initialise(self, seed: int) -> None:
        """Give the centres random directions."""
        width, spaces = self.weight.shape
        self.weight.copy_(keyed.uniform(keyed.key(seed, "gate"), torch.arange(width), spaces) * (3 / width) ** 0.5)

    @property
    def work(self) -> int:
        """The number of multiplications for a sample."""
        return self.weight.numel()

    def forward(self, points: Sequence[Tensor]) -> Routing:
        """Route queries, given a point [B, F] for each of them in each family."""
        centres_FN, k = F.normalize(self.weight, dim=0), self.families
        with torch.no_grad():
            logits_BN = points[0].new_empty(len(points[0]), len(self.bias))
            nearest = []
            for family, points_BF in enumerate(points):
                logits_BN[:, family::k] = logits = linear(points_BF, centres_FN[:, family::k]) + self.bias[family::k]
                nearest.append(logits.argmax(1) * k + family)
            spaces_BK = torch.stack(nearest, dim=1)
            sums_NF, loads_N = torch.zeros_like(centres_FN.T).contiguous(), torch.zeros_like(self.bias)
            even_N = torch.zeros_like(self.bias)
            for family, (points_BF, spaces_B) in enumerate(zip(points, spaces_BK.T, strict=True)):
                sums_NF.index_add_(0, spaces_B, points_BF)
                loads_N.index_add_(0, spaces_B, torch.ones_like(points_BF[:, 0]))
                even_N[family::k] = len(points_BF) / len(even_N[family::k])
        # Its gradient turns each centre towards its points, and lowers the bias of a space with too many.
        loss = (self.bias * (loads_N - even_N)).sum() - (centres_FN * sums_NF.T).sum()
        weights_BK = torch.full_like(spaces_BK, 1 / k, dtype=torch.float32)
        return Routing(spaces_BK, weights_BK, logits_BN, torch.stack([loads_N / k, loads_N]), loss - loss.detach())
