"""Kernels check no bounds, so whatever is read from a prepared dataset is checked first."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import random_batch

import dist_swsp
from dist_swsp import UserError
from dist_swsp.core.batch import Bags
from dist_swsp.data.shards import Records
from dist_swsp.tasks.graph import supplied
from dist_swsp.tasks.text.examples import SCHEMA
from dist_swsp.tasks.text.records import ExampleRecords

LINE = {"features": [5, 6, 1], "bags": [0, 0, 1], "weights": [1, 1, 1], "digest": 7, "weight": 1, "window": False}
WIDE = 0x01020304  # its bytes are easy to find in a file


def with_false_footer(path, table, value):
    """Write the table, and then replace the number WIDE in its pages but not in its footer."""
    pq.write_table(table, path, compression="none", use_dictionary=False)
    content = path.read_bytes()
    footer = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    pages = content[:footer].replace(np.int32(WIDE).tobytes(), np.int32(value).tobytes())
    path.write_bytes(pages + content[footer:])
    return [path]


@pytest.mark.parametrize("value", [-1, 2**30])
def test_ids_outside_the_range_in_the_footer_are_refused(value, tmp_path):
    pairs = pa.table({"user": pa.array([0, 1], pa.int32()), "item": pa.array([0, WIDE], pa.int32())})
    with pytest.raises(UserError, match="damaged: not every item"):
        Records(with_false_footer(tmp_path / "pairs", pairs, value)).read(0, 2)
    lines = pa.Table.from_pylist([LINE | {"features": [5, WIDE, 1]}], SCHEMA)
    with pytest.raises(UserError, match="damaged: not every feature"):
        ExampleRecords(with_false_footer(tmp_path / "lines", lines, value)).group(0)


@pytest.mark.parametrize("ids", [pa.array([1, None]), pa.array([1, 2], pa.uint64()), pa.array([1, 2], pa.int8())])
def test_missing_ids_and_other_types_are_refused(ids, tmp_path):
    pq.write_table(pa.table({"user": ids}), tmp_path / "shard")
    with pytest.raises(UserError, match="damaged"):
        Records([tmp_path / "shard"]).read(0, 2)


@pytest.mark.parametrize(
    "change",
    [
        {"features": [5, None, 1]},
        {"features": None},
        {"weights": [1]},
        {"bags": [0, 1]},
        {"bags": [1, 0, 1]},
        {"bags": [0, 0, 9]},
        {"bags": [-1, 0, 1]},
    ],
)
def test_a_line_whose_lists_do_not_agree_is_refused(change, tmp_path):
    pq.write_table(pa.Table.from_pylist([LINE, LINE | change, LINE], SCHEMA), tmp_path / "shard", row_group_size=1)
    records = ExampleRecords([tmp_path / "shard"])
    assert records.group(0).to_pylist() == [LINE]
    with pytest.raises(UserError, match="damaged"):
        records.group(1)


def test_lines_whose_first_column_is_not_their_features_are_refused(tmp_path):
    pq.write_table(pa.Table.from_pylist([LINE], SCHEMA).add_column(0, "features.x", [[[1]]]), tmp_path / "shard")
    with pytest.raises(UserError, match="its columns should be"):
        ExampleRecords([tmp_path / "shard"]).group(0)


def test_a_sample_without_a_target_is_refused():
    batch = random_batch()
    with pytest.raises(UserError, match="one target"):
        replace(batch, targets=Bags(batch.targets.ids[1:]))


@pytest.fixture(scope="module")
def with_negatives(tmp_path_factory):
    triples = pd.DataFrame([(i, "r", (i + 1) % 9) for i in range(9)], columns=["head", "relation", "tail"])
    splits = {"train": triples[1:], "test": triples[:1].assign(tail_neg=[[2, 3]])}
    dataset = dist_swsp.prepare(splits, tmp_path_factory.mktemp("supplied") / "data")
    return dataset, pq.read_table(dataset.companions("test")["supplied"]).to_pylist()[0]


@pytest.mark.parametrize(
    "change",
    [
        *({"tail_neg": ids} for ids in ([9], [2**30], [-1], [1, None], [1.0], 1)),
        *({"head": 9}, {"relation": 1}, {"tail": -1}, {"tail": None}, {"head": "1"}, {"other": 1}),
    ],
)
def test_supplied_ids_outside_the_vocabularies_are_refused(with_negatives, change):
    dataset, row = with_negatives
    pq.write_table(pa.Table.from_pylist([row]), dataset.companions("test")["supplied"])
    assert len(list(supplied.read(dataset, "test"))) == 1
    pq.write_table(pa.Table.from_pylist([row | change]), dataset.companions("test")["supplied"])
    with pytest.raises(UserError, match=r"test\.parquet is damaged"):
        list(supplied.read(dataset, "test"))
