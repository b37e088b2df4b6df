"""Elementary functions of a Scalar, good to a few float32 roundings. A call to libm would keep a loop from vectorising.

Each brings its argument into a short interval, on which a polynomial fits.
"""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from dist_swsp.ops.compiler.scalar import FLOAT, INT, Scalar

MANTISSA, BIAS = 23, 127  # of a float32
NEGLIGIBLE = -60.0  # exp is zero below this, which keeps gradients clear of the slow subnormal numbers


class Real(Scalar):
    """A Scalar that also has exp, log1p and the other elementary functions."""

    def exp(self) -> Self:
        count, rest = self.detach().clamp(NEGLIGIBLE, 88)._modulo(math.log(2))
        near_one = 1 + rest * rest._fit(lambda x: np.expm1(x) / x, -0.35, 0.35, degree=5)
        value = (self < NEGLIGIBLE).select(0, near_one * count._power_of_two())
        return self.with_slope(value, lambda: value)

    def log1p(self) -> Self:
        """Return log(1 + x), for x above -1."""
        x, builder = self.detach(), self.builder
        field = builder.lshr(builder.bitcast(((x + 1) * math.sqrt(2)).value, INT), INT(MANTISSA))
        count = Real(builder, builder.sitofp(field, FLOAT)) - BIAS
        shrink = (-count)._power_of_two()
        rest = x * shrink + (shrink - 1)  # 1 + x = 2^count (1 + rest), and a small x keeps its digits
        value = count * math.log(2) + rest * rest._fit(lambda x: np.log1p(x) / x, -0.3, 0.42, degree=8)
        return self.with_slope(value, lambda: 1 / (1 + x))

    def softplus(self) -> Self:
        x = self.detach()
        small = (-x.abs()).exp()
        return self.with_slope(x.clamp_min(0) + small.log1p(), lambda: (x > 0).select(1, small) / (1 + small))

    def tan(self) -> Self:
        count, rest = self.detach()._modulo(math.pi / 2)
        near = rest.clamp(-0.8, 0.8)._odd_fit(np.tan, 0.8, degree=6)
        even = (count * 0.5).emit("llvm.rint").eq(count * 0.5)
        value = even.select(near, -1 / near)
        return self.with_slope(value, lambda: 1 + value * value)

    def tanh(self) -> Self:
        x = self.detach()
        small = (-2 * x.abs()).exp()
        value = (x.abs() < 0.5).select(x._odd_fit(np.tanh, 0.5, degree=4), x.sign() * (1 - small) / (1 + small))
        return self.with_slope(value, lambda: 1 - value * value)

    def erf(self) -> Self:
        x = self.detach()
        bell = (-x * x).exp()
        scaled_tail = np.vectorize(lambda t: math.erfc(2 / t - 2) * math.exp((2 / t - 2) ** 2))
        tail = bell * (2 / (2 + x.abs()))._fit(scaled_tail, 0.3, 1, degree=7)
        return self.with_slope(x.sign() * (1 - tail), lambda: 2 / math.sqrt(math.pi) * bell)

    def atan2(self, across: Self) -> Self:
        """Return the angle of a point in the first quadrant. It has no gradient."""
        y, x = self.detach(), across.detach()
        steep = y > x
        angle = (steep.select(x, y) / steep.select(y, x))._odd_fit(np.arctan, 1, degree=8)
        return steep.select(math.pi / 2 - angle, angle)

    def _modulo(self, period: float) -> tuple[Any, Any]:
        """Return the nearest whole number of periods, and the rest."""
        count, coarse = (self * (1 / period)).emit("llvm.rint"), round(period * 2**9) / 2**9  # its multiples are exact
        return count, self - count * coarse - count * (period - coarse)

    def _power_of_two(self) -> Any:
        """Return 2^x for a whole number x. Adding 2^23 brings it to the lowest bits."""
        bits = self.builder.bitcast((self + (2**MANTISSA + BIAS)).value, INT)
        return Real(self.builder, self.builder.bitcast(self.builder.shl(bits, INT(MANTISSA)), FLOAT))

    def _fit(self, function: Callable[[Any], Any], low: float, high: float, degree: int) -> Any:
        fitted: Any = Chebyshev.interpolate(function, degree, [low, high]).convert(kind=Polynomial)
        *lower, highest = fitted.coef.tolist()
        value = self.lift(highest)
        for coefficient in reversed(lower):
            value = value * self + coefficient
        return value

    def _odd_fit(self, function: Callable[[Any], Any], limit: float, degree: int) -> Any:
        return self * self.square()._fit(lambda xx: function(xx**0.5) / xx**0.5, 0, limit**2, degree)
