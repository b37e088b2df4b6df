"""Files as other programs write them. Each is read right, or refused with a cause and with advice that works."""

import json
import re
import shlex

import pytest
from helpers import INPUTS, named_records, swsp

from dist_swsp.tasks.datasets import open_dataset

LAYOUTS = INPUTS / "layouts"
RIVERS = {tuple(line.split("\t")) for line in (LAYOUTS / "plain/rivers.tsv").read_text().splitlines()}
SIX_ONE_ONE = {"train": 6, "valid": 1, "test": 1}


def prepared(tmp_path, name, *options):
    """The dataset, and all that the command printed."""
    printed = swsp("prepare", LAYOUTS / name, "--out", tmp_path / "out", *options).output
    return open_dataset(tmp_path / "out"), printed


def refusal(tmp_path, name, *options):
    message = swsp("prepare", LAYOUTS / name, "--out", tmp_path / "out", *options, fails=True).stderr
    assert name in message
    assert not (tmp_path / "out").exists()
    return message


def advice(message):
    """The first setting that a message advises, as a user would type it."""
    return shlex.split(re.search(r"'?data\.\w+=\S*[^\s.,]", message)[0])[0]


def sizes(dataset):
    """The number of records, and the size of each vocabulary that is not empty."""
    return sum(dataset.sizes.values()), *filter(None, dataset.counts.values())


@pytest.mark.parametrize(
    "name",
    [
        *("provenance.csv", "triples.jsonl", "gephi-full.csv", "pandas-header.tsv", "pandas-index.csv", "neo4j.csv"),
        *("spaced-quotes.csv", "trailing-spaces.txt", "trailing-tabs.tsv", "false-rows.tsv", "openke", "spark", "bz2"),
        *("rivers.zip", "rivers.tar.gz", "rivers.tsv.xz", "RIVERS.TSV.GZ", "rivers.pq", "rivers.xlsx"),
    ],
)
def test_each_form_of_the_rivers_gives_the_rivers(tmp_path, name):
    dataset, _ = prepared(tmp_path, name)
    assert named_records(dataset) == RIVERS
    assert sizes(dataset) == (8, 6, 2)
    assert dataset.facts.split_by_us != (name in ("openke", "bz2", "rivers.tar.gz"))
    assert dataset.facts.split_by_us or dataset.sizes == SIX_ONE_ONE


@pytest.mark.parametrize(
    ("name", "task", "expected"),
    [
        ("text-id-column.csv", "text", (6, 2, 21)),
        ("label-lists.csv", "text", (6, 3, 21)),
        ("one-hot.csv", "text", (6, 2, 21)),
        ("gephi-weight.csv", "kg", (8, 6, 1)),
        ("weighted.edgelist", "kg", (8, 6, 1)),
        ("snap.txt", "kg", (8, 6, 1)),
        ("square.csv", "kg", (5, 4, 1)),
        ("kgx-relation.tsv", "kg", (6, 7, 2)),
        ("kgx-negated.tsv", "kg", (6, 7, 2)),
        ("rdf12.nt", "kg", (8, 6, 2)),
        ("rivers.ttl", "kg", (8, 6, 2)),
        ("rivers.nq", "kg", (8, 6, 2)),
        ("two-user-columns.csv", "rec", (8, 3, 4)),
        ("adjacency", "rec", (22, 5, 6)),
        ("ratings.mtx", "rec", (8, 3, 4)),
        ("uuid.parquet", "rec", (8, 3, 4)),
        ("decimal.parquet", "rec", (8, 3, 4)),
    ],
)
def test_a_layout_gives_its_records_and_names(tmp_path, name, task, expected):
    assert sizes(prepared(tmp_path, name, "--task", task)[0]) == expected


def test_an_adjacency_list_keeps_its_split(tmp_path):
    assert prepared(tmp_path, "adjacency", "--task", "rec")[0].sizes == {"train": 17, "valid": 0, "test": 5}


