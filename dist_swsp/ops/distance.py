"""From inner products to distances. Shapes: M queries in G runs, S spaces with C candidates each."""

import numpy as np
from torch import Tensor

from dist_swsp import geometry
from dist_swsp.geometry import dot, square
from dist_swsp.ops.backend import operation
from dist_swsp.ops.formulas import elementwise, gradient, inline
from dist_swsp.ops.jit import ZERO, Array, Pullback, differentiable, empty, kernel, lanes, prange, zeros
from dist_swsp.ops.products import dots_of_arrays
from dist_swsp.ops.runs import Runs, share


def _radial(tt: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """A candidate's height and weight, from its squared norm."""
    scale = geometry.exp_scale(tt, k)
    yy = scale * scale * tt
    conformal = geometry.conformal(yy, k)
    return conformal * yy, conformal * scale


def _pair(inner: Tensor, constant: Tensor, slope: Tensor, height: Tensor, weight: Tensor, k: Tensor) -> Tensor:
    return -geometry.chord_to_arc(constant + slope * height + weight * inner, k)


def _own(inner: Tensor, constant: Tensor, slope: Tensor, tt: Tensor, k: Tensor) -> tuple[Tensor]:
    return (_pair(inner, constant, slope, *_radial(tt, k), k),)


radial, radial_gradient = inline(_radial), inline(gradient(_radial))
pair, pair_gradient = inline(_pair), inline(gradient(_pair))
own = elementwise(_own)


@kernel
def _close_into(inner: Array, constant: Array, slope: Array, tt: Array, k: Array, *rest: Array) -> None:
    slots, starts, height, weight, out = rest
    for lane in prange(len(height)):
        for g in range(*share(starts, lane, len(height))):
            slot, curvature = slots[g], k[g, 0]
            for c in range(inner.shape[1]):
                height[lane, c], weight[lane, c] = radial(tt[slot, c], curvature)
            for m in range(starts[g], starts[g + 1]):
                offset, rise = constant[m, 0], slope[m, 0]
                for c in range(inner.shape[1]):
                    out[m, c] = pair(inner[m, c], offset, rise, height[lane, c], weight[lane, c], curvature)


@kernel
def _unclose(grad: Array, inner: Array, constant: Array, slope: Array, tt: Array, k: Array, *rest: Array) -> None:
    slots, starts, d_inner, d_constant, d_slope, d_tt, d_k = rest
    lanes, count = len(d_tt), inner.shape[1]
    for lane in prange(lanes):
        height, weight = np.empty(count, np.float32), np.empty(count, np.float32)
        d_height, d_weight = np.empty(count, np.float32), np.empty(count, np.float32)
        for g in range(*share(starts, lane, lanes)):
            slot, curvature, by_k = slots[g], k[g, 0], ZERO
            for c in range(count):
                height[c], weight[c] = radial(tt[slot, c], curvature)
                d_height[c] = d_weight[c] = 0
            for m in range(starts[g], starts[g + 1]):
                offset, rise, by_offset, by_rise = constant[m, 0], slope[m, 0], ZERO, ZERO
                for c in range(count):
                    found = pair_gradient(inner[m, c], offset, rise, height[c], weight[c], curvature, grad[m, c])
                    d_inner[m, c] = found[0]
                    by_offset += found[1]
                    by_rise += found[2]
                    d_height[c] += found[3]
                    d_weight[c] += found[4]
                    by_k += found[5]
                d_constant[m, 0], d_slope[m, 0] = by_offset, by_rise
            for c in range(count):
                by_tt, more = radial_gradient(tt[slot, c], curvature, d_height[c], d_weight[c])
                d_tt[lane, slot, c] += by_tt
                by_k += more
            d_k[g, 0] = by_k


def _closeness(
    inner: Array, constant: Array, slope: Array, tt: Array, k: Array, slots: Array, runs: Runs
) -> tuple[Array, Pullback]:
    def pullback(grad: Array) -> tuple[Array, ...]:
        by_query = empty(*inner.shape), empty(*constant.shape), empty(*slope.shape)
        _unclose(grad, *inputs, *by_query, by_lane := zeros(lanes(), *tt.shape), d_k := empty(*k.shape))
        return *by_query, by_lane.sum(0), d_k

    inputs = inner, constant, slope, tt, k, slots, runs.starts.numpy()
    _close_into(*inputs, *empty(2, lanes(), inner.shape[1]), out := empty(*inner.shape))
    return out, pullback


@operation(differentiable(_closeness))
def closeness(
    inner_MC: Tensor, constant_M1: Tensor, slope_M1: Tensor, tt_SC: Tensor, k_G1: Tensor, slots_G: Tensor, runs: Runs
) -> Tensor:
    """Minus the squared distances of `translate`'s queries from exp t. A run meets the candidates in its slot."""
    height, weight = map(runs.spread, _radial(tt_SC.index_select(0, slots_G), k_G1))
    return _pair(inner_MC, constant_M1, slope_M1, height, weight, runs.spread(k_G1))


def _own_closeness(q: Array, constant: Array, slope: Array, t: Array, k: Array, runs: Runs) -> tuple[Array, Pullback]:
    def pullback(grad: Array) -> tuple[Array, ...]:
        d_inner, d_constant, d_slope, d_tt, d_k = pull_own(grad)
        d_q, d_t = pull_dots(d_inner, d_tt)
        return d_q, d_constant, d_slope, d_t, np.add.reduceat(d_k, runs.starts.numpy()[:-1])

    (inner, tt), pull_dots = dots_of_arrays(q, t)
    (out,), pull_own = own(inner, constant, slope, tt, k.take(runs.members.numpy()))
    return out, pullback


@operation(differentiable(_own_closeness))
def own_closeness(
    q_MD: Tensor, constant_M1: Tensor, slope_M1: Tensor, t_MD: Tensor, k_G1: Tensor, runs: Runs
) -> Tensor:
    """As `closeness`, with one candidate for each query."""
    return _own(dot(q_MD, t_MD), constant_M1, slope_M1, square(t_MD), runs.spread(k_G1))[0]
