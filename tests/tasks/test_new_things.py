"""Six clubs each like their own items, and an item's topic names its club."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import launch, metrics, swsp, write_triples

import dist_swsp
from dist_swsp.core.batch import Bags
from dist_swsp.parallel.group import Group
from dist_swsp.runs.run import Run

RNG = np.random.default_rng(0)
LIKES = [(f"u{u}", f"i{u % 6}-{i}") for u in range(180) for i in RNG.permutation(20)[:10]]
ITEMS = [("item", "topic", "size"), *((f"i{c}-{i}", f"t{c}", f"s{i % 5}") for c in range(6) for i in range(22))]
USERS = [("user", "club"), *((f"u{u}", f"c{u % 6}") for u in range(186))]
QUICK = "train.epochs=40", "train.valid_every=40", "train.evidence=false"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clubs")
    tables = {"data": LIKES, "features": ITEMS, "user-features": USERS}
    return {f"--{name}": write_triples(folder / f"{name}.tsv", rows) for name, rows in tables.items()}


def train(files, out, *options):
    return swsp("train", "--task", "rec", "--out", out, *(part for pair in files.items() for part in pair), *options)


@pytest.fixture(scope="module")
def run(files):
    out = files["--data"].parent / "run"
    assert (
        "test, new items among themselves: map"
        in train(files, out, *QUICK, "model.spaces=E16", "data.split=items").stdout
    )
    return out


def test_items_that_are_held_out_whole_are_found_by_their_features(run):
    dataset = Run(run).dataset
    assert dataset.facts.with_unseen["test"] == dataset.sizes["test"]
    assert metrics(run)["by_novelty"]["test"]["new items among themselves"]["r@5"] > 0.8


def test_things_with_only_features_are_candidates_and_queries(run):
    model = dist_swsp.load(run)
    assert {result["name"] for result in model.predict(user="u2", k=12)["results"]} >= {"i2-20", "i2-21"}
    assert all(result["name"].startswith("i4") for result in model.predict(user="u184", k=5)["results"])
    assert all(result["name"].startswith("i3") for result in model.predict(items=["i3-21"], k=5)["results"])


@torch.no_grad()
def test_a_thing_without_facts_is_its_features_and_never_a_negative(run):
    stored = Run(run)
    model, problem = stored.open_model(stored.measured(), Group()), stored.problem()
    ids = stored.dataset.ids("items", ["i1-21"])
    listed = problem.layout.new_things(stored.dataset.features("items")[ids])
    (by_id,), (by_tokens,) = (
        model.vectors(bags) for bags in (Bags(torch.tensor(ids)), Bags.of(listed, model.group.device))
    )
    torch.testing.assert_close(by_id, by_tokens)
    assert problem.sampler.draw(1).max() < stored.dataset.facts.in_train["items"]


def test_a_warm_start_keeps_the_features_and_takes_new_ones(run, tmp_path):
    likes = pd.DataFrame({"user": ["u0", "u6"], "item": "i0-20"})
    items = pd.DataFrame({"item": ["a", "b"], "topic": "t5", "size": "huge"})
    settings = {"train.warm_start": run, "train.earlier_data": "add", "train.freeze": True, "train.epochs": 1}
    model = dist_swsp.train(likes, tmp_path / "run", features=items, settings=settings)
    dataset = Run(model.path).dataset
    assert dataset.encoding("items").tokens == [*Run(run).dataset.encoding("items").tokens, "size=huge"]
    assert (dataset.facts.features["items"].names, dataset.facts.features["users"].names) == (134, 186)
    assert {result["name"] for result in model.predict(user="u5", k=14)["results"]} >= {"a", "b"}


def test_a_resumed_run_ends_as_an_unbroken_one(files, tmp_path):
    options = *QUICK, "model.spaces=E8", "model.user=id"
    train(files, tmp_path / "whole", *options, "train.max_steps=6")
    train(files, tmp_path / "parts", *options, "train.max_steps=3")
    swsp("train", "--out", tmp_path / "parts", "--resume", "train.max_steps=6")
    assert metrics(tmp_path / "parts")["test"] == metrics(tmp_path / "whole")["test"]


@pytest.fixture(scope="module")
def graph_options(tmp_path_factory):
    """People live in the city that their accent suggests. Those of the test split are not in train."""
    folder = tmp_path_factory.mktemp("people")
    triples = [(f"p{i}", "lives_in", f"city{i % 8}") for i in range(400)]
    write_triples(folder / "graph/train.tsv", triples[:360]), write_triples(folder / "graph/test.tsv", triples[350:])
    features = write_triples(
        folder / "people.tsv", [(f"p{i}", f"speaks with accent a{i % 8} as person p{i}") for i in range(400)]
    )
    return "--data", folder / "graph", "--features", features, "train.evidence=false"


@pytest.mark.parametrize("spaces", ["model.spaces=E16:complex", "model.spaces=P8,D8,E8", "model.spaces=E16:complex*4"])
def test_a_new_entity_is_asked_about_by_its_features(graph_options, spaces, tmp_path):
    swsp("train", *graph_options, "--out", tmp_path / "run", spaces, "train.epochs=40")
    groups = metrics(tmp_path / "run")["by_novelty"]["test"]
    assert [group["queries"] for group in groups.values()] in ([20, 80], [80, 20])
    assert (
        dist_swsp.load(tmp_path / "run").predict("p397", "lives_in", include_known=True)["results"][0]["name"]
        == "city5"
    )


def test_two_ranks_learn_and_rank_features_as_one_does(graph_options, tmp_path):
    options = *graph_options, "model.spaces=P8,D8,E8", "train.max_steps=8", "train.lr=0.03"
    done = launch(2, "launch/train.py", "--out", tmp_path / "two", *options, by="torchrun")
    assert done.returncode == 0, done.stderr
    swsp("train", "--out", tmp_path / "one", *options)
    one, two = metrics(tmp_path / "one"), metrics(tmp_path / "two")
    assert two["train"]["loss"] == pytest.approx(one["train"]["loss"], abs=1e-4)
    assert two["test"] == pytest.approx(one["test"], rel=0.02, abs=5e-3)


def test_an_entity_with_several_types_answers_the_relations_of_each(tmp_path):
    triples = [("film", "by", "director"), ("film", "stars", "actor")]
    write_triples(tmp_path / "graph/train.tsv", [*triples, ("both", "knows", "actor")])
    types = [
        ("film", "Film"),
        ("director", "Director"),
        ("actor", "Actor"),
        ("both", "Director|Writer"),
        ("both", "Actor"),
    ]
    settings = {"data.types": write_triples(tmp_path / "types.tsv", types), "train.max_steps": 1}
    model = dist_swsp.train(tmp_path / "graph", tmp_path / "run", settings=settings)
    for _, relation, answer in triples:
        results = model.predict("film", relation, include_known=True)["results"]
        assert {result["name"] for result in results} == {answer, "both"}
