import json
import random
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import INPUTS, id_triples, named_triples, swsp, write_triples

from dist_swsp.config.settings import Settings
from dist_swsp.data import dataset as dataset_module
from dist_swsp.data import preparation, records
from dist_swsp.data.dataset import SPLITS
from dist_swsp.tasks.datasets import open_dataset, resolve


def prepared(source, out, *overrides):
    swsp("prepare", source, "--out", out, *overrides)
    return open_dataset(out)


@pytest.mark.parametrize("seed", range(3))
def test_splitting_one_file(tmp_path, seed):
    rng = random.Random(seed)
    triples = [
        (f"e{rng.randrange(400)}", f"r{int(rng.expovariate(0.1))}", f"e{rng.randrange(400)}") for _ in range(900)
    ]
    triples += [(t, "inverse", h) for h, _, t in triples[:400]] + triples[:100]
    dataset = prepared(
        write_triples(tmp_path / "all.tsv", triples), tmp_path / "out", "data.holdout=0.2", f"seed={seed}"
    )
    train, valid, test = splits = [named_triples(dataset, [split]) for split in SPLITS]
    assert sorted(train + valid + test) == sorted(set(triples))
    assert dataset.facts.duplicates == len(triples) - len(set(triples))
    assert {name for triple in train for name in triple} == {name for triple in triples for name in triple}
    pairs = [{frozenset((h, t)) for h, _, t in split} for split in splits]
    assert sum(map(len, pairs)) == len(set.union(*pairs))
    assert 150 < len(valid) < 320
    assert 150 < len(test) < 320


def test_a_sorted_dump_is_shuffled_across_all_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "ROW_GROUP", 100)
    monkeypatch.setattr(preparation, "SHARD", 4)
    write_triples(tmp_path / "raw/train.txt", ((f"{i:05}", "r", "x") for i in range(5000)))
    dataset = prepared(tmp_path / "raw", tmp_path / "out")
    heads = id_triples(dataset)[:, 0].numpy()
    assert len(dataset.shards()) == 13
    assert sorted(heads) == list(range(5000))
    assert abs(np.corrcoef(heads, np.arange(5000))[0, 1]) < 0.05


def test_the_order_of_the_rows_does_not_matter(tmp_path):
    triples = [(i % 37, i % 3, i % 41) for i in range(600)]
    first = prepared(write_triples(tmp_path / "a.tsv", triples), tmp_path / "a")
    second = prepared(write_triples(tmp_path / "b.tsv", triples[::-1]), tmp_path / "b")
    assert named_triples(first) == named_triples(second)


def test_counts_are_the_users(tmp_path):
    info = prepared(INPUTS / "places.tsv", tmp_path / "places").facts.model_dump()
    assert (info["entities"], info["relations"], sum(info["splits"].values())) == (8, 2, 6)
    told = swsp("prepare", INPUTS / "unseen", "--out", tmp_path / "unseen").stdout
    assert open_dataset(tmp_path / "unseen").sizes == {"train": 3, "valid": 1, "test": 3}
    assert "2 of the test triples use an entity or relation missing from train" in told
    assert "1 of the test triples also occur in train" in told


def test_names_that_only_look_alike_stay_apart_and_are_reported(tmp_path):
    file = write_triples(tmp_path / "all.tsv", [("New York", "r", "Zu\u0308rich"), ("New\xa0York", "r", "Z\xfcrich")])
    assert "2 of the names differ" in swsp("prepare", file, "--out", tmp_path / "out").stdout
    assert open_dataset(tmp_path / "out").entities == 4


@pytest.mark.parametrize("header", [("drug", "effect", "gene"), ("# my graph", "v1", "2024")])
def test_a_header_in_unknown_words_is_not_guessed(tmp_path, header):
    write_triples(tmp_path / "all.tsv", [header, *((f"d{i}", "binds", f"g{i}") for i in range(9))])
    assert "data.header=true" in swsp("prepare", tmp_path / "all.tsv", "--out", tmp_path / "out", fails=True).stderr
    assert prepared(tmp_path / "all.tsv", tmp_path / "out", "data.header=true").relations == 1