@pytest.mark.parametrize(("name", "form"), [("uuid", r"\w{8}(-\w{4}){3}-\w{12}"), ("decimal", "1[012]")])
def test_ids_in_parquet_are_named_as_people_write_them(tmp_path, name, form):
    dataset, _ = prepared(tmp_path, f"{name}.parquet", "--task", "rec")
    assert all(re.fullmatch(form, user) for user in dataset.names("users", range(3)))


@pytest.mark.parametrize(
    ("name", "count", "column"), [("kgx-negated.tsv", 2, "negated"), ("false-rows.tsv", 3, "label")]
)
def test_false_rows_are_left_out_and_counted(tmp_path, name, count, column):
    lines = prepared(tmp_path, name)[1].splitlines()
    assert any("left out" in line.lower() and column in line and str(count) in line for line in lines)


def test_false_rows_of_a_test_file_do_not_become_facts(tmp_path):
    dataset, _ = prepared(tmp_path, "false-test", advice(refusal(tmp_path, "false-test")))
    assert dataset.sizes == {"train": 8, "valid": 0, "test": 2}
    assert named_records(dataset, ["test"]) == {("Brisk", "feeds", "Quill"), ("Orvel", "borders", "Selwick")}


@pytest.mark.parametrize(
    ("name", "task", "cause", "expected"),
    [
        ("ids-relation-last.txt", "kg", "third column", (15, 13, 2)),
        ("relation-first.tsv", "kg", "first column", (8, 6, 2)),
        ("dislikes.csv", "rec", "data.min_rating", (8, 3, 4)),
    ],
)
def test_an_implausible_result_is_refused_and_the_advice_works(tmp_path, name, task, cause, expected):
    assert cause in (message := refusal(tmp_path, name, "--task", task))
    assert sizes(prepared(tmp_path, name, "--task", task, advice(message))[0]) == expected


def test_a_git_lfs_pointer_is_refused(tmp_path):
    assert "Git LFS" in refusal(tmp_path, "lfs-pointer.csv.gz", "--task", "rec")


def test_a_blank_node_in_two_files_is_pointed_out(tmp_path):
    assert "_:b0" in prepared(tmp_path, "blank-nodes")[1]


def test_the_summary_says_what_was_understood(tmp_path):
    printed = prepared(tmp_path, "provenance.csv")[1]
    assert re.search(r"subj.*head.*rel.*relation.*obj.*tail", printed)
    assert re.search(r"[Ii]gnored.*source", printed)
    assert re.search(r"Orvel.*feeds.*Tammock", printed)


def test_a_model_to_start_from_may_begin_with_a_count_line(tmp_path):
    options = "-trainFile", LAYOUTS / "plain/notes.txt", "-initModel", LAYOUTS / "count-line.tsv", "-dim", 3
    swsp("starspace", "train", "-model", tmp_path / "model", *options)
    rows = [line.split("\t") for line in (tmp_path / "model.tsv").read_text().splitlines()]
    assert [(row[0].startswith("__label__"), len(row)) for row in rows] == 3 * [(False, 4)] + 2 * [(True, 4)]


@pytest.mark.parametrize(
    ("task", "data", "queries", "part", "first"),
    [
        ("kg", "rivers.tsv", "queries-graph.csv", "relation", ["feeds", "borders", "feeds", "borders"]),
        ("rec", "basket.csv", "queries-users.csv", "user", ["ulma", "berro", "cathe"]),
        ("text", "notes.txt", "queries-texts.txt", "text", ["the gate squeaks", "sow my beans"]),
    ],
)
def test_queries_are_read_as_training_files_are(tmp_path, task, data, queries, part, first):
    swsp("train", "--task", task, "--data", LAYOUTS / "plain" / data, "--out", tmp_path, "train.max_steps=2")
    printed = swsp("predict", tmp_path, "--queries", LAYOUTS / queries, "--json").stdout
    asked = [json.loads(line)[part] for line in printed.splitlines()]
    assert len(asked) == 5
    assert asked[: len(first)] == first
