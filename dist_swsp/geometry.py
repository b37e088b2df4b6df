"""Constant-curvature geometry in the stereographic model, as pure functions of one signed curvature.

k < 0 is the Poincaré ball, k > 0 the projected sphere and k = 0 their flat limit, where the distance is 2|x - y|.
Points lie along the last axis; k and every scalar keep that axis with size one, or broadcast along it.

The first half works on inner products alone (xx is <x, x>, xy is <x, y>), so that a matrix product can feed it.
The second half is the same maths on vectors. Nothing branches on a tensor's value.
"""

from typing import Any

import torch
from torch import Tensor

FLAT = 1e-15  # |k| |x|² below this is flat to rounding; flooring it avoids 0/0 at the origin and at k = 0
EDGE = 1e-5  # a point stays this share of the radius inside the ball, where 1 + k|x|² still has digits in float32
POLE = 1e4  # the sphere's far pole lies at infinity; stopping at this many radii moves a point by 1e-4 radians
TINY = 1e-7  # floor of a denominator that vanishes only at the ball's edge or at opposite points of the sphere


def dot(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(-1, keepdim=True)


class _Square(torch.autograd.Function):
    """<x, x> in one pass each way, where autograd makes five."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return ctx.saved_tensors[0] * (2 * grad)


def square(x: Tensor) -> Tensor:
    return _Square.apply(x)


def exp_scale(vv: Tensor, k: Tensor) -> Tensor:
    """The factor s with exp_0(v) = s v."""
    angle = (k.abs() * vv).clamp_min(FLAT).sqrt()
    on_sphere = angle.tan().clamp(-POLE, POLE)
    in_ball = angle.tanh().clamp_max(1 - EDGE)
    return torch.lerp(in_ball, on_sphere, (k > 0).to(angle.dtype)) / angle


def log_scale(xx: Tensor, k: Tensor) -> Tensor:
    """The factor s with log_0(x) = s x."""
    radius = (k.abs() * xx).clamp_min(FLAT).sqrt()
    return torch.where(k > 0, radius.atan(), radius.clamp_max(1 - EDGE).atanh()) / radius


def conformal(xx: Tensor, k: Tensor) -> Tensor:
    """1 / (1 + k|x|²): half the conformal factor at x."""
    return (1 + k * xx).clamp_min(TINY).reciprocal()


def mobius_weights(xx: Tensor, xy: Tensor, yy: Tensor, k: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The factors a and b with x ⊕ y = a x + b y, and |x ⊕ y|²."""
    kxx, kyy, common = k * xx, k * yy, 1 - 2 * k * xy
    denominator = torch.addcmul(common, kxx, kyy).clamp_min(TINY)
    return (common - kyy) / denominator, (1 + kxx) / denominator, (xx + 2 * xy + yy).clamp_min(0) / denominator


class _ChordToArc(torch.autograd.Function):
    """This runs once per (query, candidate), so its derivative is written out: autograd's takes thrice the passes."""

    @staticmethod
    def forward(ctx: Any, chord: Tensor, k: Tensor) -> Tensor:
        chord = chord.clamp_min(0)  # rounding can take equal points below zero
        bend = chord * (k / 4)
        cos = (1 - bend).clamp_min_(TINY).sqrt_()  # cos or cosh of half the angle between the points
        sin = bend.abs_().clamp_min_(FLAT).sqrt()
        asinh = bend.div_(cos + 1).add_(sin).log1p_()  # several times faster than asinh()
        stretch = asinh.lerp_(torch.atan2(sin, cos), (k > 0).to(chord.dtype)).div_(sin)
        arc = stretch.square().mul_(chord)
        if any(ctx.needs_input_grad):
            ctx.save_for_backward(chord, k, arc, stretch.div_(cos))
        return arc

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None]:
        chord, k, arc, slope = ctx.saved_tensors
        grad_chord = grad * slope
        if not ctx.needs_input_grad[1]:
            return grad_chord, None
        # Scaling the space gives k ∂arc/∂k = chord ∂arc/∂chord - arc. That product, which is what a learned log|k|
        # needs, is exact to rounding however small k is.
        scaled = (grad_chord * chord).addcmul_(grad, arc, value=-1).sum_to_size(k.shape)
        return grad_chord, scaled / k.abs().clamp_min(FLAT).copysign(k)


def chord_to_arc(chord: Tensor, k: Tensor) -> Tensor:
    """The squared distance of two points from their squared chord, 4 conformal(x) conformal(y) |x - y|²."""
    return _ChordToArc.apply(chord, k)


def mobius_add(x: Tensor, y: Tensor, k: Tensor) -> Tensor:
    a, b, _ = mobius_weights(square(x), dot(x, y), square(y), k)
    return a * x + b * y


def expmap0(v: Tensor, k: Tensor) -> Tensor:
    return exp_scale(square(v), k) * v


def logmap0(x: Tensor, k: Tensor) -> Tensor:
    return log_scale(square(x), k) * x


def expmap(x: Tensor, v: Tensor, k: Tensor) -> Tensor:
    return mobius_add(x, expmap0(conformal(square(x), k) * v, k), k)


def logmap(x: Tensor, y: Tensor, k: Tensor) -> Tensor:
    return logmap0(mobius_add(-x, y, k), k) / conformal(square(x), k)


def squared_distance(x: Tensor, y: Tensor, k: Tensor) -> Tensor:
    return chord_to_arc(4 * conformal(square(x), k) * conformal(square(y), k) * square(x - y), k)


def distance(x: Tensor, y: Tensor, k: Tensor) -> Tensor:
    return squared_distance(x, y, k).clamp_min(FLAT**2).sqrt()  # the root has no slope at equal points
