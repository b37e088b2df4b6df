"""Pools bags of rows by weighted sums. Shapes: N rows, T members of B bags."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dist_swsp.ops.backend import has_kernels, operation
from dist_swsp.ops.compiler.jit import Array, Pullback, array, differentiable, empty, kernel, prange
from dist_swsp.ops.compiler.prefetch import AHEAD, prefetch
from dist_swsp.ops.runs import runs_of, sort

COUNTED = 4  # with up to this many possible ids for each member, counting them is faster than sorting


class Members(NamedTuple):
    """The members of some bags, grouped by id. Each distinct id has one row."""

    ids_N: Tensor
    rows_T: Tensor  # each member's
    order_T: Tensor  # the members of row n are order[starts[n] : starts[n + 1]]
    starts: Tensor

    @classmethod
    def of(cls, ids_T: Tensor, most: int) -> Members:
        """Group the members' ids, which lie from -1 to below `most` - 1. Only a GPU's padding is negative."""
        if has_kernels(ids_T) and most < COUNTED * len(ids_T):
            return cls(*map(torch.from_numpy, _group(array(ids_T), most)))
        by_id = sort(ids_T)
        runs = runs_of(by_id.keys, most)
        return cls(runs.keys, runs.members.index_select(0, by_id.inverse), by_id.order, runs.starts)


@kernel
def _group(ids: Array, most: int) -> tuple[Array, Array, Array, Array]:
    """Return the fields of `Members`, by a counting sort."""
    places, row_of = np.zeros(most, np.int64), np.empty(most, np.int64)
    distinct, starts, rows, order = np.empty_like(places), np.empty_like(places), np.empty_like(ids), np.empty_like(ids)
    for member in ids:
        places[member] += 1
    count = total = 0
    for member in range(most):
        size, distinct[count], starts[count] = places[member], member, total
        row_of[member], places[member] = count, total
        count, total = count + (size > 0), total + size
    for i, member in enumerate(ids):
        rows[i], order[places[member]] = row_of[member], i
        places[member] += 1
    return distinct[:count], rows, order, starts[: count + 1]


@kernel
def _pool_into(source: Array, index: Array, starts: Array, weights: Array, out: Array) -> None:
    for run in prange(len(out)):
        for d in range(out.shape[1]):
            out[run, d] = 0
        for i in range(starts[run], starts[run + 1]):
            row, weight = index[i], weights[i]
            prefetch(source, index[min(i + AHEAD, len(index) - 1)])
            for d in range(out.shape[1]):
                out[run, d] += weight * source[row, d]


def weighted_sums(source: Array, index: Array, starts: Array, weights: Array) -> Array:
    """Cut the index into runs at `starts`, and return each run's weighted sum of the source's rows."""
    _pool_into(source, index, starts, weights, out := empty(len(starts) - 1, source.shape[1]))
    return out


def _pool(rows: Array, members: Members, offsets: Array, weights: Array) -> tuple[Array, Pullback]:
    def pullback(grad: Array) -> tuple[Array]:  # a row's gradient pools those of the bags that hold it
        order, bags = members.order_T.numpy(), np.arange(len(grad)).repeat(np.diff(offsets))
        return (weighted_sums(grad, bags.take(order), members.starts.numpy(), weights.take(order)),)

    return weighted_sums(rows, members.rows_T.numpy(), offsets, weights), pullback


@operation(differentiable(_pool), fusable=False)
def pool(rows_ND: Tensor, members: Members, offsets: Tensor, weights_T: Tensor) -> Tensor:
    """Return each bag's weighted sum of rows. Bag i has the members from offsets[i] to offsets[i + 1]."""
    members_T = members.rows_T
    if rows_ND.requires_grad:  # a GPU's `embedding_bag` sums each bag serially, and in training one has all the padding
        bags_T = torch.searchsorted(offsets, torch.arange(len(members_T), device=offsets.device), right=True) - 1
        terms_TD = rows_ND.index_select(0, members_T) * weights_T[:, None]
        return rows_ND.new_zeros(len(offsets) - 1, rows_ND.shape[1]).index_add(0, bags_T, terms_TD)
    return F.embedding_bag(
        members_T, rows_ND, offsets, mode="sum", per_sample_weights=weights_T, include_last_offset=True
    )
