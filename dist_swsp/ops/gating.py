"""Noisy top-K gating (Shazeer et al. 2017). Shapes: B samples, N spaces, K active spaces."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dist_swsp.ops.backend import operation
from dist_swsp.ops.compiler.formulas import gradient, inline
from dist_swsp.ops.compiler.jit import ZERO, Array, Pullback, differentiable, empty, kernel, lanes, prange
from dist_swsp.ops.compiler.prefetch import LINE

MIN_NOISE = 0.01  # keeps the smoothed load differentiable when the gate learns to switch its noise off
LOWEST = -1e9  # stands for the first logit left out, when none is


def _noisy(clean: Tensor, raw: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return the noisy logit, and the noise's standard deviation."""
    spread = F.softplus(raw) + MIN_NOISE
    return clean + spread * noise, spread


def _chance(clean: Tensor, spread: Tensor, logit: Tensor, last_in: Tensor, first_out: Tensor) -> Tensor:
    """Return the chance that a space is chosen under fresh noise. It must beat the K-th best of the others."""
    bar = torch.where(logit < last_in, last_in, first_out)
    return 0.5 + 0.5 * ((clean - bar) / spread * 0.5**0.5).erf()


noisy, noisy_gradient = inline(_noisy), inline(gradient(_noisy))
chance, chance_gradient, exp = inline(_chance), inline(gradient(_chance)), inline(torch.exp)


@kernel
def _choose(outputs: Array, noise: Array, ranked: Array, *results: Array) -> None:
    """Choose each sample's spaces. `ranked` gets them from the best down, with the first one left out, if any."""
    marks, weights, logits, spread, totals = results
    lanes, n, k = len(totals), noise.shape[1], weights.shape[1]
    for lane in prange(lanes):
        taken_by = marks[lane]  # the last sample that chose each space
        for b in range(len(noise) * lane // lanes, len(noise) * (lane + 1) // lanes):
            for i in range(n):
                logits[b, i], spread[b, i] = noisy(outputs[b, i], outputs[b, n + i], noise[b, i])
            for place in range(ranked.shape[1]):
                best, top = -1, ZERO
                for i in range(n):
                    better = (taken_by[i] != b) & ((best < 0) | (logits[b, i] > top))
                    best, top = (i, logits[b, i]) if better else (best, top)
                ranked[b, place], taken_by[best] = best, b
            total = ZERO
            for place in range(k):
                weights[b, place] = exp(logits[b, ranked[b, place]] - logits[b, ranked[b, 0]])
                total += weights[b, place]
            for place in range(k):
                weights[b, place] /= total
                totals[lane, 0, ranked[b, place]] += weights[b, place]
            last_in, first_out = logits[b, ranked[b, k - 1]], logits[b, ranked[b, -1]] if k < n else np.float32(LOWEST)
            for i in range(n):
                totals[lane, 1, i] += chance(outputs[b, i], spread[b, i], logits[b, i], last_in, first_out)


@kernel
def _choose_grad(outputs: Array, noise: Array, ranked: Array, *rest: Array) -> None:
    """Compute the gradient of the gate's outputs. It adds to `d_logits` as it goes."""
    weights, logits, spread, d_weights, d_logits, d_totals, d_outputs = rest
    n, k = noise.shape[1], weights.shape[1]
    for b in prange(len(noise)):
        mean = by_last = by_first = ZERO
        for place in range(k):
            mean += weights[b, place] * (d_weights[b, place] + d_totals[0, ranked[b, place]])
        for place in range(k):
            i = ranked[b, place]
            d_logits[b, i] += weights[b, place] * (d_weights[b, place] + d_totals[0, i] - mean)
        last_in, first_out = logits[b, ranked[b, k - 1]], logits[b, ranked[b, -1]] if k < n else np.float32(LOWEST)
        for i in range(n):
            found = chance_gradient(outputs[b, i], spread[b, i], logits[b, i], last_in, first_out, d_totals[1, i])
            d_outputs[b, i], d_outputs[b, n + i] = found[0], found[1]
            by_last += found[3]
            by_first += found[4]
        d_logits[b, ranked[b, k - 1]] += by_last
        d_logits[b, ranked[b, -1]] += by_first
        for i in range(n):
            more = noisy_gradient(outputs[b, i], outputs[b, n + i], noise[b, i], d_logits[b, i], d_outputs[b, n + i])
            d_outputs[b, i] += more[0]
            d_outputs[b, n + i] = more[1]


def _noisy_top_k(outputs: Array, noise: Array, k: int) -> tuple[tuple[Array, ...], Pullback]:
    def pullback(_: Array, d_weights: Array, d_logits: Array, d_totals: Array) -> tuple[Array]:
        grads = d_weights, d_logits.copy(), d_totals, empty(*outputs.shape)
        _choose_grad(outputs, noise, ranked, weights, logits, spread, *grads)
        return grads[-1:]

    count, n = noise.shape
    ranked, weights, (logits, spread) = np.empty((count, min(k + 1, n)), np.int64), empty(count, k), empty(2, count, n)
    totals = np.zeros((lanes(), 2, n + LINE))  # the spare columns keep the threads off each other's cache lines
    _choose(outputs, noise, ranked, np.full((lanes(), n + LINE), -1), weights, logits, spread, totals)
    by_sample = ranked[:, :k].copy(), weights.copy(), logits.copy()  # the pullback reads the originals
    return (*by_sample, totals[:, :, :n].sum(0).astype(np.float32)), pullback


@operation(differentiable(_noisy_top_k))
def noisy_top_k(outputs_B2N: Tensor, noise_BN: Tensor, k: int) -> tuple[Tensor, ...]:
    """Choose each sample's K spaces from its clean logits and raw noise levels.

    Return the spaces [B, K], their weights [B, K], the noisy logits [B, N] and the totals [2, N]. The totals are each
    space's importance, which is its summed weight, and its expected load under fresh noise.
    """
    clean_BN, raw_BN = outputs_B2N.chunk(2, dim=1)
    logits_BN, spread_BN = _noisy(clean_BN, raw_BN, noise_BN)
    top, spaces = F.pad(logits_BN, (0, 1), value=LOWEST).topk(k + 1, dim=1)
    spaces_BK, weights_BK = spaces[:, :k].clamp_max(clean_BN.shape[1] - 1), top[:, :k].softmax(1)
    importance_BN = torch.zeros_like(logits_BN).scatter(1, spaces_BK, weights_BK)
    load_BN = _chance(clean_BN, spread_BN, logits_BN, top[:, k - 1, None], top[:, k, None])
    return spaces_BK, weights_BK, logits_BN, torch.stack([importance_BN.sum(0), load_BN.sum(0)])
