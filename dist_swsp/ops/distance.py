"""Turns inner products into geodesic distances. Shapes: M queries in G runs, S spaces with C candidates each."""

import numpy as np
from numba.extending import register_jitable
from torch import Tensor

from dist_swsp.core import geometry
from dist_swsp.core.geometry import dot, square
from dist_swsp.ops.backend import operation
from dist_swsp.ops.compiler.formulas import elementwise, gradient, inline
from dist_swsp.ops.compiler.jit import ZERO, Array, Pullback, differentiable, empty, kernel, lanes, prange, zeros
from dist_swsp.ops.negatives import maximum
from dist_swsp.ops.products import dots_of_arrays
from dist_swsp.ops.runs import Runs, share


def _radial(tt: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """Return c(y) |y|² and c(y) s for a candidate y = exp t = s t, where c is `conformal`: its height and weight."""
    scale = geometry.exp_scale(tt, k)
    yy = scale * scale * tt
    conformal = geometry.conformal(yy, k)
    return conformal * yy, conformal * scale


def _chord(inner: Tensor, constant: Tensor, slope: Tensor, height: Tensor, weight: Tensor) -> Tensor:
    """Return the squared chord from one query to one candidate. translation.py derives the terms."""
    return constant + slope * height + weight * inner


def _pair(inner: Tensor, constant: Tensor, slope: Tensor, height: Tensor, weight: Tensor, k: Tensor) -> Tensor:
    """Return minus the squared distance of one query from one candidate."""
    return -geometry.chord_to_arc(_chord(inner, constant, slope, height, weight), k)


def _paired(inner: Tensor, constant: Tensor, slope: Tensor, tt: Tensor, k: Tensor) -> tuple[Tensor]:
    return (_pair(inner, constant, slope, *_radial(tt, k), k),)


radial, radial_gradient = inline(_radial), inline(gradient(_radial))
chord, pair, pair_gradient = inline(_chord), inline(_pair), inline(gradient(_pair))
paired = elementwise(_paired)


@kernel
def _close_into(inner: Array, constant: Array, slope: Array, tt: Array, k: Array, *rest: Array) -> None:
    slots, starts, work, out = rest
    for lane in prange(len(work)):
        first, stop = share(starts, lane, len(work))
        heights, weights = work[lane, 0], work[lane, 1]
        for g in range(first, stop):
            curvature, slot = k[g, 0], slots[g]
            if g == first or slot != slots[g - 1] or curvature != k[g - 1, 0]:
                for c in range(len(heights)):
                    heights[c], weights[c] = radial(tt[slot, c], curvature)
            for m in range(starts[g], starts[g + 1]):
                offset, rise = constant[m, 0], slope[m, 0]
                if curvature == 0:
                    for c in range(len(heights)):
                        out[m, c] = -maximum(chord(inner[m, c], offset, rise, heights[c], weights[c]), ZERO)
                elif curvature > 0:  # each copy is compiled without the other sign's functions
                    for c in range(len(heights)):
                        out[m, c] = pair(inner[m, c], offset, rise, heights[c], weights[c], curvature)
                else:
                    for c in range(len(heights)):
                        out[m, c] = pair(inner[m, c], offset, rise, heights[c], weights[c], curvature)


@register_jitable(inline="always")
def _run_backward(
    inputs: tuple[Array, ...], tt: Array, k: np.float32, start: int, stop: int, work: Array, d_tt: Array
) -> np.float32:
    """Compute one run's gradients, and return the curvature's. `work` holds heights, weights and their gradients."""
    (grad, inner, constant, slope, d_constant, d_slope), by_k = inputs, ZERO
    for c in range(len(tt)):
        work[0, c], work[1, c] = radial(tt[c], k)
        work[2, c] = work[3, c] = 0
    for m in range(start, stop):
        offset, rise, by_offset, by_rise = constant[m, 0], slope[m, 0], ZERO, ZERO
        for c in range(len(tt)):
            found = pair_gradient(inner[m, c], offset, rise, work[0, c], work[1, c], k, grad[m, c])
            inner[m, c] = found[0]
            by_offset += found[1]
            by_rise += found[2]
            work[2, c] += found[3]
            work[3, c] += found[4]
            by_k += found[5]
        d_constant[m, 0], d_slope[m, 0] = by_offset, by_rise
    for c in range(len(tt)):
        by_tt, more = radial_gradient(tt[c], k, work[2, c], work[3, c])
        d_tt[c] += by_tt
        by_k += more
    return by_k


@kernel
def _close_grad(grad: Array, inner: Array, constant: Array, slope: Array, tt: Array, k: Array, *rest: Array) -> None:
    slots, starts, work, d_constant, d_slope, d_tt, d_k = rest
    for lane in prange(len(work)):
        for g in range(*share(starts, lane, len(work))):
            inputs, curvature, slot = (grad, inner, constant, slope, d_constant, d_slope), k[g, 0], slots[g]
            start, stop = starts[g], starts[g + 1]
            if curvature > 0:
                d_k[g, 0] = _run_backward(inputs, tt[slot], curvature, start, stop, work[lane], d_tt[lane, slot])
            else:
                d_k[g, 0] = _run_backward(inputs, tt[slot], curvature, start, stop, work[lane], d_tt[lane, slot])


def _closeness(
    inner: Array, constant: Array, slope: Array, tt: Array, k: Array, slots: Array, runs: Runs
) -> tuple[Array, Pullback]:
    def pullback(grad: Array) -> tuple[Array, ...]:
        by_query = empty(*constant.shape), empty(*slope.shape)
        _close_grad(grad, *inputs, *by_query, by_lane := zeros(lanes(), *tt.shape), d_k := empty(*k.shape))
        return inner, *by_query, by_lane.sum(0), d_k

    inputs = inner, constant, slope, tt, k, slots, runs.starts.numpy(), empty(lanes(), 4, inner.shape[1])
    _close_into(*inputs, out := empty(*inner.shape))
    return out, pullback


@operation(differentiable(_closeness, reuses_first=True))
def closeness(
    inner_MC: Tensor, constant_M1: Tensor, slope_M1: Tensor, tt_SC: Tensor, k_G1: Tensor, slots_G: Tensor, runs: Runs
) -> Tensor:
    """Return minus the squared distances [M, C] of `translate`'s queries from the candidates exp t.

    `tt_SC` has the candidates' squared norms, and run g is compared with those in row slots_G[g].
    """
    height, weight = map(runs.spread, _radial(tt_SC.index_select(0, slots_G), k_G1))
    return _pair(inner_MC, constant_M1, slope_M1, height, weight, runs.spread(k_G1))


def _paired_arrays(q: Array, constant: Array, slope: Array, t: Array, k: Array, runs: Runs) -> tuple[Array, Pullback]:
    def pullback(grad: Array) -> tuple[Array, ...]:
        d_inner, d_constant, d_slope, d_tt, d_k = pull_paired(grad)
        d_q, d_t = pull_dots(d_inner, d_tt)
        return d_q, d_constant, d_slope, d_t, np.add.reduceat(d_k, runs.starts.numpy()[:-1])

    (inner, tt), pull_dots = dots_of_arrays(q, t)
    (out,), pull_paired = paired(inner, constant, slope, tt, k.take(runs.members.numpy()))
    return out, pullback


@operation(differentiable(_paired_arrays))
def paired_closeness(
    q_MD: Tensor, constant_M1: Tensor, slope_M1: Tensor, t_MD: Tensor, k_G1: Tensor, runs: Runs
) -> Tensor:
    """Return minus the squared distance [M, 1] of each of `translate`'s queries from one candidate exp t."""
    return _paired(dot(q_MD, t_MD), constant_M1, slope_M1, square(t_MD), runs.spread(k_G1))[0]


def _shifted(qt: Tensor, rt: Tensor, tt: Tensor, qq: Tensor, qr: Tensor, rr: Tensor, k: Tensor) -> tuple[Tensor]:
    """Return minus the squared distance of the point q from exp t ⊕ r, given their inner products in one shape."""
    scale = geometry.exp_scale(tt, k)
    of_t, of_r, zz = geometry.mobius_weights(scale * scale * tt, scale * rt, rr, k)
    size = geometry.conformal(qq, k) * geometry.conformal(zz, k) * geometry.chord_scale(k)
    return (-geometry.chord_to_arc(size * (qq + zz - 2 * (of_t * scale * qt + of_r * qr)), k),)


pairwise_closeness = operation(differentiable(paired))(_paired)
shifted_closeness = operation(differentiable(elementwise(_shifted)))(_shifted)
