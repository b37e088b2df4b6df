"""Pools bags of rows by weighted sums. Shapes: N rows, T members of B bags."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dist_swsp.ops.backend import operation
from dist_swsp.ops.compiler.jit import Array, Pullback, differentiable, empty, kernel, lanes, prange, zeros


@kernel
def _pool_into(rows: Array, members: Array, offsets: Array, weights: Array, out: Array) -> None:
    for bag in prange(len(out)):
        for d in range(out.shape[1]):
            out[bag, d] = 0
        for i in range(offsets[bag], offsets[bag + 1]):
            row, weight = members[i], weights[i]
            for d in range(out.shape[1]):
                out[bag, d] += weight * rows[row, d]


@kernel
def _pool_grad(grad: Array, members: Array, offsets: Array, weights: Array, lanes: int, out: Array) -> None:
    for lane in prange(lanes):  # each thread has its own rows of the output
        start, stop = len(out) * lane // lanes, len(out) * (lane + 1) // lanes
        for bag in range(len(grad)):
            for i in range(offsets[bag], offsets[bag + 1]):
                row, weight = members[i], weights[i]
                if start <= row < stop:
                    for d in range(out.shape[1]):
                        out[row, d] += weight * grad[bag, d]


def _pool(rows: Array, members: Array, offsets: Array, weights: Array) -> tuple[Array, Pullback]:
    def pullback(grad: Array) -> tuple[Array]:
        _pool_grad(grad, members, offsets, weights, lanes(), d_rows := zeros(*rows.shape))
        return (d_rows,)

    _pool_into(rows, members, offsets, weights, out := empty(len(offsets) - 1, rows.shape[1]))
    return out, pullback


@operation(differentiable(_pool), fusable=False)
def pool(rows_ND: Tensor, members_T: Tensor, offsets: Tensor, weights_T: Tensor) -> Tensor:
    """Return each bag's weighted sum of rows. Bag i has the rows members[offsets[i] : offsets[i + 1]]."""
    if rows_ND.requires_grad:  # a GPU's `embedding_bag` sums each bag serially, and in training one has all the padding
        bags_T = torch.searchsorted(offsets, torch.arange(len(members_T), device=offsets.device), right=True) - 1
        terms_TD = rows_ND.index_select(0, members_T) * weights_T[:, None]
        return rows_ND.new_zeros(len(offsets) - 1, rows_ND.shape[1]).index_add(0, bags_T, terms_TD)
    return F.embedding_bag(
        members_T, rows_ND, offsets, mode="sum", per_sample_weights=weights_T, include_last_offset=True
    )
