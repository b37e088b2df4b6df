"""`swsp complete` finds a graph's missing triples, and `swsp verify` judges given ones."""

import json

import numpy as np
import pytest
from helpers import swsp, write_lines, write_triples

import dist_swsp
from dist_swsp.tasks.graph import completion

PEOPLE = 300


@pytest.fixture(scope="module")
def couples(tmp_path_factory):
    """Marriage is symmetric, but 20 marriages are stated only one way. Return the run, the data and those."""
    folder, rng = tmp_path_factory.mktemp("couples"), np.random.default_rng(0)
    married = [(f"p{i}", "married", f"p{i ^ 1}") for i in range(PEOPLE)]
    missing, valid = married[:40:2], married[40:160:2]
    noise = sorted({(f"p{a}", "met", f"p{b}") for a, b in rng.integers(PEOPLE, size=(900, 2))})
    train = [triple for triple in married if triple not in missing + valid] + noise[60:]
    write_triples(folder / "raw/train.txt", train)
    write_triples(folder / "raw/valid.txt", valid + noise[:60])
    swsp("train", "--data", folder / "raw", "--out", folder / "run", "model.spaces=E8", "train.epochs=3")
    return folder / "run", {*train, *valid, *noise}, set(missing)


def rows(*arguments):
    return [json.loads(line) for line in swsp(*arguments, "--json").stdout.splitlines()]


def triple(row):
    return row["head"], row["relation"], row["tail"]


def test_it_lists_the_missing_triples_first_and_never_a_known_one(couples):
    run, known, missing = couples
    found = rows("complete", run, "-k", 200, "--relation", "married")

    assert set(map(triple, found[:20])) == missing
    assert len(set(map(triple, found)) - known) == 200
    for key in "score", "probability":
        assert [row[key] for row in found] == sorted((row[key] for row in found), reverse=True)
    assert "<-[married]-" in found[0]["evidence"][0]["text"]
    of_any_relation = dist_swsp.load(run).complete(200)
    assert set(map(triple, of_any_relation[:20])) == missing
    assert not set(map(triple, of_any_relation)) & known


def test_a_survey_by_the_rules_finds_them_among_many_queries(couples, monkeypatch):
    monkeypatch.setattr(completion, "ASKED", 60)
    assert set(map(triple, rows("complete", couples[0], "-k", 20, "--relation", "married"))) == couples[2]


def test_it_lists_the_relations_between_two_entities(couples):
    run = couples[0]
    assert [row["relation"] for row in rows("complete", run, "--head", "p0", "--tail", "p1")] == ["married", "met"]
    assert [row["relation"] for row in rows("complete", run, "--head", "p1", "--tail", "p0")] == ["met"]
    assert "Nearest" in swsp("complete", run, "--relation", "maried", fails=True).output


def test_verify_agrees_with_complete_and_marks_what_it_cannot_judge(couples, tmp_path):
    (best,) = rows("complete", couples[0], "-k", 1)
    asked = write_triples(tmp_path / "asked.tsv", [triple(best), ("p0", "married", "p77"), ("nobody", "met", "p0")])
    found = rows("verify", couples[0], asked)
    assert [row["true"] for row in found] == [True, False, None]
    assert found[0]["probability"] == pytest.approx(best["probability"], abs=1e-4)
    assert dist_swsp.load(couples[0]).verify([("p0", "married", "p77")], threshold=0)[0]["true"]


def test_examples_give_the_probabilities(couples, tmp_path):
    run, _, missing = couples
    examples = [f"{h}\t{r}\t{t}\t1" for h, r, t in missing] + [f"p{i}\tmarried\tp{i + 50}\t0" for i in range(20)]
    path = write_lines(tmp_path / "examples.tsv", ["head\trelation\ttail\tlabel", *examples])
    found = rows("verify", run, path, "--examples", path)
    assert [row["true"] for row in found] == [True] * 20 + [False] * 20
    assert np.mean([row["probability"] for row in found]) == pytest.approx(0.5, abs=0.05)
    only_true = write_triples(tmp_path / "true.tsv", missing)
    assert "both true and false" in swsp("verify", run, path, "--examples", only_true, fails=True).output
