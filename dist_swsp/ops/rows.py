"""Picks, mixes and moves rows. Shapes: M rows out of N, B samples with K rows each, D or C columns."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dist_swsp.ops.backend import has_kernels, operation
from dist_swsp.ops.compiler.jit import ZERO, Array, Pullback, array, differentiable, empty, kernel, lanes, prange, zeros
from dist_swsp.ops.compiler.prefetch import AHEAD, prefetch


def joined(pieces: Sequence[Tensor]) -> Tensor:
    """Concatenate tensors, without copying if there is only one."""
    return torch.cat(list(pieces)) if len(pieces) > 1 else pieces[0]


@kernel
def _pick_into(source: Array, index: Array, out: Array) -> None:
    for m in prange(len(index)):
        row = index[m]
        prefetch(source, index[min(int(m) + AHEAD, len(index) - 1)])
        for d in range(out.shape[1]):
            out[m, d] = source[row, d]


@kernel
def _add_picked_into(rows: Array, source: Array, index: Array, out: Array) -> None:
    for m in prange(len(index)):
        row = index[m]
        for d in range(rows.shape[1]):
            out[m, d] = rows[m, d] + source[row, d]


@kernel
def _sum_into(rows: Array, index: Array, out: Array, lanes: int, clear: bool) -> None:
    """Add each row to `out` at its index. With `clear`, `out` is set to zero first."""
    for lane in prange(lanes):  # each thread has its own rows of the output
        start, stop = len(out) * lane // lanes, len(out) * (lane + 1) // lanes
        for row in range(start, stop if clear else start):
            for d in range(out.shape[1]):
                out[row, d] = 0
        for m in range(len(index)):
            row = index[m]
            if start <= row < stop:
                for d in range(rows.shape[1]):
                    out[row, d] += rows[m, d]


def summed(rows: Array, index: Array, *shape: int) -> Array:
    """Return an array of this shape, with each row added at its index. A negative index drops the row."""
    _sum_into(rows, index, out := empty(*shape), lanes(), True)
    return out


def _pick(source: Array, index: Array) -> tuple[Array, Pullback]:
    _pick_into(source, index, out := empty(len(index), source.shape[1]))
    return out, lambda grad: (summed(grad, index, *source.shape),)


@operation(differentiable(_pick), fusable=False)
def pick(source_ND: Tensor, index_M: Tensor) -> Tensor:
    """Return source[index]."""
    return source_ND.index_select(0, index_M)


def entries(values_N: Tensor, index: Tensor) -> Tensor:
    """Return values[index], in the index's shape. Its gradient is summed faster than that of plain indexing."""
    return values_N.gather(0, index.flatten()).view(index.shape)


def sum_by_row(pieces: Sequence[Tensor], indices: Sequence[Tensor], count: int) -> Tensor:
    """Return `count` rows, to which each row of each piece has been added at its index."""
    total = pieces[0].new_zeros(count, pieces[0].shape[1])
    for piece, index in zip(pieces, indices, strict=True):
        if has_kernels(total):
            _sum_into(array(piece), array(index), total.numpy(), lanes(), False)
        else:
            total.index_add_(0, index, piece)
    return total


def _add_picked(rows: Array, source: Array, index: Array) -> tuple[Array, Pullback]:
    _add_picked_into(rows, source, index, out := empty(*rows.shape))
    return out, lambda grad: (grad, summed(grad, index, *source.shape))


@operation(differentiable(_add_picked))
def add_picked(rows_MD: Tensor, source: Tensor, index_M: Tensor) -> Tensor:
    """Return rows + source[index], using as many leading columns of the source as the rows have."""
    return rows_MD + source[:, : rows_MD.shape[1]].index_select(0, index_M)


@kernel
def _mix_into(rows: Array, weights: Array, by_row: Array, by_column: Array, places: Array, out: Array) -> None:
    for b in prange(len(out)):
        place, weight, bias = places[b, 0], weights[b, 0], by_row[b]
        for c in range(out.shape[1]):
            out[b, c] = weight * rows[place, c] + (bias + by_column[c])
        for k in range(1, places.shape[1]):
            place, weight = places[b, k], weights[b, k]
            for c in range(out.shape[1]):
                out[b, c] += weight * rows[place, c]


@kernel
def _mix_grad(grad: Array, rows: Array, weights: Array, places: Array, *grads: Array) -> None:
    d_weights, d_by_row, d_by_column = grads
    lanes = len(d_by_column)
    for lane in prange(lanes):
        for b in range(len(grad) * lane // lanes, len(grad) * (lane + 1) // lanes):
            total = ZERO
            for c in range(grad.shape[1]):
                total += grad[b, c]
                d_by_column[lane, c] += grad[b, c]
            d_by_row[b] = total
            for k in range(places.shape[1]):
                place, weight, total = places[b, k], weights[b, k], ZERO
                for c in range(grad.shape[1]):
                    total += grad[b, c] * rows[place, c]
                    rows[place, c] = weight * grad[b, c]
                d_weights[b, k] = total


def _mix(rows: Array, weights: Array, by_row: Array, by_column: Array, places: Array) -> tuple[Array, Pullback]:
    def pullback(grad: Array) -> tuple[Array, ...]:
        grads = empty(*weights.shape), empty(len(grad))
        _mix_grad(grad, rows, weights, places, *grads, by_lane := zeros(lanes(), len(by_column)))
        return rows, *grads, by_lane.sum(0)

    _mix_into(rows, weights, by_row, by_column, places, out := empty(len(places), rows.shape[1]))
    return out, pullback


@operation(differentiable(_mix, reuses_first=True))
def mix(rows_MC: Tensor, weights_BK: Tensor, bias_B: Tensor, bias_C: Tensor, places_BK: Tensor) -> Tensor:
    """Return each sample's weighted sum of the rows at its places, plus biases. Each row has exactly one sample."""
    rows_BKC = rows_MC.index_select(0, places_BK.flatten()).unflatten(0, places_BK.shape)
    return (rows_BKC * weights_BK[:, :, None]).sum(1) + (bias_B[:, None] + bias_C)


class _Permute(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        ctx.inverse = inverse
        return pick(rows, order)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return pick(grad, ctx.inverse), None, None


def permute(rows: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
    """Return rows[order] for a permutation. Its gradient is a gather too, which is faster than the sum of `pick`."""
    return _Permute.apply(rows, order, inverse)
