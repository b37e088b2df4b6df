"""Counts the candidates that beat an answer, or keeps the best.

Shapes: B queries, U of them distinct, A answers, C candidates.
"""

import numpy as np
import torch
from torch import Tensor

from dist_swsp.ops.backend import has_kernels, operation
from dist_swsp.ops.compiler.formulas import inline
from dist_swsp.ops.compiler.jit import ZERO, Array, array, empty, kernel, prange

ONE = np.float32(1)
INSERTED = 128  # the longest list of best candidates that is kept in order by insertion


def _lead(score: Tensor, bar: Tensor, rival: Tensor) -> Tensor:
    """Return 1 if a rival beats the bar and 1/2 if it ties. A score that is not finite gives NaN, rival or not."""
    margin = score - bar
    return (margin.sign() + 1) * (0.5 * rival) + 0 * margin


lead = inline(_lead)


@kernel
def _count_into(scores: Array, query: Array, bar_A: Array, column: Array, mask: Array, rows: Array, out: Array) -> None:
    for a in prange(len(query)):
        b, row, bar, total = query[a], rows[query[a]], bar_A[a], ZERO
        for c in range(scores.shape[1]):
            total += lead(scores[b, c], bar, ZERO if mask[row, c] else ONE)
        if 0 <= column[a] < scores.shape[1]:
            total -= lead(scores[b, column[a]], bar, ZERO if mask[row, column[a]] else ONE)
        out[a] = total


def _count(*inputs: Tensor) -> Tensor:
    _count_into(*map(array, inputs), out := empty(len(inputs[1])))
    return torch.from_numpy(out)


@operation(_count)
def count_ahead(
    scores_BC: Tensor, query_A: Tensor, bar_A: Tensor, column_A: Tensor, hidden_UC: Tensor, rows_B: Tensor
) -> Tensor:
    """Count the candidates that beat each answer's score `bar_A`. Ties count half.

    Hidden candidates are left out, and so is the answer's column if it lies in this block.
    """
    columns, counts = torch.arange(scores_BC.shape[1], device=query_A.device), []
    for query, bar, column in zip(*(values.split(len(rows_B)) for values in (query_A, bar_A, column_A)), strict=True):
        rivals = (columns != column[:, None]) & ~hidden_UC.index_select(0, rows_B[query])
        counts.append(_lead(scores_BC.index_select(0, query), bar[:, None], rivals).sum(1).float())
    return torch.cat(counts)


@kernel
def _keep_best_into(scores: Array, start: int, hidden: Array, rows: Array, top: Array, ids: Array) -> None:
    for b in prange(len(scores)):
        row, bar = rows[b], top[b, -1]
        for c in range(scores.shape[1]):
            if scores[b, c] > bar and not hidden[row, c]:
                place = top.shape[1] - 1
                while place and top[b, place - 1] < scores[b, c]:
                    top[b, place], ids[b, place] = top[b, place - 1], ids[b, place - 1]
                    place -= 1
                top[b, place], ids[b, place] = scores[b, c], start + c
                bar = top[b, -1]


def keep_best(
    scores_BC: Tensor, start: int, hidden_UC: Tensor, rows_B: Tensor, top_BK: Tensor, ids_BK: Tensor
) -> tuple[Tensor, Tensor]:
    """Merge a block of candidates, whose first id is `start`, into the K best scores and ids so far."""
    k = top_BK.shape[1]
    if has_kernels(scores_BC) and k <= INSERTED:
        top_BK, ids_BK = (best.clone(memory_format=torch.contiguous_format) for best in (top_BK, ids_BK))
        _keep_best_into(*map(array, (scores_BC, start, hidden_UC, rows_B, top_BK, ids_BK)))
        return top_BK, ids_BK
    scores_BC = scores_BC.masked_fill(hidden_UC.index_select(0, rows_B), -torch.inf)
    top_BK, place = torch.cat([top_BK, scores_BC], dim=1).topk(k)
    return top_BK, torch.where(place < k, ids_BK.gather(1, place.clamp_max(k - 1)), start + place - k)
