"""The gate learns from held-out records, and nothing gives their answers away."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import swsp
from worlds import WORLDS, divided, results, shuffled

import dist_swsp
from dist_swsp.evidence.gate import Gate
from dist_swsp.runs.run import Run
from dist_swsp.training import gating


def stored(model):
    """Return the bytes of a run's counts and gate, and its calibrations."""
    files = {f"{file.parent.name}/{file.name}": file.read_bytes() for file in model.path.glob("evidence/*/*.npy")}
    return files, Run(model.path).fitted().calibrations


def test_the_test_split_has_no_say(world, model, tmp_path):
    other = world.changed(test=shuffled(world.only("test")).records[:100]).train(tmp_path)
    assert other.metrics["test"] != model.metrics["test"]
    assert stored(other) == stored(model)


@pytest.mark.parametrize("name", ["graph", "labels", "documents"])  # a user's query is all of their items
def test_a_score_does_not_depend_on_which_candidate_is_right(world, model, tmp_path):
    unaware = world.only("train", "valid").train(tmp_path)
    records = world.splits["test"]
    assert unaware.score(records) == pytest.approx(model.score(records), abs=1e-4)


def test_random_data_stays_at_chance(world, tmp_path):
    rng, columns = np.random.default_rng(2), [sorted(set(column)) for column in zip(*world.records, strict=True)]
    if world.task == "kg":
        columns[0] = columns[2] = sorted({*columns[0], *columns[2]})
    drawn = (
        rng.choice(column, len(world.records), replace=world.task != "text" or len(column) < 100) for column in columns
    )
    noise = divided(world.task, zip(*(column.tolist() for column in drawn), strict=True), world.settings)
    metrics = noise.train(tmp_path).metrics
    for split in "valid", "test":
        chance = 10 / (len(noise.splits[split]) if world.searches else len(columns[-1]))
        found = metrics[split]["r@10" if world.task == "rec" else "hits@10"]
        assert found < chance + 3.5 * (chance / metrics[split]["queries"]) ** 0.5


def test_evidence_that_does_not_help_is_left_out(tmp_path, monkeypatch):
    scores, world = Gate.scores, WORLDS["labels"]
    monkeypatch.setattr(Gate, "scores", lambda *arguments: -scores(*arguments))
    model, (queries, _) = world.unsplit().train(tmp_path), world.sample()
    assert not model.metrics["evidence"]["used"]
    assert model.metrics["test"] == model.metrics["embeddings"]["test"]
    assert [folder.name for folder in (model.path / "evidence").iterdir()] == ["gate"]
    plain = dist_swsp.load(model.path, evidence=False)
    assert results(model, queries, "probability") == results(plain, queries, "probability")


def test_validation_is_measured_by_the_gate_that_has_not_seen_it(model_of):
    run = Run(model_of("graph").path)
    gate, random = run.fitted().gate, np.random.default_rng(0)
    columns = {name: random.random(50) for name in (*gate.features, *gate.rising)}
    relations, folds = np.zeros(50, int), np.arange(50) % 2
    crossed, own = (gate.scores(columns, relations, which) for which in (folds, 1 - folds))
    assert (crossed + own) / 2 == pytest.approx(gate.scores(columns, relations), abs=1e-4)
    assert (crossed != own).all()
    assert [run.open_evidence(split=split).crossed for split in ("valid", "test")] == [True, False]


def test_a_direct_link_can_only_raise_a_score(tmp_path):
    """No held-out pair is linked here, as in FB15k-237, so a free gate would learn that a link rules an answer out."""
    world = WORLDS["graph"]
    linked = {frozenset(triple[::2]) for triple in world.splits["train"]}
    held = {split: [t for t in world.splits[split] if frozenset(t[::2]) not in linked] for split in ("valid", "test")}
    run = Run(world.changed(**held).train(tmp_path).path)
    evidence, random = run.open_evidence(), np.random.default_rng(0)
    gate, relations = evidence.gate, random.integers(2 * run.dataset.relations, size=2000)
    columns = {name: random.normal(size=2000) for name in gate.features} | dict.fromkeys(gate.rising, np.zeros(2000))
    assert gate.rising
    for name in gate.rising:
        assert (gate.scores(columns | {name: random.random(2000)}, relations) >= gate.scores(columns, relations)).all()


def test_a_linked_pair_is_still_the_best_answer_after_our_own_split(tmp_path):
    """Our split holds out whole pairs, so only a rehearsal can show that who likes a person knows them."""
    world = WORLDS["graph"]
    missing = [(head, "knows", tail) for head, relation, tail in world.records if relation == "likes"][:40]
    model = replace(world, splits={"all": [t for t in world.records if t not in missing]}).train(tmp_path)
    assert model.metrics["evidence"]["fitted_on"] == "a slice of train"
    best = results(model, [(head, "knows", None) for head, _, _ in missing], k=3)
    assert np.mean([tail in found for (_, _, tail), found in zip(missing, best, strict=True)]) > 0.9


@pytest.mark.parametrize("name", ["graph", "log", "labels"])
def test_names_that_only_held_out_data_has_are_never_proposed(world, tmp_path, monkeypatch):
    def with_new_answers(records):
        return [(*row[:-1], f"new{number % 5}") if number % 3 == 0 else row for number, row in enumerate(records)]

    sheets, fitted = [], gating.fitted
    monkeypatch.setattr(gating, "fitted", lambda sheet, *rest: sheets.append(sheet) or fitted(sheet, *rest))
    model = world.changed(**{split: with_new_answers(world.splits[split]) for split in ("valid", "test")}).train(
        tmp_path
    )
    assert model.metrics["evidence"]["used"]
    offered = {answer for found in results(model, world.sample()[0], include_known=True) for answer in found}
    assert not any(answer.startswith("new") for answer in offered)
    assert sheets[0].pairs.candidates.max() < len(offered)


@pytest.mark.parametrize("name", ["graph", "log", "labels"])
def test_answers_that_train_lacks_gain_nothing_from_the_evidence(world, tmp_path):
    test = [(*row[:-1], f"new{number % 5}") for number, row in enumerate(world.splits["test"])]
    model = world.changed(test=test).train(tmp_path)
    assert model.metrics["evidence"]["used"]
    found = json.loads(swsp("eval", model.path, "--json").stdout)
    key = "r@10" if world.task == "rec" else "hits@10"
    assert found[key] <= model.metrics["embeddings"]["test"][key]
