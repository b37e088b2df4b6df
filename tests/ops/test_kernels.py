"""Kernels against numpy and torch, at the sizes and values where their loops have edges."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from dist_swsp.ops.compiler.jit import kernel, prange
from dist_swsp.ops.drawing import draw
from dist_swsp.ops.gating import noisy_top_k
from dist_swsp.ops.products import products
from dist_swsp.ops.runs import runs_of, sort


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


@pytest.mark.usefixtures("either_form", "threads")
@pytest.mark.parametrize("negatives", [1, 15, 16, 17, 300])
def test_negatives_are_drawn_in_proportion_to_their_softmax(negatives):
    generator = torch.Generator().manual_seed(negatives)
    scores, offsets = 3 * torch.randn(9, negatives, generator=generator), torch.randn(negatives, generator=generator)
    valid = torch.rand(9, negatives, generator=generator) < 0.6
    valid[:, negatives // 2] = True
    points = torch.linspace(0, 1, 500).expand(9, -1)  # with both ends
    columns, logsumexp = draw(scores, valid, offsets, 2.0, points)
    logits = (2 * scores - offsets).masked_fill(~valid, -torch.inf)
    assert valid.gather(1, columns).all()
    torch.testing.assert_close(F.one_hot(columns, negatives).float().mean(1), logits.softmax(1), atol=3 / 500, rtol=0)
    torch.testing.assert_close(logsumexp, logits.logsumexp(1))


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("score", [torch.nan, torch.inf])
def test_a_score_that_is_not_finite_draws_a_real_negative_and_shows(score):
    scores, valid = torch.full((3, 20), score), torch.ones(3, 20, dtype=torch.bool)
    columns, logsumexp = draw(scores, valid, torch.zeros(20), 1.0, torch.full((3, 2), 0.5))
    assert set(columns.flatten().tolist()) <= set(range(20))
    assert not logsumexp.isfinite().any()


@kernel
def _count_turns(counts):
    for i in prange(len(counts)):
        counts[i] += 1


@pytest.mark.parametrize("count", [0, 1, 2, 1001])
def test_threads_share_a_loop_and_make_each_turn_once(count, threads):
    _count_turns(counts := np.zeros(count, np.int64))
    assert counts.tolist() == [1] * count
