import pytest

from dist_swsp.parallel.placement import place


@pytest.mark.parametrize("spaces", [1, 2, 5, 8])
@pytest.mark.parametrize("ranks", [1, 2, 3, 8])
def test_placement_uses_every_rank_evenly(spaces, ranks):
    owners = place([10] * spaces, ranks)
    held = [sum(rank in owner for owner in owners) for rank in range(ranks)]
    assert 1 <= min(held) <= max(held) <= min(held) + 1
    assert all(len(owner) == 1 for owner in owners) or spaces < ranks


@pytest.mark.parametrize("sizes", [[9] * 5, [100, 1, 1], [3, 5], [7] * 64, [1, 2, 3, 5, 8, 13]])
@pytest.mark.parametrize("ranks", [2, 3, 4, 7, 64])
def test_large_tables_are_spread_within_a_tenth(sizes, ranks):
    owners = place([size * 2**40 for size in sizes], ranks)
    held = [sum(size / len(o) for size, o in zip(sizes, owners, strict=True) if rank in o) for rank in range(ranks)]
    assert max(held) <= 1.1001 * sum(sizes) / ranks
