"""The elementwise and top-K parts of noisy gating. Shapes: N spaces, B samples; long rows are the fast ones."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dist_swsp.ops.backend import operation
from dist_swsp.ops.formulas import fused
from dist_swsp.ops.jit import Array, array, kernel

MIN_NOISE = 0.01  # keeps the smoothed load differentiable when the gate learns to switch its noise off


@fused
def add_noise(clean: Tensor, raw: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The noisy logit, and the noise's standard deviation."""
    spread = F.softplus(raw) + MIN_NOISE
    return clean + spread * noise, spread


@fused
def chance(clean: Tensor, spread: Tensor, logit: Tensor, last_in: Tensor, first_out: Tensor) -> tuple[Tensor]:
    """That a space is chosen under fresh noise, for which it must beat the K-th best of the others."""
    bar = torch.where(logit < last_in, last_in, first_out)
    return (0.5 + 0.5 * ((clean - bar) / spread * 0.5**0.5).erf(),)


@kernel
def _best_into(values: Array, out: Array) -> None:
    best, taken = np.empty(values.shape[1], np.float32), np.zeros(values.shape, np.bool_)
    for k in range(len(out)):
        for b in range(len(best)):
            out[k, b] = -1
        for n in range(len(values)):
            for b in range(len(best)):
                better = ~taken[n, b] & ((out[k, b] < 0) | (values[n, b] > best[b]))
                best[b], out[k, b] = (values[n, b], n) if better else (best[b], out[k, b])
        for b in range(len(best)):
            taken[out[k, b], b] = True


def _best(values: Tensor, count: int) -> Tensor:
    _best_into(array(values), out := np.empty((count, values.shape[1]), np.int64))
    return torch.from_numpy(out)


@operation(_best, fusable=False)
def best(values_NB: Tensor, count: int) -> Tensor:
    """The rows of each column's largest values, from the top."""
    return values_NB.detach().topk(count, dim=0).indices
