import math

import geoopt.manifolds.stereographic.math as oracle
import pytest
import torch

from dist_swsp.core import geometry as g

PAIRS = {
    "mobius_add": (g.mobius_add, lambda x, y, k: oracle.mobius_add(x, y, k=k)),
    "expmap0": (lambda x, y, k: g.expmap0(x, k), lambda x, y, k: oracle.expmap0(x, k=k)),
    "logmap0": (lambda x, y, k: g.logmap0(x, k), lambda x, y, k: oracle.logmap0(x, k=k)),
    "expmap": (g.expmap, lambda x, y, k: oracle.expmap(x, y, k=k)),
    "logmap": (g.logmap, lambda x, y, k: oracle.logmap(x, y, k=k)),
    "distance": (g.distance, lambda x, y, k: oracle.dist(x, y, k=k, keepdim=True)),
    "squared_distance": (g.squared_distance, lambda x, y, k: oracle.dist(x, y, k=k, keepdim=True) ** 2),
}


def points(seed, dtype=torch.float64):
    return (0.14 * torch.randn(2, 32, 5, generator=torch.Generator().manual_seed(seed), dtype=dtype)).unbind()


def value_and_gradients(function, *inputs):
    inputs = [tensor.clone().requires_grad_() for tensor in inputs]
    value = function(*inputs)
    return value, *torch.autograd.grad(value.sin().sum(), inputs, materialize_grads=True)


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("k", [-2.0, -1.0, -0.01, 0.01, 1.0, 3.0])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-7), (torch.float32, 2e-3)])
def test_values_and_gradients_match_geoopt(name, k, dtype, tolerance):
    ours, theirs = PAIRS[name]
    inputs = *points(0), torch.tensor([k], dtype=torch.float64)
    found = value_and_gradients(ours, *(tensor.to(dtype) for tensor in inputs))
    for actual, expected in zip(found, value_and_gradients(theirs, *inputs), strict=True):
        torch.testing.assert_close(actual.double(), expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("seed", range(3))
def test_identities_hold_with_a_curvature_for_each_row(seed):
    x, y = points(seed)
    k = torch.linspace(-1, 1, 33, dtype=torch.float64)[:32, None]  # one is zero
    torch.testing.assert_close(g.mobius_add(-x, g.mobius_add(x, y, k), k), y)
    torch.testing.assert_close(g.expmap(x, g.logmap(x, y, k), k), y)
    torch.testing.assert_close(g.distance(x, y, k), g.distance(y, x, k))
    torch.testing.assert_close(g.distance(0 * x, g.expmap0(y, k), k), 2 * y.norm(dim=1, keepdim=True))


@pytest.mark.parametrize("k", [0.0, 1e-30, -1e-30, 1e-8, -1e-8])
def test_the_flat_limit_is_twice_the_euclidean_distance(k):
    x, y = points(0, torch.float32)
    torch.testing.assert_close(g.distance(x, y, torch.tensor([k])), 2 * (x - y).norm(dim=1, keepdim=True))


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("k", [-100.0, -1.0, -1e-6, -1e-30, 0.0, 1e-30, 1e-6, 1.0, 100.0])
def test_finite_in_float32_at_the_hard_places(name, k):
    radius = 1 / math.sqrt(abs(k)) if abs(k) > 1e-9 else 1.0
    curvature, direction = torch.tensor([k]), torch.tensor([0.6, 0.8])
    lengths = torch.tensor([0, 1e-30, 1e-3, math.pi / 4, math.pi / 2, math.pi, 1e3])  # π/2 reaches the far pole
    mapped = g.expmap0(radius * lengths[:, None] * direction, curvature)
    places = torch.cat([mapped, -mapped, radius * direction[None]])  # the last is on the ball's very edge
    x, y = places.repeat_interleave(len(places), 0), places.repeat(len(places), 1)
    for result in value_and_gradients(PAIRS[name][0], x, y, curvature):
        assert result.isfinite().all()
