"""Inner products. Shapes: M queries sorted by space, S spaces with C candidates each, D dimensions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dist_swsp.core.geometry import dot, square
from dist_swsp.ops.backend import has_kernels, operation
from dist_swsp.ops.compiler.jit import ZERO, Array, Pullback, array, differentiable, empty, kernel, lanes, prange
from dist_swsp.ops.matmul import BLOCK, DEPTH, WIDTH, matmul
from dist_swsp.ops.pooling import weighted_sums
from dist_swsp.ops.rows import summed
from dist_swsp.ops.runs import Runs, sort

SHORTEST = 1e-8  # vectors that are shorter have no direction


@kernel
def _transpose_into(vectors: Array, panels: Array) -> None:
    for number in prange(len(vectors) * panels.shape[1]):
        slot, panel = divmod(np.uintp(number), np.uintp(panels.shape[1]))
        some, out = vectors[slot, panel * WIDTH :], panels[slot, panel]
        for c in range(min(WIDTH, len(some))):
            for d in range(some.shape[1]):
                out[d, c] = some[c, d]


@kernel
def _products_into(rows: Array, panels: Array, starts: Array, slots: Array, lanes: int, out: Array) -> None:
    for lane in prange(lanes):
        for run in range(len(slots)):
            stop = min(len(rows) * (lane + 1) // lanes, starts[run + 1])
            for first in range(max(len(rows) * lane // lanes, starts[run]), stop, BLOCK):
                for panel in range(panels.shape[1]):
                    columns = out[:, panel * WIDTH : (panel + 1) * WIDTH]
                    matmul(rows, panels[slots[run], panel], columns, first, min(first + BLOCK, stop), False)


@kernel
def _products_grad(grad: Array, queries: Array, vectors: Array, starts: Array, slots: Array, *rest: Any) -> None:
    """Compute both gradients. A thread's share of a run gives one of the `parts` of the candidates' gradient."""
    lanes, d_queries, parts, part_slots = rest
    for lane in prange(lanes):
        for run in range(len(slots)):
            start = max(len(grad) * lane // lanes, starts[run])
            stop = min(len(grad) * (lane + 1) // lanes, starts[run + 1])
            for first in range(start, stop, DEPTH):  # both products meet a block of the gradient in the cache
                last = min(first + DEPTH, stop)
                matmul(grad, vectors[slots[run]], d_queries, first, last, False)
                matmul(grad[first:last].T, queries[first:last], parts[run + lane], 0, grad.shape[1], first > start)
                part_slots[run + lane] = slots[run]


def transposed(vectors_SCD: Tensor) -> Array | None:
    """Return the candidates in the layout that the kernel of `products` reads, or None if it will not run.

    A caller that uses the same candidates several times can keep the result and pass it as `turned`.
    """
    if not _by_kernel(vectors_SCD):
        return None
    count, candidates, dim = vectors_SCD.shape
    turned = empty(count, -(-candidates // WIDTH), dim, WIDTH)  # panels, each of which is read from end to end
    _transpose_into(array(vectors_SCD), turned)
    return turned


def _products(queries: Array, vectors: Array, spaces: Runs, slots: Array, turned: Array) -> tuple[Array, Pullback]:
    def pullback(grad: Array) -> tuple[Array, ...]:
        parts, part_slots = empty(len(slots) + lanes() - 1, candidates, dim), np.full(len(slots) + lanes() - 1, -1)
        _products_grad(grad, queries, vectors, *runs, d_queries := empty(*queries.shape), parts, part_slots)
        d_vectors = summed(parts.reshape(len(parts), -1), part_slots, count, candidates * dim)
        return d_queries, d_vectors.reshape(vectors.shape)

    runs, (count, candidates, dim) = (spaces.starts.numpy(), slots, lanes()), vectors.shape
    _products_into(queries, turned, *runs, out := empty(len(queries), candidates))
    return out, pullback


_products_of_tensors = differentiable(_products)


def _by_kernel(values: Tensor) -> bool:
    return has_kernels(values) and not torch.is_autocast_enabled("cpu")  # it has only float32


def products(
    queries_MD: Tensor, vectors_SCD: Tensor, spaces: Runs, slots: Tensor, turned: Array | None = None
) -> Tensor:
    """Return the inner products [M, C] of each run of queries with the candidates vectors_SCD[slots[run]]."""
    if not _by_kernel(queries_MD):
        return _batched_products(queries_MD, vectors_SCD, spaces, slots)
    turned = transposed(vectors_SCD) if turned is None else turned
    return _products_of_tensors(queries_MD, vectors_SCD, spaces, slots, turned)


def _batched_products(queries_MD: Tensor, vectors_SCD: Tensor, spaces: Runs, slots: Tensor) -> Tensor:
    """Compute `products` in torch. Runs are padded to whole tiles, whose number does not depend on the routing."""
    count, runs, device = len(queries_MD), len(slots), queries_MD.device
    if runs == 1:
        return (queries_MD @ vectors_SCD.index_select(0, slots)[0].T).float()  # float() ends autocast
    tile = 64 * (count // (512 * runs) + 1)
    tiles = (spaces.starts.diff() + tile - 1) // tile
    stops = tiles.cumsum(0)
    places_M = torch.arange(count, device=device) + spaces.spread((stops - tiles) * tile - spaces.starts[:-1])
    run_T = torch.searchsorted(stops, torch.arange(count // tile + runs, device=device), right=True).clamp_max(runs - 1)
    padded = queries_MD.new_zeros(len(run_T) * tile, queries_MD.shape[1]).index_copy(0, places_M, queries_MD)
    found = padded.unflatten(0, (-1, tile)) @ vectors_SCD.index_select(0, slots[run_T]).mT
    return found.flatten(0, 1).index_select(0, places_M).float()


def linear(rows_MD: Tensor, weight_DC: Tensor) -> Tensor:
    """Return rows @ weight. It uses our kernel, because MKL is slow when the weight has few columns."""
    if not _by_kernel(rows_MD):
        return (rows_MD @ weight_DC).float()
    starts = torch.tensor([0, len(rows_MD)])
    return products(rows_MD, weight_DC.T[None], Runs(starts[:1], starts, starts[:0]), starts[:1])


@kernel
def _dots_into(x: Array, y: Array, inner: Array, squares: Array) -> None:
    for m in prange(len(x)):
        xy = yy = ZERO
        for d in range(x.shape[1]):
            xy += x[m, d] * y[m, d]
            yy += y[m, d] * y[m, d]
        inner[m, 0], squares[m, 0] = xy, yy


@kernel
def _dots_grad(d_inner: Array, d_squares: Array, x: Array, y: Array, d_x: Array, d_y: Array) -> None:
    for m in prange(len(x)):
        by_inner, by_square = d_inner[m, 0], d_squares[m, 0] + d_squares[m, 0]
        for d in range(x.shape[1]):
            d_x[m, d], d_y[m, d] = by_inner * y[m, d], by_inner * x[m, d] + by_square * y[m, d]


def dots_of_arrays(x: Array, y: Array) -> tuple[tuple[Array, Array], Pullback]:
    """Return `dots` of two arrays and its pullback, for other kernels' wrappers to call."""

    def pullback(*grads: Array) -> tuple[Array, ...]:
        _dots_grad(*grads, x, y, *(found := (empty(*x.shape), empty(*x.shape))))
        return found

    _dots_into(x, y, *(out := (empty(len(x), 1), empty(len(x), 1))))
    return out, pullback


