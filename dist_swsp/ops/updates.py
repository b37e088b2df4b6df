"""Optimizer updates, in place, of the rows that a step touched.

The gradients come as a list of tensors, the pieces. A row that was read several times has several, which are summed.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from dist_swsp.ops.backend import operation
from dist_swsp.ops.compiler.formulas import inline
from dist_swsp.ops.compiler.jit import ZERO, Array, array, kernel, prange, scratch
from dist_swsp.ops.compiler.prefetch import AHEAD, prefetch
from dist_swsp.ops.runs import Runs, runs_of, sort

BETAS = 0.9, 0.999
EPS = 1e-10  # gradients are means over the batch, so a rare row's is small
LONGEST = 10  # RMSprop's step, in learning rates. A row that is first read late in a run would otherwise take 32
PIECES = 4  # a kernel is compiled for this many, and reads them without joining them

Size = float | Tensor  # of a step; a recorded one must read it from the device


class Touched(NamedTuple):
    """The touched rows with their gradients' places. Those of row i are order[starts[i] : starts[i + 1]]."""

    rows: Runs
    order: Tensor

    @classmethod
    def of(cls, slots: Tensor, table_rows: int) -> Touched:
        """Group gradients by row, given the row of each."""
        by_row = sort(slots)
        return cls(runs_of(by_row.keys, most=table_rows), by_row.order)

    def sums(self, pieces: Sequence[Tensor]) -> Tensor:
        """Sum each row's gradients. Empty runs repeat the last row's sum, so that they write the same result to it."""
        runs = torch.empty_like(self.order).scatter_(0, self.order, self.rows.members)
        total = pieces[0].new_zeros(len(self.rows.keys), pieces[0].shape[1])
        for run, piece in zip(runs.split([len(piece) for piece in pieces]), pieces, strict=True):
            total.index_add_(0, run, piece)
        return total.index_select(0, torch.searchsorted(self.rows.keys, self.rows.keys))


def _adagrad(squares: Tensor, mean_square: Tensor, size: Size) -> tuple[Tensor, Tensor]:
    """Return the new accumulator, and the factor of the gradient in the step."""
    squares = squares + mean_square
    return squares, -size / (squares.sqrt() + EPS)


