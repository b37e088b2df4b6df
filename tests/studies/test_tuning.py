import json

import optuna
import pytest
import yaml
from helpers import metrics, named_triples, swsp, write_triples
from optuna.storages.journal import JournalFileBackend, JournalStorage

from dist_swsp.parallel.interrupts import Stopped
from dist_swsp.studies import tuning

FIXED = "model.spaces=P8", "train.epochs=4", "train.negatives=16", "train.batch_size=1024"


def trials(out):
    study = optuna.load_study(study_name="swsp", storage=JournalStorage(JournalFileBackend(str(out / "trials.jsonl"))))
    return [(trial.state.name, trial.params, trial.value) for trial in study.trials if trial.state.name != "FAIL"]


@pytest.fixture
def search(tmp_path):
    (tmp_path / "search.yaml").write_text(
        "train: {lr: {low: 1e-4, high: 1, log: true}, epochs: [1], loss: [bpr, softmax]}"
    )
    return "--search", tmp_path / "search.yaml", *FIXED


def test_a_search_prunes_resumes_ignores_test_and_writes_its_best(graph, search, tmp_path, monkeypatch):
    for folder, test in ("one", slice(None)), ("two", slice(5)):
        for split in "train", "valid":
            write_triples(tmp_path / folder / f"{split}.tsv", named_triples(graph, [split]))
        write_triples(tmp_path / folder / "test.tsv", named_triples(graph, ["test"])[test])
    swsp("tune", "--data", tmp_path / "one", "--out", tmp_path / "whole", "--trials", 10, *search)
    broken = "tune", "--data", tmp_path / "two", "--out", tmp_path / "broken", *search
    swsp(*broken, "--trials", 7)
    with monkeypatch.context() as patch:
        patch.setattr(tuning.TrialFit, "_validate", lambda _: (_ for _ in ()).throw(Stopped(15)))
        assert "Repeat the command" in swsp(*broken, "--trials", 10, fails=True).stderr
    swsp(*broken, "--trials", 10)
    found = trials(tmp_path / "whole")
    assert found == trials(tmp_path / "broken")
    assert {state for state, *_ in found} == {"COMPLETE", "PRUNED"}

    recipe = tmp_path / "whole/recipe.yaml"
    assert yaml.safe_load(recipe.read_text())["train"]["epochs"] == 4
    swsp("train", "--data", tmp_path / "one", "--config", recipe, "--out", tmp_path / "run")
    best = tmp_path / f"run/checkpoints/step-{metrics(tmp_path / 'run')['train']['best_step']}/state.json"
    assert json.loads(best.read_text())["progress"]["best_mrr"] == max(value for *_, value in found)
    assert "seed was 0" in swsp(*broken, "seed=1", fails=True).stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {lr: 3}", "needs a list"),
        ("train: {rl: [1]}", "Unknown setting"),
        ("data: {holdout: [0.1]}", "cannot be"),
    ],
)
def test_a_bad_search_is_refused_before_it_starts(tmp_path, text, message):
    (tmp_path / "search.yaml").write_text(text)
    assert message in swsp("tune", "--out", tmp_path / "out", "--search", tmp_path / "search.yaml", fails=True).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("task", ["kg", "rec", "text"])
def test_each_task_has_a_search(tmp_path, task):
    rows = [(f"a{i % 23}", f"r{i % 2}", f"b{i % 19}") for i in range(400)]
    rows = {"kg": rows, "rec": [row[::2] for row in rows], "text": [(f"__label__{r} {a} {b}",) for a, r, b in rows]}
    data = write_triples(tmp_path / "all.txt", rows[task])
    swsp("tune", "--task", task, "--data", data, "--out", tmp_path / "out", "--trials", 3, "train.epochs=1")
    assert [state for state, *_ in trials(tmp_path / "out")] == ["COMPLETE"] * 3


@pytest.mark.parametrize("given", ["--config=fb15k-237", "model.k=2"])
def test_the_shipped_search_keeps_the_users_spaces(tmp_path, given):
    swsp("tune", "--out", tmp_path, "--trials", 2, given, "train.max_steps=1", "train.negatives=4")
    assert {"train.lr", "model.spaces"} & set(trials(tmp_path)[1][1]) == {"train.lr"}
