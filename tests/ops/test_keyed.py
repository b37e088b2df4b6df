import torch

from dist_swsp.ops import backend, keyed


def test_draws_have_the_right_distribution_and_are_independent():
    rows = torch.arange(20_000)
    draws = torch.cat([keyed.normal(keyed.key(0, "noise", step), rows, 3) for step in range(2)], dim=1)
    torch.testing.assert_close(draws.mean(0), torch.zeros(6), atol=0.03, rtol=0)
    torch.testing.assert_close(draws.T.cov(), torch.eye(6), atol=0.04, rtol=0)
    counts = keyed.integers(keyed.key(0), rows, 10).bincount()
    assert len(counts) == 10
    assert 1850 < counts.min() < counts.max() < 2150


def test_a_draw_depends_only_on_its_key_and_index():
    assert torch.equal(keyed.uniform(7, torch.arange(9), 4)[2::3], keyed.uniform(7, torch.tensor([2, 5, 8]), 4))


def test_a_gpu_draws_the_same_random_numbers():
    def draws(key):
        return keyed.integers(key, torch.arange(99), 10**12), keyed.uniform(key, torch.arange(0, 10**15, 10**13), 37)

    expected = draws(keyed.key(0))
    with backend.kernels(False):
        torch.testing.assert_close(draws(torch.tensor(keyed.key(0))), expected, atol=0, rtol=0)