def test_a_failure_leaves_nothing_and_an_existing_folder_is_kept(tmp_path):
    swsp("prepare", INPUTS / "short-row.tsv", "--out", tmp_path / "out", fails=True)
    assert not list(tmp_path.iterdir())
    before = named_triples(prepared(INPUTS / "places.tsv", tmp_path / "out"))
    assert "already exists" in swsp("prepare", INPUTS / "names.tsv", "--out", tmp_path / "out", fails=True).stderr
    assert named_triples(open_dataset(tmp_path / "out")) == before


def test_the_cache_follows_the_content_and_the_options(tmp_path):
    file = write_triples(tmp_path / "all.tsv", ["arb"])
    first = resolve(file, Settings())
    assert resolve(file, Settings()).path == first.path
    assert resolve(file, Settings(seed=1)).path != first.path
    assert named_triples(resolve(write_triples(file, ["arc"]), Settings())) == [tuple("arc")]
    assert list(tmp_path.iterdir()) == [file]


def test_a_newer_format_and_a_lost_shard_are_named(tmp_path):
    dataset = prepared(INPUTS / "unseen", tmp_path / "data")
    dataset.shards()[0].unlink()
    assert "not the 3 prepared" in swsp("train", "--data", dataset.path, "--out", tmp_path / "run", fails=True).stderr
    (dataset.path / "dataset.json").write_text(json.dumps(dataset.facts.model_dump() | {"format": 99}))
    assert "format 99" in swsp("train", "--data", dataset.path, "--out", tmp_path / "run", fails=True).stderr


@pytest.mark.parametrize("wrong", [10**9, -1, None])
def test_a_shard_with_an_id_that_is_not_in_the_vocabulary_is_refused(graph, tmp_path, wrong):
    shard = open_dataset(shutil.copytree(graph.path, tmp_path / "data")).shards(["train"])[0]
    table = pq.read_table(shard)
    pq.write_table(table.set_column(2, "tail", [[wrong, *table["tail"].to_pylist()[1:]]]), shard)
    assert "not every tail" in swsp("train", "--data", tmp_path / "data", "--out", tmp_path / "run", fails=True).stderr


def test_preparing_works_in_a_notebook_without_widgets(tmp_path):
    """DuckDB knows a notebook by IPython's configuration, once in each process."""
    program = f"""
import sys, types, __main__
shell = types.SimpleNamespace(config={{"IPKernelApp": {{}}}})
sys.modules["IPython"], sys.modules["ipywidgets"] = types.SimpleNamespace(get_ipython=lambda: shell), None
from dist_swsp.cli import main
main(["prepare", {str(INPUTS / "places.tsv")!r}, "--out", {str(tmp_path / "out")!r}])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "8 entities" in done.stdout, done.stderr


def test_ratings_are_not_taken_for_a_graph(tmp_path):
    file = write_triples(tmp_path / "all.tsv", np.random.default_rng(0).integers(1, [90, 160, 6], size=(900, 3)))
    assert "--task rec" in swsp("prepare", file, "--out", tmp_path / "out", fails=True).stderr
    assert prepared(file, tmp_path / "out", "--task", "rec").facts.users == 89
    assert prepared(file, tmp_path / "graph", "data.columns=[1,2,3]").entities == 89


def test_a_vocabulary_too_large_for_short_offsets_is_read(graph, monkeypatch):
    expected = graph.names("entities", [3, 1])
    monkeypatch.setattr(dataset_module, "LARGE", 100)
    large = open_dataset(graph.path)
    assert large.column("entities", "name").type == pa.large_string()
    assert (large.names("entities", [3, 1]), large.ids("entities", expected).tolist()) == (expected, [3, 1])