@operation(differentiable(dots_of_arrays))
def dots(x_MD: Tensor, y_MD: Tensor) -> tuple[Tensor, Tensor]:
    """Return <x, y> and <y, y> for each row, as columns."""
    return dot(x_MD, y_MD), square(y_MD)


@kernel
def _picked_dots_into(queries: Array, vectors: Array, index: Array, out: Array) -> None:
    for m in prange(len(queries)):
        for h in range(index.shape[1]):
            row, total = index[m, h], ZERO
            for d in range(queries.shape[1]):
                total += queries[m, d] * vectors[row, d]
            out[m, h] = total


def _picked_dots(queries: Array, vectors: Array, index: Array) -> tuple[Array, Pullback]:
    def pullback(grad: Array) -> tuple[Array, Array]:
        rows, slopes, each = index.ravel(), grad.ravel(), index.shape[1]
        order = sort(torch.from_numpy(rows)).order.numpy()
        starts = np.bincount(rows + 1, minlength=len(vectors) + 1).cumsum()
        d_queries = weighted_sums(vectors, rows, np.arange(0, len(rows) + 1, each), slopes)
        return d_queries, weighted_sums(queries, order // each, starts, slopes.take(order))

    _picked_dots_into(queries, vectors, index, out := empty(*index.shape))
    return out, pullback


@operation(differentiable(_picked_dots))
def picked_dots(queries_MD: Tensor, vectors_ND: Tensor, index_MH: Tensor) -> Tensor:
    """Return the inner products [M, H] of each query with the vectors in its row of the index."""
    return (queries_MD[:, None] * vectors_ND.index_select(0, index_MH.flatten()).view(*index_MH.shape, -1)).sum(2)


@kernel
def _squares_into(x: Array, out: Array) -> None:
    for m in prange(len(x)):
        total = ZERO
        for d in range(x.shape[1]):
            total += x[m, d] * x[m, d]
        out[m] = total


def _squares(x: Array) -> tuple[Array, Pullback]:
    out = empty(*x.shape[:-1])
    _squares_into(x.reshape(out.size, x.shape[-1]), out.reshape(-1))
    return out, lambda grad: ((torch.from_numpy(x) * torch.from_numpy(grad + grad)[..., None]).numpy(),)


@operation(differentiable(_squares))
def squares(x: Tensor) -> Tensor:
    """Return <x, x> along the last axis, which is dropped."""
    return square(x).squeeze(-1)


@operation(differentiable(lambda x: (x * (np.vecdot(x, x) + SHORTEST**2)[..., None] ** -0.5, lambda grad: (grad,))))
def unit(x: Tensor) -> Tensor:
    """Scale vectors to length 1 along the last axis. Zero stays zero.

    As in StarSpace, the gradient passes unchanged. The true one is huge while vectors are short, and stalls Adagrad.
    """
    detached = x.detach()
    return detached * (square(detached) + SHORTEST**2).rsqrt() + (x - detached)
