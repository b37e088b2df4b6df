"""Types, chosen relations and supplied negatives, against ranks that are worked out from `score`."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import CPU, launch, named_records, swsp, write_triples

import dist_swsp
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.loader import Loader
from dist_swsp.tasks.datasets import open_dataset
from dist_swsp.tasks.defaults import load_settings
from dist_swsp.tasks.registry import problem_for

SIZES = {"Drug": 40, "Gene": 300, "Disease": 12}
ENDS = {"binds": ("Drug", "Gene"), "treats": ("Drug", "Disease"), "causes": ("Gene", "Disease")}
QUICK = {"model.spaces": "P8,D8,E8", "train.max_steps": 20, "train.negatives": 32}
PREFIX = {"data.type_separator": "::"}


@pytest.fixture(scope="module")
def edges():
    rng, rows = np.random.default_rng(0), []
    for relation, kinds in ENDS.items():
        for _ in range(300 if relation == "treats" else 900):
            head, tail = (f"{kind}::{rng.integers(SIZES[kind])}" for kind in kinds)
            rows.append((head, kinds[0], relation, tail, kinds[1]))
    return pd.DataFrame(rows, columns=["head", "head_type", "relation", "tail", "tail_type"])


@pytest.fixture(scope="module")
def model(edges, tmp_path_factory):
    settings = QUICK | PREFIX | {"data.relations": ["treats"], "data.holdout": 0.15}
    return dist_swsp.train(edges, tmp_path_factory.mktemp("typed") / "run", settings=settings)


def rank(scores, own):
    return 1 + (scores > own).sum() + (scores == own).sum() / 2


def test_a_column_a_file_and_a_prefix_give_the_same_types(edges, tmp_path):
    names = pd.concat([edges["head"], edges["tail"]]).unique()
    nodes = pd.DataFrame({"id": names, "name": "x", "kind": [name.split("::")[0] for name in names]})
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    edges.to_csv(tmp_path / "edges.csv", index=False)
    numbered = edges.assign(**{side: edges[side].str.split("::").str[1] for side in ("head", "tail")})
    columns = {"data.type_columns": ["head_type", "tail_type"]}
    ways = [(edges, PREFIX), (edges, {"data.types": tmp_path / "nodes.csv"}), (tmp_path / "edges.csv", columns)]
    found = [
        dist_swsp.prepare(data, tmp_path / str(number), settings=settings).facts.model_dump()
        for number, (data, settings) in enumerate([*ways, (numbered, columns | PREFIX)])
    ]
    assert found[0]["types"] == nodes["kind"].value_counts().to_dict()
    assert len({info["fingerprint"] for info in found}) == 1
    assert "data.type_separator=::" in dist_swsp.prepare(edges, tmp_path / "plain").summary()
    with pytest.raises(dist_swsp.UserError, match=r"has the types .* data\.type_separator"):
        dist_swsp.prepare(numbered, tmp_path / "clash", settings=columns)


def test_a_changed_or_incomplete_file_of_types_is_noticed(tmp_path):
    data, types = write_triples(tmp_path / "all.tsv", ["arb"]), write_triples(tmp_path / "types.tsv", ["aX", "bY"])
    command = "inspect", data, f"data.types={types}"
    assert "1 X, 1 Y" in swsp(*command).stdout
    write_triples(types, ["aX"])
    assert "such as 'b', get no type" in swsp(*command, fails=True).stderr


def test_negatives_have_the_answers_type_and_rare_types_get_their_share(model):
    dataset = open_dataset(model.path / "data")
    task = problem_for(load_settings(None, ["train.negatives=64"]), dataset)
    batch = task.batch(next(Loader(dataset.shards(["train"]), 2, 200, 0).batches()), 1, CPU)
    kinds = np.array([name.split("::")[0] for name in dataset.names("entities", range(dataset.entities))])
    targets, negatives = batch.targets.ids.numpy()[:, None], batch.negatives.ids.numpy()
    assert (batch.valid.numpy() == ((kinds[targets] == kinds[negatives]) & (targets != negatives))).all()
    assert batch.valid.sum(1).min() >= 12


def test_only_the_chosen_relation_is_measured_among_its_types(model):
    dataset = open_dataset(model.path / "data")
    known, test, ranks = named_records(dataset), named_records(dataset, ["test"]), []
    assert {relation for _, relation, _ in test} == {"treats"}
    for head, relation, tail in test:
        for query, answer in ((head, relation, None), tail), ((None, relation, tail), head):
            scores = {r["name"]: r["score"] for r in model.predict(*query, k=999, include_known=True)["results"]}
            assert {name.split("::")[0] for name in scores} == {answer.split("::")[0]}
            rivals = [s for name, s in scores.items() if (query[0] or name, relation, query[2] or name) not in known]
            ranks.append(rank(np.array(rivals), scores[answer]))
    assert model.metrics["test"]["mean_rank"] == pytest.approx(np.mean(ranks))
    assert model.metrics["by_relation"]["test"] == {"treats": model.metrics["test"]}
    protocol = model.metrics["protocol"]
    assert (protocol["relations"], protocol["test"]["candidates"]) == (["treats"], "entities of the relation's types")
    assert np.isnan(model.score([("Drug::1", "treats", "Drug::2"), ("Disease::1", "treats", "Disease::2")])).all()
    assert model.predict("Gene::1", "treats")["untrained"]


def test_eval_ranks_chosen_relations(trained):
    everything = json.loads(swsp("eval", trained, "--by-relation", "--json").stdout)["by_relation"]
    found = json.loads(swsp("eval", trained, "--relation", "tree/parent", "--json").stdout)
    assert found == pytest.approx(everything["tree/parent"])
    assert "Nearest: 'tree/parent'" in swsp("eval", trained, "--relation", "tree/parnet", fails=True).stderr


def test_an_unknown_chosen_relation_is_refused_and_a_number_is_a_name(tmp_path):
    data = write_triples(tmp_path / "all.tsv", [("a", "007", "b"), ("a", "7", "c")])
    assert "Only '007' is" in swsp("prepare", data, "--out", tmp_path / "a", "data.relations=[007]").stdout
    assert "Nearest: '007'" in swsp("prepare", data, "--out", tmp_path / "b", "data.relations=0007", fails=True).stderr


def test_supplied_negatives_are_the_only_rivals_on_any_layout(tmp_path):
    rng = np.random.default_rng(0)
    triples = pd.DataFrame(rng.integers([50, 3, 50], size=(900, 3)), columns=["head", "relation", "tail"])
    lists = {
        side: [rng.integers(50, size=rng.integers(1, 30)) for _ in range(300)] for side in ("head_neg", "tail_neg")
    }
    test = triples[600:].assign(**lists)
    model = dist_swsp.train(
        dict(zip(SPLITS, [triples[:500], triples[500:600], test], strict=True)), tmp_path / "run", settings=QUICK
    )
    ranks = []
    for head, relation, tail, heads, tails in test.itertuples(index=False):
        for query, answer, rivals in ((head, relation, None), tail, tails), ((None, relation, tail), head, heads):
            scores = {int(r["name"]): r["score"] for r in model.predict(*query, k=50, include_known=True)["results"]}
            ranks.append(rank(np.array([scores[name] for name in rivals]), scores[answer]))
    assert model.metrics["test"]["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)))
    candidates = [model.metrics["protocol"][split]["candidates"] for split in SPLITS[1:]]
    assert candidates == ["all entities", "supplied negatives"]
    done = launch(2, "launch/eval.py", model.path, "--json", by="torchrun")
    assert json.loads(done.stdout) == pytest.approx(model.metrics["test"])
