"""Counting the candidates that beat an answer. Shapes: B queries, U of them distinct, C candidates."""

import numpy as np
import torch
from torch import Tensor

from dist_swsp.ops.backend import operation
from dist_swsp.ops.formulas import inline
from dist_swsp.ops.jit import ZERO, Array, array, empty, kernel, prange

ONE = np.float32(1)


def _lead(score: Tensor, own: Tensor, rival: Tensor) -> Tensor:
    """1 if a rival is better and 1/2 if it ties. NaN if the score is not finite, even for one that is no rival."""
    margin = score - own
    return (margin.sign() + 1) * (0.5 * rival) + 0 * margin


lead = inline(_lead)


@kernel
def _count_into(scores: Array, own: Array, column: Array, hidden: Array, rows: Array, out: Array) -> None:
    for b in prange(len(scores)):
        row, bar, total = rows[b], own[b], ZERO
        for c in range(scores.shape[1]):
            total += lead(scores[b, c], bar, ZERO if hidden[row, c] else ONE)
        if 0 <= column[b] < scores.shape[1]:
            total -= lead(scores[b, column[b]], bar, ZERO if hidden[row, column[b]] else ONE)
        out[b] = total


def _count(*inputs: Tensor) -> Tensor:
    _count_into(*map(array, inputs), out := empty(len(inputs[0])))
    return torch.from_numpy(out)


@operation(_count)
def count_ahead(scores_BC: Tensor, own_B: Tensor, column_B: Tensor, hidden_UC: Tensor, rows_B: Tensor) -> Tensor:
    """The candidates ahead of each answer, leaving out the hidden and the answer's own column, if it is here."""
    others_BC = torch.arange(scores_BC.shape[1], device=column_B.device) != column_B[:, None]
    return _lead(scores_BC, own_B[:, None], others_BC & ~hidden_UC.index_select(0, rows_B)).sum(1)
