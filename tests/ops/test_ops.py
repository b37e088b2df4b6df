"""Kernels against numpy and torch, at the sizes and values where their loops and polynomials have edges."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from dist_swsp.ops import backend, keyed
from dist_swsp.ops.compiler.formulas import elementwise
from dist_swsp.ops.compiler.jit import differentiable
from dist_swsp.ops.gating import noisy_top_k
from dist_swsp.ops.products import products
from dist_swsp.ops.runs import runs_of, sort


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


@pytest.fixture(params=[1, 2])
def threads(request):
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(1)


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize(
    ("rows", "candidates", "dim"), [(1, 1, 1), (7, 16, 15), (50, 17, 64), (97, 63, 33), (700, 300, 100), (13, 65, 270)]
)
def test_products_match_one_matrix_product_for_each_row(rows, candidates, dim, threads):
    generator = torch.Generator().manual_seed(rows)
    queries = torch.randn(rows, dim, generator=generator, requires_grad=True)
    vectors = torch.randn(5, candidates, dim, generator=generator, requires_grad=True)
    space = torch.tensor([0, 0, 0, 2, 4])[torch.randint(5, (rows,), generator=generator)].sort().values
    runs, grad = runs_of(space, most=5), torch.randn(rows, candidates, generator=generator)
    found, expected = products(queries, vectors, runs, runs.keys), (vectors[space] @ queries[:, :, None]).squeeze(2)
    found, expected = ([out, *torch.autograd.grad(out, [queries, vectors], grad)] for out in (found, expected))
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-4)
    assert torch.get_num_threads() == threads


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("count", [0, 1, 5000])
@pytest.mark.parametrize("high", [1, 7, 2**20, 2**63 - 1])
def test_sort_is_stable_and_runs_cover_the_keys(count, high):
    keys = np.random.default_rng(count).integers(high, size=count)
    ordered, order, inverse, _ = sort(torch.from_numpy(keys))
    assert order.tolist() == keys.argsort(kind="stable").tolist()
    assert ordered[inverse].tolist() == keys.tolist()
    for runs in runs_of(ordered), runs_of(ordered, most=high, longest=64):
        assert runs.spread(runs.keys).tolist() == runs.keys.repeat_interleave(runs.starts.diff()).tolist()
        assert runs.spread(runs.keys).tolist() == sorted(keys)


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("logit", [0.0, -1e20, -torch.inf, torch.nan])
def test_the_gate_picks_real_spaces_whatever_its_logits(logit):
    outputs = F.pad(torch.full((40, 3), logit), (0, 3))
    assert set(noisy_top_k(outputs, torch.zeros(40, 3), 2)[0].flatten().tolist()) <= {0, 1, 2}


def test_a_gpu_draws_the_same_random_numbers():
    def draws(key):
        return keyed.integers(key, torch.arange(99), 10**12), keyed.uniform(key, torch.arange(0, 10**15, 10**13), 37)

    expected = draws(keyed.key(0))
    with backend.kernels(False):
        torch.testing.assert_close(draws(torch.tensor(keyed.key(0))), expected, atol=0, rtol=0)
