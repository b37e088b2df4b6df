"""Distances that no matrix product gives. Shapes: M queries sorted by space, S spaces with C candidates, D dimensions.

With `paired`, the halves of a vector are real and imaginary parts, and moduli are summed. Otherwise it is the L1 norm.
"""

import torch
from torch import Tensor

from dist_swsp.ops.backend import operation
from dist_swsp.ops.compiler.formulas import gradient, inline
from dist_swsp.ops.compiler.jit import ZERO, Array, Pullback, differentiable, empty, kernel, lanes, prange, zeros

BLOCK = 32  # candidates that stay in the cache while all queries pass
NUMBERS = 2**26  # differences that the definition holds at a time, unless it must keep them for the gradient


def _modulus(x: Tensor, y: Tensor) -> Tensor:
    return (x * x + y * y + 1e-20).sqrt()  # the root has no slope at zero


def length(differences: Tensor, paired: bool) -> Tensor:
    """Return the L1 norm along the last axis or, with `paired`, the sum of the complex moduli."""
    return (_modulus(*differences.chunk(2, dim=-1)) if paired else differences.abs()).sum(-1)


modulus, modulus_gradient, sign = inline(_modulus), inline(gradient(_modulus)), inline(torch.sign)


@kernel
def _separate(queries: Array, vectors: Array, slots: Array, paired: bool, lanes: int, out: Array) -> None:
    half = queries.shape[1] // 2
    for lane in prange(lanes):
        for first in range(0, out.shape[1], BLOCK):
            for m in range(len(out) * lane // lanes, len(out) * (lane + 1) // lanes):
                for c in range(first, min(first + BLOCK, out.shape[1])):
                    q, t, total = queries[m], vectors[slots[m], c], ZERO
                    if paired:
                        q_imag, t_imag = q[half:], t[half:]
                        for d in range(half):
                            total += modulus(q[d] - t[d], q_imag[d] - t_imag[d])
                    else:
                        for d in range(len(q)):
                            total += abs(q[d] - t[d])
                    out[m, c] = total


@kernel
def _separate_grad(grad: Array, queries: Array, vectors: Array, slots: Array, paired: bool, *grads: Array) -> None:
    d_queries, d_vectors = grads
    half, lanes = queries.shape[1] // 2, len(d_vectors)
    for lane in prange(lanes):
        for first in range(0, grad.shape[1], BLOCK):
            for m in range(len(grad) * lane // lanes, len(grad) * (lane + 1) // lanes):
                for c in range(first, min(first + BLOCK, grad.shape[1])):
                    q, t, by = queries[m], vectors[slots[m], c], grad[m, c]
                    d_q, d_t = d_queries[m], d_vectors[lane, slots[m], c]
                    if paired:
                        q_imag, t_imag, d_q_imag, d_t_imag = q[half:], t[half:], d_q[half:], d_t[half:]
                        for d in range(half):
                            real, imag = modulus_gradient(q[d] - t[d], q_imag[d] - t_imag[d], by)
                            d_q[d], d_q_imag[d] = d_q[d] + real, d_q_imag[d] + imag
                            d_t[d], d_t_imag[d] = d_t[d] - real, d_t_imag[d] - imag
                    else:
                        for d in range(len(q)):
                            slope = by * sign(q[d] - t[d])
                            d_q[d], d_t[d] = d_q[d] + slope, d_t[d] - slope


def _separations(queries: Array, vectors: Array, slots: Array, paired: bool) -> tuple[Array, Pullback]:
    def pullback(grad: Array) -> tuple[Array, ...]:
        d_queries, by_lane = zeros(*queries.shape), zeros(lanes(), *vectors.shape)
        _separate_grad(grad, queries, vectors, slots, paired, d_queries, by_lane)
        return d_queries, by_lane.sum(0)

    _separate(queries, vectors, slots, paired, lanes(), out := empty(len(queries), vectors.shape[1]))
    return out, pullback


@operation(differentiable(_separations))
def separations(queries_MD: Tensor, vectors_SCD: Tensor, slots_M: Tensor, paired: bool) -> Tensor:
    """Return the distances [M, C] of each query from the candidates vectors_SCD[slots_M[query]]."""
    blocks = vectors_SCD.split(max(NUMBERS // queries_MD.numel(), 1), dim=1)
    return torch.cat([length(queries_MD[:, None] - block.index_select(0, slots_M), paired) for block in blocks], dim=1)
