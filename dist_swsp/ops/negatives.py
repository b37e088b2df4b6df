"""Reduces each sample's negatives to one number, for the losses. Shapes: B samples, C negatives, some not valid."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dist_swsp.ops.backend import has_kernels, operation
from dist_swsp.ops.compiler.formulas import gradient, inline
from dist_swsp.ops.compiler.jit import ZERO, Array, Pullback, array, differentiable, empty, kernel, prange

MASKED = -1e30  # finite, so that a sample with no valid negative gives no NaN

maximum, exp = inline(torch.maximum), inline(torch.exp)
softplus, softplus_gradient = inline(F.softplus), inline(gradient(lambda score: F.softplus(score)))


@kernel
def _weigh(scores: Array, valid: Array, temperature: np.float32, soften: bool, sums: Array, slopes: Array) -> None:
    """Compute each row's top score, total weight and weighted softplus, and the gradient times that total."""
    for b in prange(len(scores)):
        top, total, weighted = np.float32(MASKED), ZERO, ZERO
        for c in range(scores.shape[1]):
            score = scores[b, c]
            top = maximum(top, score if valid[b, c] else np.float32(MASKED))
        for c in range(scores.shape[1]):
            weight = exp(temperature * (scores[b, c] - top))
            slopes[b, c] = weight = weight if valid[b, c] else ZERO
            total += weight
        if soften:
            for c in range(scores.shape[1]):
                weighted += slopes[b, c] * softplus(scores[b, c])
                slopes[b, c] = softplus_gradient(scores[b, c], slopes[b, c])
        sums[0, b], sums[1, b], sums[2, b] = top, maximum(total, 1), weighted


def _weighed(scores: Array, valid: Array, temperature: float, soften: bool) -> tuple[Array, Pullback]:
    def pullback(grad: Array) -> tuple[Array]:
        torch.from_numpy(slopes).mul_(torch.from_numpy(grad / sums[1])[:, None])
        return (slopes,)

    sums, slopes = empty(3, len(scores)), empty(*scores.shape)
    _weigh(scores, valid, np.float32(temperature), soften, sums, slopes)
    return (sums[2] / sums[1] if soften else sums[0] + np.log(sums[1])), pullback


@operation(differentiable(lambda scores, valid: _weighed(scores, valid, 1, soften=False)))
def logsumexp(scores_BC: Tensor, valid_BC: Tensor) -> Tensor:
    """Return the logsumexp of each row's valid scores."""
    return scores_BC.where(valid_BC, MASKED).logsumexp(1)


@operation(differentiable(lambda scores, valid, temperature: _weighed(scores, valid, temperature, soften=True)))
def mean_softplus(scores_BC: Tensor, valid_BC: Tensor, temperature: float) -> Tensor:
    """Average the softplus of each row's valid scores, weighted by the softmax of temperature times score.

    No gradient passes through the weights.
    """
    weights_BC = (temperature * scores_BC.detach()).where(valid_BC, MASKED).softmax(1)
    return (weights_BC * F.softplus(scores_BC).where(valid_BC, 0)).sum(1)


@kernel
def _exceed(scores: Array, bars: Array, valid: Array, counts: Array, out: Array) -> None:
    for b in prange(len(scores)):
        bar, count, total = bars[b], ZERO, ZERO
        for c in range(scores.shape[1]):
            excess = maximum(scores[b, c] - bar, ZERO) if valid[b, c] else ZERO
            count += np.float32(excess > 0)
            total += excess
        counts[b], out[b] = count, total / maximum(count, 1) + 0 * (bar + scores[b, 0])  # a NaN must show


@kernel
def _exceed_grad(scores: Array, bars: Array, valid: Array, shares: Array, out: Array) -> None:
    for b in prange(len(scores)):
        bar, share = bars[b], shares[b]
        for c in range(scores.shape[1]):
            out[b, c] = share if valid[b, c] & (scores[b, c] > bar) else ZERO


def _mean_excess(scores: Array, bars: Array, valid: Array) -> tuple[Array, Pullback]:
    def pullback(grad: Array) -> tuple[Array, Array]:
        _exceed_grad(scores, bars, valid, grad / counts.clip(1), slopes := empty(*scores.shape))
        return slopes, -grad * (counts > 0)

    _exceed(scores, bars, valid, counts := empty(len(bars)), out := empty(len(bars)))
    return out, pullback


@operation(differentiable(_mean_excess))
def mean_excess(scores_BC: Tensor, bars_B: Tensor, valid_BC: Tensor) -> Tensor:
    """Return the mean amount by which a row's valid scores exceed its bar, over those that do."""
    excess_BC = (scores_BC - bars_B[:, None]).relu() * valid_BC
    return excess_BC.sum(1) / (excess_BC > 0).sum(1).clamp_min(1)


@kernel
def _unequal_into(targets: Array, negatives: Array, out: Array) -> None:
    for b in prange(len(targets)):
        for c in range(len(negatives)):
            out[b, c] = targets[b] != negatives[c]


def unequal(targets_B: Tensor, negatives_C: Tensor) -> Tensor:
    """Return the mask [B, C] of the negatives that differ from each sample's target."""
    if not has_kernels(targets_B):
        return targets_B[:, None] != negatives_C
    _unequal_into(array(targets_B), array(negatives_C), out := np.empty((len(targets_B), len(negatives_C)), np.bool_))
    return torch.from_numpy(out)
