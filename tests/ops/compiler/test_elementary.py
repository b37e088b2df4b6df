"""The compiler's elementary functions against torch, at the values where their polynomials have edges."""

import math

import torch
from torch.nn import functional as F

from dist_swsp.ops.compiler.formulas import elementwise
from dist_swsp.ops.compiler.jit import differentiable


def definitions(x, positive) -> tuple[(torch.Tensor,) * 7]:
    angle = torch.atan2(positive, x.abs()).detach()
    return x.exp(), positive.log1p(), F.softplus(x), x.tan(), x.tanh(), x.erf(), angle


functions = differentiable(elementwise(definitions))


def test_elementary_functions_and_their_slopes_are_good_to_float32():
    sizes = torch.logspace(-12, math.log10(19), 5000)
    x, positive = torch.cat([-sizes, torch.zeros(1), sizes]), torch.logspace(-12, 12, 10001)
    inputs = [x.requires_grad_(), positive.requires_grad_()]
    exact = [values.detach().double().requires_grad_() for values in inputs]
    for index, expected in enumerate(definitions(*exact)):
        found = functions(*inputs)[index]
        torch.testing.assert_close(found.double(), expected, rtol=3e-6, atol=1e-6 if index in (3, 5) else 0)
        if expected.requires_grad:
            slopes = torch.autograd.grad(found.sum(), inputs)
            wanted = torch.autograd.grad(expected.sum(), exact, materialize_grads=True)
            torch.testing.assert_close([slope.double() for slope in slopes], wanted, rtol=1e-5, atol=3e-7)


def test_a_nan_stays_one_in_every_function():
    nans = torch.full((40,), torch.nan)
    assert all(values.isnan().all() for values in functions(nans, nans))
