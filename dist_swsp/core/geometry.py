"""Constant-curvature geometry in the stereographic model, as pure functions of one signed curvature.

k < 0 is the Poincaré ball, k > 0 the projected sphere and k = 0 their flat limit, where the distance is 2|x - y|.
Points lie along the last axis; k and every scalar keep that axis with size one, or broadcast along it.

The first half works on inner products alone (xx is <x, x>, xy is <x, y>), so that a matrix product can feed it.
The second half is the same maths on vectors. Nothing branches on a tensor's value, so kernels can call the first half
too (docs/kernels.md).
"""

import torch
from torch import Tensor

FLAT = 1e-15  # |k| |x|² below this is flat to rounding; flooring it avoids 0/0 at the origin and at k = 0
EDGE = 1e-5  # a point stays this share of the radius inside the ball, where 1 + k|x|² still has digits in float32
POLE = 1e4  # the sphere's far pole lies at infinity; stopping at this many radii moves a point by 1e-4 radians
TINY = 1e-7  # floor of a denominator that vanishes only at the ball's edge or at opposite points of the sphere


def dot(x: Tensor, y: Tensor) -> Tensor:
    """Return <x, y> along the last axis, which is kept with size one."""
    return (x * y).sum(-1, keepdim=True)


def square(x: Tensor) -> Tensor:
    """Return <x, x> along the last axis, which is kept with size one."""
    return dot(x, x)


def exp_scale(vv: Tensor, k: Tensor) -> Tensor:
    """Return the factor s with exp_0(v) = s v."""
    angle = (k.abs() * vv).clamp_min(FLAT).sqrt()
    on_sphere = angle.tan().clamp(-POLE, POLE)
    in_ball = angle.tanh().clamp_max(1 - EDGE)
    return torch.where(k > 0, on_sphere, in_ball) / angle


def log_scale(xx: Tensor, k: Tensor) -> Tensor:
    """Return the factor s with log_0(x) = s x."""
    radius = (k.abs() * xx).clamp_min(FLAT).sqrt()
    return torch.where(k > 0, radius.atan(), radius.clamp_max(1 - EDGE).atanh()) / radius


def conformal(xx: Tensor, k: Tensor) -> Tensor:
    """Return 1 / (1 + k|x|²), which is half the conformal factor at x."""
    return (1 + k * xx).clamp_min(TINY).reciprocal()


def chord_scale(k: Tensor) -> Tensor:
    """Return the constant factor of the squared chord: 4, or 1 in an `E` space, whose distance is |x - y|."""
    return torch.where(k.eq(0), 1.0, 4.0).type_as(k)


def mobius_weights(xx: Tensor, xy: Tensor, yy: Tensor, k: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the factors a and b with x ⊕ y = a x + b y, and |x ⊕ y|²."""
    kxx, kyy, common = k * xx, k * yy, 1 - 2 * k * xy
    denominator = (common + kxx * kyy).clamp_min(TINY)
    return (common - kyy) / denominator, (1 + kxx) / denominator, (xx + 2 * xy + yy).clamp_min(0) / denominator


def chord_to_arc(chord: Tensor, k: Tensor) -> Tensor:
    """Return the squared distance of two points from their squared chord, 4 conformal(x) conformal(y) |x - y|²."""
    length, fixed = chord.detach().clamp_min(0), k.detach()  # rounding can take equal points below zero
    bend = length * (fixed / 4)
    cos = (1 - bend).clamp_min(TINY).sqrt()  # cos or cosh of half the angle between the points
    sin_squared = bend.abs().clamp_min(FLAT)
    sin = sin_squared.sqrt()
    half_angle = torch.where(fixed > 0, torch.atan2(sin, cos), (sin + sin_squared / (cos + 1)).log1p())
    stretch = half_angle / sin
    arc = stretch.square() * length
    if not (chord.requires_grad or k.requires_grad):
        return arc
    # The derivatives are written out, and carried by terms that are zero: autograd's own cancel near the flat limit.
    # Scaling the space gives k ∂arc/∂k = chord ∂arc/∂chord - arc, which is exact to rounding however small k is.
    slope = stretch / cos
    log_change = (k - fixed) * (fixed.sign() / fixed.abs().clamp_min(FLAT))
    return arc + slope * (chord - chord.detach()) + (slope * length - arc) * log_change


def mobius_add(x: Tensor, y: Tensor, k: Tensor) -> Tensor:
    a, b, _ = mobius_weights(square(x), dot(x, y), square(y), k)
    return a * x + b * y


def expmap0(v: Tensor, k: Tensor) -> Tensor:
    """Map a tangent vector at the origin to a point."""
    return exp_scale(square(v), k) * v


def logmap0(x: Tensor, k: Tensor) -> Tensor:
    """Map a point to its tangent vector at the origin."""
    return log_scale(square(x), k) * x


def expmap(x: Tensor, v: Tensor, k: Tensor) -> Tensor:
    return mobius_add(x, expmap0(conformal(square(x), k) * v, k), k)


def logmap(x: Tensor, y: Tensor, k: Tensor) -> Tensor:
    return logmap0(mobius_add(-x, y, k), k) / conformal(square(x), k)


def squared_distance(x: Tensor, y: Tensor, k: Tensor) -> Tensor:
    return chord_to_arc(4 * conformal(square(x), k) * conformal(square(y), k) * square(x - y), k)


def distance(x: Tensor, y: Tensor, k: Tensor) -> Tensor:
    return squared_distance(x, y, k).clamp_min(FLAT**2).sqrt()  # the root has no slope at equal points
