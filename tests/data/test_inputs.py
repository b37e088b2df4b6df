"""N-Triples, tables in memory, and splits that stay put as the data grows."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import INPUTS, named_records, named_triples, swsp, write_lines, write_triples

import dist_swsp
from dist_swsp.data.dataset import SPLITS
from dist_swsp.tasks.datasets import open_dataset

PLACES = pd.read_csv(INPUTS / "places.tsv", sep="\t", names=["head", "relation", "tail"])
RDF = r"""# a comment
<http://x/Z\u00FCrich> <http://x/in> <http://x/CH> .

_:b1 <http://x/in> <http://x/Zürich>. # another
<http://x/CH> <http://x/name> "Swiss \"land\" . <a>"@en .
"""


@pytest.mark.parametrize("name", ["dump.nt", "dump.nt.gz", "folder/train.nt"])
def test_n_triples_are_read_without_their_literals_unless_asked(tmp_path, name):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    text = RDF.replace("\n", "\r\n").encode("utf-8-sig")
    path.write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    source = path.parent if "/" in name else path
    assert "left out for a literal or a triple term: 1" in swsp("prepare", source, "--out", tmp_path / "a").stdout
    links = {("http://x/Zürich", "http://x/in", "http://x/CH"), ("_:b1", "http://x/in", "http://x/Zürich")}
    assert set(named_triples(open_dataset(tmp_path / "a"))) == links
    kept = set(named_triples(dist_swsp.prepare(source, tmp_path / "b", settings={"data.literals": True})))
    assert kept - links == {("http://x/CH", "http://x/name", r'"Swiss \"land\" . <a>"@en')}


def test_a_broken_n_triples_line_is_named(tmp_path):
    path = write_lines(tmp_path / "dump.nt", ["<a:a> <a:r> <a:b> .", "<a:a> <a:r> oops ."])
    assert "dump.nt, line 2" in swsp("prepare", path, "--out", tmp_path / "out", fails=True).stderr


@pytest.mark.parametrize(
    "table",
    [
        PLACES,
        pa.table(PLACES),
        PLACES[["tail", "head", "relation"]].assign(weight=0.5).iloc[::-1],
        PLACES.astype("category").set_axis(list("abcdef")),
        pd.DataFrame(PLACES.to_numpy()),
        PLACES.to_dict("list"),
    ],
)
def test_a_table_in_memory_gives_what_its_file_does(tmp_path, table):
    expected = dist_swsp.prepare(INPUTS / "places.tsv", tmp_path / "file")
    assert dist_swsp.prepare(table, tmp_path / "table").facts.fingerprint == expected.facts.fingerprint


def test_tables_in_memory_may_be_splits_interactions_or_texts(tmp_path):
    assert dist_swsp.prepare({"train": PLACES[:4], "test": PLACES[4:]}, tmp_path / "a").sizes["test"] == 2
    log = pd.DataFrame({"item_id": [7, 8, 7], "user_id": [1, 1, 2], "rating": [4.5, 3, 5]})
    assert named_records(dist_swsp.prepare(log, tmp_path / "b", task="rec")) == {("1", "7"), ("1", "8"), ("2", "7")}
    texts = pd.DataFrame({"label": ["x", "y"], "text": ["a b", "c"]})
    assert dist_swsp.prepare(texts, tmp_path / "c", task="text").facts.labels == 2


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (PLACES.assign(head=np.arange(6.0)), "'head' holds floating-point"),
        (PLACES.assign(tail=[1, *"abcde"]), "one type"),
        (PLACES.assign(tail=[*"abcde", None]), "row 6: the tail is empty"),
        ({"train": PLACES, "holdout": PLACES}, "'holdout'"),
        (42, "not a path"),
    ],
)
def test_a_bad_table_is_explained(tmp_path, table, message):
    with pytest.raises(dist_swsp.UserError, match=message):
        dist_swsp.prepare(table, tmp_path / "out")


@pytest.mark.parametrize("task", ["kg", "rec"])
def test_what_was_trained_on_is_not_held_out_when_the_data_grows(tmp_path, task):
    rows = np.random.default_rng(0).integers(100, size=(6000, 3))[:, : 3 if task == "kg" else 2]
    limit = {"data.holdout_limit": 200} if task == "kg" else {}
    before, after = (
        dist_swsp.prepare(
            write_triples(tmp_path / f"{size}.tsv", rows[:size]), tmp_path / str(size), task=task, settings=limit
        )
        for size in (3000, 6000)
    )
    assert not named_records(before, ["train"]) & named_records(after, SPLITS[1:])
    shares = np.array(list(after.sizes.values())) / sum(after.sizes.values())
    assert shares == pytest.approx([0.93, 0.033, 0.033] if task == "kg" else [0.7, 0.1, 0.2], abs=0.02)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(f"a{i}", f"b{i % 90}", f"r{i % 3}") for i in range(200)], "data.columns=[1,3,2]"),
        ([("User_ID", "Game_ID", "Hours"), *((i, i % 2, 3.5) for i in range(9))], "--task rec"),
        ([("text", "category"), ("a b", "c")], "--task text"),
        ([("head", "relation", "tail", "tail_neg"), "arbc"], "only from Parquet"),
    ],
)
def test_a_file_that_is_no_plain_graph_is_not_read_as_one(tmp_path, rows, message):
    path = write_triples(tmp_path / "all.tsv", rows)
    assert message in swsp("prepare", path, "--out", tmp_path / "out", fails=True).stderr


@pytest.mark.parametrize(
    ("lists", "message"), [([["1"], ["2"]], "none of the negatives"), ([["Bern"], []], "1 of the test triples have no")]
)
def test_negatives_that_would_flatter_are_refused(tmp_path, lists, message):
    with pytest.raises(dist_swsp.UserError, match=message):
        dist_swsp.prepare({"train": PLACES, "test": PLACES[:2].assign(tail_neg=lists)}, tmp_path / "out")


def test_a_graph_may_have_far_more_relations_than_entities(tmp_path):
    path = write_triples(tmp_path / "all.tsv", [(i % 5, f"r{i % 90}", i % 7) for i in range(400)])
    assert dist_swsp.prepare(path, tmp_path / "out").relations == 90


def test_names_that_could_be_titles_are_still_a_graph(tmp_path):
    path = write_triples(tmp_path / "all.tsv", [("customer", "book", "shop"), ("shop", "book", "customer")])
    assert dist_swsp.prepare(path, tmp_path / "out").entities == 2
