"""Möbius translation of queries. Shapes: M queries in G runs, D dimensions."""

import numpy as np
import torch
from torch import Tensor

from dist_swsp.core import geometry
from dist_swsp.core.geometry import dot, square
from dist_swsp.ops.backend import operation
from dist_swsp.ops.compiler.formulas import elementwise
from dist_swsp.ops.compiler.jit import ZERO, Array, Pullback, differentiable, empty, kernel, lanes, prange
from dist_swsp.ops.runs import Runs, share


def _factors(
    hh: Tensor, ha: Tensor, hb: Tensor, aa: Tensor, ab: Tensor, bb: Tensor, k: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Return the factors of h, a and b in exp h ⊕ exp a ⊕ exp b, scaled for `closeness`, and its constant and slope."""
    h, a, b = (geometry.exp_scale(vv, k) for vv in (hh, aa, bb))
    of_h, of_a, moved = geometry.mobius_weights(h * h * hh, h * a * ha, a * a * aa, k)
    of_h, of_a = of_h * h, of_a * a
    of_moved, of_b, qq = geometry.mobius_weights(moved, (of_h * hb + of_a * ab) * b, b * b * bb, k)

    # The squared chord to a candidate y = s t, expanded so that t enters by one inner product and its norm:
    #   4 c(q) c(y) |q - y|²  =  4 c(q) (qq + (1 - k qq) c(y) yy - 2 c(y) s <q, t>),  as c(y) = 1 - k c(y) yy.
    size = geometry.conformal(qq, k) * geometry.chord_scale(k)
    of_moved = -2 * size * of_moved
    return of_moved * of_h, of_moved * of_a, -2 * size * of_b * b, size * qq, size * (1 - k * qq)


_factors_of_arrays = elementwise(_factors)


@kernel
def _inner_into(x: Array, h: Array, a: Array, b: Array, run: Array, out: Array) -> None:
    for m in prange(len(x)):
        g, xh, xa, xb = run[m], ZERO, ZERO, ZERO
        for d in range(x.shape[1]):
            xh += x[m, d] * h[m, d]
            xa += x[m, d] * a[g, d]
            xb += x[m, d] * b[g, d]
        out[0, m], out[1, m], out[2, m] = xh, xa, xb


@kernel
def _add_up(h: Array, a: Array, b: Array, of_h: Array, of_a: Array, of_b: Array, run: Array, out: Array) -> None:
    for m in prange(len(h)):
        g, x, y, z = run[m], of_h[m], of_a[m], of_b[m]
        for d in range(h.shape[1]):
            out[m, d] = x * h[m, d] + y * a[g, d] + z * b[g, d]


@kernel
def _shift_grad(grad: Array, h: Array, a: Array, b: Array, by: Array, starts: Array, lanes: int, *out: Array) -> None:
    """Compute the gradients. `by` has each query's 3 factors, then the gradients of its 6 inner products and of k."""
    d_h, d_a, d_b, d_k = out
    for lane in prange(lanes):
        for g in range(*share(starts, lane, lanes)):
            aa = ab = bb = k = ZERO
            for m in range(starts[g], starts[g + 1]):
                aa, ab, bb, k = aa + by[6, m], ab + by[7, m], bb + by[8, m], k + by[9, m]
            d_k[g, 0] = k
            for d in range(h.shape[1]):
                d_a[g, d], d_b[g, d] = (aa + aa) * a[g, d] + ab * b[g, d], (bb + bb) * b[g, d] + ab * a[g, d]
            for m in range(starts[g], starts[g + 1]):
                of_h, of_a, of_b, hh, ha, hb = by[0, m], by[1, m], by[2, m], by[3, m], by[4, m], by[5, m]
                for d in range(h.shape[1]):
                    x, y = grad[m, d], h[m, d]
                    d_h[m, d] = of_h * x + (hh + hh) * y + ha * a[g, d] + hb * b[g, d]
                    d_a[g, d] += of_a * x + ha * y
                    d_b[g, d] += of_b * x + hb * y


def _translate(h: Array, a: Array, b: Array, k: Array, runs: Runs) -> tuple[tuple[Array, ...], Pullback]:
    def inner(x: Array) -> Array:
        _inner_into(x, h, a, b, run, out := empty(3, len(x)))
        return out

    def pullback(grad: Array, *d_terms: Array) -> tuple[Array, ...]:
        by = np.stack([*factors, *pull_factors(*inner(grad), *d_terms)])
        grads = tuple(empty(*values.shape) for values in (h, a, b, k))
        _shift_grad(grad, h, a, b, by, runs.starts.numpy(), lanes(), *grads)
        return grads

    run = runs.members.numpy()
    by_run = [*(np.vecdot(x, y) for x, y in ((a, a), (a, b), (b, b))), k[:, 0]]
    (*factors, constant, slope), pull_factors = _factors_of_arrays(*inner(h), *(values[run] for values in by_run))
    _add_up(h, a, b, *factors, run, query := empty(*h.shape))
    return (query, constant[:, None], slope[:, None]), pullback


@operation(differentiable(_translate))
def translate(h_MD: Tensor, a_GD: Tensor, b_GD: Tensor, k_G1: Tensor, runs: Runs) -> tuple[Tensor, ...]:
    """Return the point exp h ⊕ exp a ⊕ exp b, as the vector, the constant and the slope that `closeness` takes."""
    a, b = runs.spread(a_GD), runs.spread(b_GD)
    by_run = runs.spread(torch.cat([square(a_GD), dot(a_GD, b_GD), square(b_GD), k_G1], dim=1)).split(1, dim=1)
    of_h, of_a, of_b, constant, slope = _factors(square(h_MD), dot(h_MD, a), dot(h_MD, b), *by_run)
    return of_h * h_MD + of_a * a + of_b * b, constant, slope
