"""The paper's gates. They read a query's vectors in all N spaces, so their cost grows with N."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dist_swsp.model.gate import zero_parameter
from dist_swsp.ops import keyed
from dist_swsp.ops.products import linear

KERNEL, STRIDE = 5, 3


class PaperGate(nn.Module):
    """The paper's f1 and f2, which give each space a logit and a noise level.

    Each is a linear layer over the vectors, or over one convolution of them: in a line, or as the rows of a matrix.
    """

    def __init__(
        self, layer: str, widths: Sequence[int], candidate_width: int, spaces: int, device: torch.device
    ) -> None:
        super().__init__()
        self.layer, self.shape = layer, (len(widths), max(widths)) if layer == "conv2d" else (1, sum(widths))
        self.mapped = self.shape  # what the linear layer reads
        if layer != "linear":
            rows, columns = (min(KERNEL, size) for size in self.shape)
            self.kernels = zero_parameter(2, 1, rows, columns, device=device)
            self.mapped = (self.shape[0] - rows) // STRIDE + 1, (self.shape[1] - columns) // STRIDE + 1
        self.weight = zero_parameter(math.prod(self.mapped), 2 * spaces, device=device)
        self.bias = zero_parameter(2 * spaces, device=device)
        if candidate_width:
            self.of_candidate = zero_parameter(candidate_width, 2 * spaces, device=device)

    @torch.no_grad()
    def initialise(self, seed: int) -> None:
        """Give the kernels and the logits' weights their starting values. Those of the noise levels stay zero."""
        spaces = len(self.bias) // 2
        self.weight[:, :spaces] = _initial(seed, "query", len(self.weight), spaces)
        if hasattr(self, "kernels"):
            self.kernels.copy_(_initial(seed, "kernels", self.kernels[0].numel(), 2).view_as(self.kernels))
        if hasattr(self, "of_candidate"):
            self.of_candidate[:, :spaces] = _initial(seed, "candidate", len(self.of_candidate), spaces)

    @property
    def work(self) -> int:
        """The number of multiplications for a sample."""
        return math.prod(self.shape) * len(self.bias)

    def forward(self, vectors: Sequence[Tensor]) -> Tensor:
        """Return [B, 2N]: each space's logit, and then each space's raw noise level."""
        if self.layer == "conv2d":
            vectors = [F.pad(rows, (0, self.shape[1] - rows.shape[1])) for rows in vectors]
        return linear(torch.cat(list(vectors), dim=1), self._folded()) + self.bias

    def candidates(self, vectors: Sequence[Tensor]) -> Tensor:
        """Return [C, 2N]: what each candidate adds to a query's outputs, if the gate reads pairs."""
        return (torch.cat(list(vectors), dim=1) @ self.of_candidate).float()

    def _folded(self) -> Tensor:
        """Fold the convolution and the linear layer into one matrix, so that no sample need be convolved."""
        if self.layer == "linear":
            return self.weight
        maps = self.weight.T.reshape(2, -1, *self.mapped).transpose(0, 1)
        whole = F.conv_transpose2d(maps, self.kernels, stride=STRIDE, groups=2).transpose(0, 1)
        unread = 0, self.shape[1] - whole.shape[3], 0, self.shape[0] - whole.shape[2]
        return F.pad(whole, unread).reshape(len(self.bias), -1).T


def _initial(seed: int, name: str, inputs: int, outputs: int) -> Tensor:
    return keyed.uniform(keyed.key(seed, "gate", name), torch.arange(inputs), outputs) / inputs**0.5
