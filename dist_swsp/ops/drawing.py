"""Draws a few of each sample's negatives by the softmax of their scores. Shapes: B samples, C negatives, H drawn."""

import numpy as np
import torch
from torch import Tensor

from dist_swsp.ops.backend import operation
from dist_swsp.ops.compiler.jit import ZERO, Array, array, empty, kernel, prange, scratch
from dist_swsp.ops.negatives import MASKED, exp, maximum

BLOCK = 16  # a draw first finds its block of this many negatives, and then its place there


@kernel
def _draw_into(scores: Array, valid: Array, offsets: Array, sharpness: np.float32, points: Array, *rest: Array) -> None:
    all_weights, all_bounds, columns, sums = rest
    lanes = len(all_weights)
    for lane in prange(lanes):
        weights, bounds = all_weights[lane], all_bounds[lane]
        for b in range(len(scores) * lane // lanes, len(scores) * (lane + 1) // lanes):
            top, total = np.float32(MASKED), ZERO
            for c in range(scores.shape[1]):
                logit = sharpness * scores[b, c] - offsets[c]
                weights[c] = logit = logit if valid[b, c] else np.float32(MASKED)
                top = maximum(top, logit)
            for c in range(scores.shape[1]):
                weights[c] = exp(weights[c] - top)
            for block in range((scores.shape[1] + BLOCK - 1) // BLOCK):
                within = ZERO
                for c in range(BLOCK):
                    within += weights[np.uintp(block * BLOCK + c)]
                bounds[block + 1] = total = total + within
            sums[0, b], sums[1, b], block = top, total, 0
            for h in range(points.shape[1]):
                point = points[b, h] * total
                while bounds[block + 1] <= point and bounds[block + 1] < total:
                    block += 1
                before, place = bounds[block], 0
                for c in range(BLOCK):
                    weight = weights[np.uintp(block * BLOCK + c)]
                    place = c if (before <= point) & (weight > 0) else place
                    before += weight
                columns[b, h] = block * BLOCK + place


def _draw(scores: Tensor, valid: Tensor, offsets: Tensor, sharpness: float, points: Tensor) -> tuple[Tensor, Tensor]:
    work = scratch(scores.shape[1] + BLOCK), scratch(scores.shape[1] // BLOCK + 2)
    columns, sums = np.empty(points.shape, np.int64), empty(2, len(scores))
    _draw_into(*map(array, (scores, valid, offsets)), np.float32(sharpness), array(points), *work, columns, sums)
    return torch.from_numpy(columns), torch.from_numpy(sums[0] + np.log(sums[1]))


@operation(_draw)
def draw(
    scores_BC: Tensor, valid_BC: Tensor, offsets_C: Tensor, sharpness: float, points_BH: Tensor
) -> tuple[Tensor, Tensor]:
    """Draw columns [B, H] by the softmax of sharpness times score less offset, and return its logsumexp [B] too.

    The valid negatives share the interval from 0 to 1 by their weights. Each point draws the one that it falls on, and
    a row's points must rise. A row with no valid negative draws any, and its logsumexp is MASKED.
    """
    logits_BC = (sharpness * scores_BC - offsets_C).where(valid_BC, MASKED)
    top_B1 = logits_BC.amax(1, keepdim=True)
    bounds_BC = (logits_BC - top_B1).exp().cumsum(1)
    total_B1 = bounds_BC[:, -1:]
    columns_BH = torch.searchsorted(bounds_BC, points_BH.clamp_max(1 - 1e-6) * total_B1, right=True)
    return columns_BH.clamp_max(scores_BC.shape[1] - 1), (top_B1 + total_B1.log()).squeeze(1)
