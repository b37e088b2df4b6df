"""The paper's gates. They read a query's vectors in all N spaces, so their cost grows with N."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dist_swsp import keyed

KERNEL, STRIDE = 5, 3


class PaperGate(nn.Module):
    """The paper's f1 and f2, which give each space a logit and a noise level.

    Each is a linear layer over the vectors, or over one convolution of them: in a line, or as the rows of a matrix.
    """

    def __init__(self, layer: str, widths: Sequence[int], candidate_width: int, spaces: int, seed: int) -> None:
        super().__init__()
        self.layer, self.widest = layer, max(widths)
        shape = (len(widths), self.widest) if layer == "conv2d" else (1, sum(widths))
        inputs = shape[1]
        if layer != "linear":
            rows, columns = (min(KERNEL, size) for size in shape)
            self.kernels = nn.Parameter(_initial(seed, "kernels", rows * columns, 2).view(2, 1, rows, columns))
            inputs = ((shape[0] - rows) // STRIDE + 1) * ((shape[1] - columns) // STRIDE + 1)
        self.weight = nn.Parameter(F.pad(_initial(seed, "query", inputs, spaces), (0, spaces)))
        self.bias = nn.Parameter(torch.zeros(2 * spaces))
        if candidate_width:
            self.of_candidate = nn.Parameter(F.pad(_initial(seed, "candidate", candidate_width, spaces), (0, spaces)))

    @property
    def work(self) -> int:
        """The multiplications in a sample's linear layers."""
        return self.weight.numel()

    def forward(self, vectors: Sequence[Tensor]) -> Tensor:
        """[B, 2N]."""
        if self.layer == "linear":
            return (torch.cat(list(vectors), dim=1) @ self.weight).float() + self.bias  # float() ends autocast
        if self.layer == "conv1d":
            image = torch.cat(list(vectors), dim=1)[:, None]
        else:
            image = torch.stack([F.pad(rows, (0, self.widest - rows.shape[1])) for rows in vectors], dim=1)
        features = F.conv2d(image[:, None], self.kernels, stride=STRIDE).flatten(2).unbind(1)
        halves = [found @ weight for found, weight in zip(features, self.weight.chunk(2, dim=1), strict=True)]
        return torch.cat(halves, dim=1).float() + self.bias

    def candidates(self, vectors: Sequence[Tensor]) -> Tensor:
        """[C, 2N]: what each candidate adds to a query's outputs, in the linear layer that reads both."""
        return (torch.cat(list(vectors), dim=1) @ self.of_candidate).float()


def _initial(seed: int, name: str, inputs: int, outputs: int) -> Tensor:
    return keyed.uniform(keyed.key(seed, "gate", name), torch.arange(inputs), outputs) / inputs**0.5
