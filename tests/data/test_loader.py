import tracemalloc
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dist_swsp.data.loader import Loader


def shards(folder, records, group=13):
    paths = [folder / f"{i}.parquet" for i in range(min(3, records))]
    for path, ids in zip(paths, np.array_split(np.arange(records, dtype=np.int32), len(paths)), strict=True):
        pq.write_table(pa.table({"id": ids, "twice": 2 * ids}), path, row_group_size=group)
    return paths


def global_batches(paths, batch_size, ranks, count, seed=0, start=0):
    """Sample numbers, put together from every rank's share."""
    shares = [islice(Loader(paths, 2, batch_size, seed, rank, ranks).batches(start), count) for rank in range(ranks)]
    batches = []
    for parts in zip(*shares, strict=True):
        positions = np.concatenate([part.positions for part in parts])
        assert sorted(positions) == list(range(parts[0].size))
        batches.append(np.concatenate([p.records[:, 1] + p.variants for p in parts])[positions.argsort()].tolist())
    return batches


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.integers(1, 700), st.integers(20, 900), st.sampled_from([2, 3, 7]), st.integers(0, 9))
def test_an_epoch_has_each_sample_once_in_one_order_on_any_layout(tmp_path_factory, records, batch_size, ranks, start):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dist_swsp.data.shards.WINDOW", 5)
        paths, steps = shards(tmp_path_factory.mktemp("shards"), records), -(-2 * records // batch_size)
        batches = global_batches(paths, batch_size, 1, 2 * steps)
        for epoch in batches[:steps], batches[steps:]:
            assert sorted(np.concatenate(epoch)) == list(range(2 * records))
        start = min(start, steps)
        assert global_batches(paths, batch_size, ranks, 2 * steps - start, start=start) == batches[start:]


def test_the_order_changes_with_the_epoch_and_the_seed(tmp_path):
    paths = shards(tmp_path, 5000, 500)
    batches = global_batches(paths, 1000, 1, 11)
    for other in batches[10], global_batches(paths, 1000, 1, 1, seed=1)[0]:
        assert len(set(batches[0]) & set(other)) < 200


def test_memory_does_not_grow_with_the_data(tmp_path_factory, monkeypatch):
    monkeypatch.setattr("dist_swsp.data.shards.WINDOW", 256)

    def peak(records):
        stream = Loader(shards(tmp_path_factory.mktemp("shards"), records, 1000), 2, 4096, seed=0)
        tracemalloc.start()
        assert sum(batch.size for batch in islice(stream.batches(), stream.steps_per_epoch)) == 2 * records
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(400_000) < 1.5 * peak(40_000)