def _normalised(direction: Tensor, square: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    """Return the direction over the root of the gradient's new mean square, and that mean square."""
    square = square + (1 - BETAS[1]) * (grad * grad - square)
    return direction / (square.sqrt() + EPS), square


def _rmsprop(weight: Tensor, square: Tensor, grad: Tensor, size: Size) -> tuple[Tensor, Tensor]:
    step, square = _normalised(grad, square, grad)
    return weight - size * step.clamp(-LONGEST, LONGEST), square


def _adam(weight: Tensor, mean: Tensor, square: Tensor, grad: Tensor, size: Size) -> tuple[Tensor, ...]:
    mean = mean + (1 - BETAS[0]) * (grad - mean)
    step, square = _normalised(mean, square, grad)
    return weight - size * step, mean, square


adagrad_formula, rmsprop_formula, adam_formula = inline(_adagrad), inline(_rmsprop), inline(_adam)


@register_jitable
def _locate(pieces: tuple[Array, ...], place: int) -> tuple[Array, int]:
    """Return the piece that holds a gradient, and its row there. It avoids branches, which would be mispredicted."""
    piece = before = total = 0
    for some in pieces:
        total += len(some)
        piece, before = piece + (place >= total), before + len(some) * (place >= total)
    return pieces[piece], place - before


@register_jitable(inline="always")
def _sum_into(total: Array, pieces: tuple[Array, ...], order: Array, start: int, stop: int) -> None:
    for i in range(start, stop):
        prefetch(*_locate(pieces, order[min(i + AHEAD, len(order) - 1)]))
        source, place = _locate(pieces, order[i])
        for d in range(len(total)):
            total[d] = source[place, d] + (total[d] if i > start else ZERO)


@kernel
def _run_adagrad(weights: Array, squares: Array, size: np.float32, sums: Array, *touched: Any) -> None:
    rows, starts, order, pieces = touched
    lanes = len(sums)
    for lane in prange(lanes):
        grad = sums[lane, : weights.shape[1]]
        for run in range(len(rows) * lane // lanes, len(rows) * (lane + 1) // lanes):
            _sum_into(grad, pieces, order, starts[run], starts[run + 1])
            row, total, coming = rows[run], ZERO, rows[min(run + AHEAD, len(rows) - 1)]
            prefetch(weights, coming)
            prefetch(squares, coming)
            for d in range(len(grad)):
                total += grad[d] * grad[d]
            squares[row, 0], factor = adagrad_formula(squares[row, 0], total / np.float32(len(grad)), size)
            for d in range(len(grad)):
                weights[row, d] += factor * grad[d]


@kernel
def _run_adam(weights: Array, means: Array, squares: Array, size: np.float32, sums: Array, *touched: Any) -> None:
    rows, starts, order, pieces = touched
    lanes = len(sums)
    for lane in prange(lanes):
        grad = sums[lane, : weights.shape[1]]
        for run in range(len(rows) * lane // lanes, len(rows) * (lane + 1) // lanes):
            _sum_into(grad, pieces, order, starts[run], starts[run + 1])
            row = rows[run]
            for d in range(len(grad)):
                found = adam_formula(weights[row, d], means[row, d], squares[row, d], grad[d], size)
                weights[row, d], means[row, d], squares[row, d] = found


@kernel
def _run_rmsprop(weights: Array, squares: Array, size: np.float32, sums: Array, *touched: Any) -> None:
    rows, starts, order, pieces = touched
    lanes = len(sums)
    for lane in prange(lanes):
        grad = sums[lane, : weights.shape[1]]
        for run in range(len(rows) * lane // lanes, len(rows) * (lane + 1) // lanes):
            row, coming = rows[run], rows[min(run + 2, len(rows) - 1)]
            prefetch(weights, coming)
            prefetch(squares, coming)
            _sum_into(grad, pieces, order, starts[run], starts[run + 1])
            for d in range(len(grad)):
                found = rmsprop_formula(weights[row, d], squares[row, d], grad[d], size)
                weights[row, d], squares[row, d] = found


@kernel
def _run_sgd(weights: Array, size: np.float32, sums: Array, *touched: Any) -> None:
    rows, starts, order, pieces = touched
    lanes = len(sums)
    for lane in prange(lanes):
        grad = sums[lane, : weights.shape[1]]
        for run in range(len(rows) * lane // lanes, len(rows) * (lane + 1) // lanes):
            _sum_into(grad, pieces, order, starts[run], starts[run + 1])
            row = rows[run]
            for d in range(len(grad)):
                weights[row, d] -= size * grad[d]


@kernel
def _run_clip(weights: Array, rows: Array, limit: np.float32) -> None:
    for i in prange(len(rows)):
        row, total = rows[i], ZERO
        for d in range(weights.shape[1]):
            total += weights[row, d] * weights[row, d]
        if total > limit * limit:
            factor = limit / np.sqrt(total)
            for d in range(weights.shape[1]):
                weights[row, d] *= factor


def _on_arrays(run: Any) -> Any:
    """Wrap an update kernel, so that it takes the same arguments as its definition."""

    def call(*arguments: Any) -> None:
        *state, (rows, order), pieces, size = arguments
        pieces = [array(piece) for piece in ([torch.cat(pieces)] if len(pieces) > PIECES else pieces)]
        touched = rows.keys.numpy(), rows.starts.numpy(), order.numpy(), tuple((pieces * PIECES)[:PIECES])
        run(*(values.numpy() for values in state), np.float32(size), scratch(state[0].shape[1]), *touched)

    return call


@operation(_on_arrays(_run_adagrad), fusable=False)
def adagrad(weights: Tensor, squares: Tensor, touched: Touched, pieces: Sequence[Tensor], size: Size) -> None:
    """Make a row-wise Adagrad step. A row has one accumulator, the sum of its mean squared gradients."""
    rows, grad = touched.rows.keys, touched.sums(pieces)
    total, factor = _adagrad(squares.index_select(0, rows), grad.square().mean(1, keepdim=True), size)
    squares.index_copy_(0, rows, total)
    weights.index_copy_(0, rows, weights.index_select(0, rows).addcmul_(factor, grad))


@operation(_on_arrays(_run_adam), fusable=False)
def adam(
    weights: Tensor, means: Tensor, squares: Tensor, touched: Touched, pieces: Sequence[Tensor], size: Size
) -> None:
    """Make a step as SparseAdam does: a row's moments decay only when it is touched. `size` has the bias correction."""
    rows, state = touched.rows.keys, (weights, means, squares)
    weight, mean, square = (values.index_select(0, rows) for values in state)
    for values, new in zip(state, _adam(weight, mean, square, touched.sums(pieces), size), strict=True):
        values.index_copy_(0, rows, new)


@operation(_on_arrays(_run_rmsprop), fusable=False)
def rmsprop(weights: Tensor, squares: Tensor, touched: Touched, pieces: Sequence[Tensor], size: Size) -> None:
    """Make a step as `adam` does, but with no momentum, which holds back the update of a row that is seldom read."""
    rows, grad = touched.rows.keys, touched.sums(pieces)
    weight, square = _rmsprop(weights.index_select(0, rows), squares.index_select(0, rows), grad, size)
    weights.index_copy_(0, rows, weight)
    squares.index_copy_(0, rows, square)


@operation(_on_arrays(_run_sgd), fusable=False)
def sgd(weights: Tensor, touched: Touched, pieces: Sequence[Tensor], size: Size) -> None:
    rows = touched.rows.keys
    weights.index_copy_(0, rows, weights.index_select(0, rows) - size * touched.sums(pieces))


@operation(lambda weights, rows, limit: _run_clip(weights.numpy(), rows.numpy(), np.float32(limit)), fusable=False)
def clip(weights: Tensor, rows: Tensor, limit: float) -> None:
    """Shorten those of the rows that are longer than the limit."""
    weights.index_copy_(0, rows, weights.index_select(0, rows).renorm(2, 0, limit))
