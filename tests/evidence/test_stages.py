"""The rehearsal, the refit, warm starts, several ranks, and jobs that are cut short."""

import json
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, launch, metrics, named_records, stored_arrays, swsp, write_lines
from worlds import BRIEF, WORLDS, results

import dist_swsp
from dist_swsp.evidence import store
from dist_swsp.runs.run import Run
from dist_swsp.tasks.graph.evidence import paths
from dist_swsp.training import gating, rehearsal
from dist_swsp.training.learner import Learner

GRAPH = WORLDS["graph"].unsplit()  # it has every stage: a rehearsal, a gate, counts, and a refit with its own counts


def arrays(run):
    return {f"{file.parent.name}/{file.name}": np.load(file) for file in run.glob("evidence/*/*.npy")}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return GRAPH.train(tmp_path_factory.mktemp("unbroken"))


@pytest.fixture
def slices(monkeypatch):
    """Collects the records of each rehearsal, as those that it trains on and those that it holds out."""
    found, create = [], rehearsal._create

    def noted(run, folder):
        create(run, folder)
        found.append([named_records(Run(folder).dataset, [split]) for split in ("train", rehearsal.SLICE)])

    monkeypatch.setattr(rehearsal, "_create", noted)
    return found


def test_without_a_validation_split_the_gate_learns_from_a_slice_of_train(world, tmp_path):
    found = world.only("train", "test").train(tmp_path).metrics
    key = "map" if world.task == "rec" else "mrr"
    assert found["evidence"]["fitted_on"] == "a slice of train"
    assert found["test"][key] > found["embeddings"]["test"][key] + 0.05
    assert sorted(folder.name for folder in (tmp_path / "run/evidence").iterdir()) == ["gate", "measured"]


@pytest.mark.parametrize("name", ["graph", "log"])
def test_the_slice_is_taken_out_of_train_and_has_no_name_of_its_own(world, tmp_path, slices):
    model = world.only("train", "test").train(tmp_path)
    ((kept, held),) = slices
    assert held
    assert sorted([*kept, *held]) == sorted(world.splits["train"])
    assert {name for record in held for name in record} <= {name for record in kept for name in record}
    assert named_records(Run(model.path).dataset, ["train"]) == set(world.splits["train"])


def test_the_slice_has_no_label_of_its_own(tmp_path, monkeypatch):
    sheets, fitted, world = [], gating.fitted, WORLDS["labels"]
    monkeypatch.setattr(gating, "fitted", lambda sheet, *rest: sheets.append(sheet) or fitted(sheet, *rest))
    lines = [(text, label if i % 3 else f"rare{i}") for i, (text, label) in enumerate(world.records)]
    world.only("train").changed(train=lines).train(tmp_path)
    assert sheets[0].columns["uses"].min() > 0


def test_with_times_the_slice_has_the_latest_interactions(tmp_path, slices):
    starts = enumerate(np.random.default_rng(0).integers(150, size=200))
    times = {(f"u{user}", f"i{(at + time) % 150}"): time for user, at in starts for time in range(8)}
    write_lines(tmp_path / "raw/train.csv", ["user,item,time", *(f"{u},{i},{time}" for (u, i), time in times.items())])
    model = dist_swsp.train(tmp_path / "raw", tmp_path / "run", task="rec", settings=BRIEF)
    ((kept, held),) = slices
    assert held
    assert all(times[one] > times[other] for one in held for other in kept if other[0] == one[0])
    assert model.predict(items=["i20", "i21", "i22", "i23"])["results"][0]["name"] == "i24"


def test_a_rehearsal_leaves_the_model_as_it_was(unbroken, tmp_path):
    plain = GRAPH.train(tmp_path, {"train.evidence": False})
    assert unbroken.metrics["embeddings"] == plain.metrics["embeddings"]
    np.testing.assert_equal(*({k: v.numpy() for k, v in stored_arrays(m.path).items()} for m in (unbroken, plain)))


def test_the_refit_counts_all_of_the_data_and_the_metrics_do_not(unbroken):
    run = Run(unbroken.path)
    head, relation, tail = min(triple for triple in named_records(run.dataset, ["test"]) if triple[1] == "lives_in")
    reasons = unbroken.explain(head, relation, tail)["results"][0]["evidence"]
    degree = sum(tail in triple for triple in GRAPH.records)
    assert any(re.search(rf"of its {degree} triples", reason["text"]) for reason in reasons)
    assert json.loads(swsp("eval", run.path, "--json").stdout)["mrr"] == pytest.approx(unbroken.metrics["test"]["mrr"])
    assert unbroken.metrics["test"]["mrr"] < 0.4  # most held-out pairs cannot be guessed


@pytest.mark.parametrize("name", ["log", "labels"])
def test_the_refit_counts_and_offers_every_answer(world, tmp_path):
    model = world.unsplit().train(tmp_path)
    assert model.metrics["evidence"]["used"]
    found = results(model, world.sample()[0][:1], include_known=True)[0]
    assert set(found) == {record[-1] for record in world.records}
    counted = (store.read(Run(model.path).counts(refit), Run(model.path).id)[0] for refit in (False, True))
    totals = [some["popularity" if world.task == "rec" else "uses"].sum() for some in counted]
    assert totals == [Run(model.path).dataset.sizes["train"], len(world.records)]


def test_a_typed_graph_is_offered_only_answers_of_the_right_type(tmp_path):
    world = WORLDS["graph"]
    model = world.train(tmp_path, {"data.type_separator": "::"})
    wanted, known = world.answers("test"), world.answers(*world.splits)
    assert model.metrics["evidence"]["used"]
    ranks = []
    for query, found in zip(wanted, results(model, list(wanted), include_known=True), strict=True):
        assert {name.partition("::")[0] for name in found} == {wanted[query][0].partition("::")[0]}
        rivals = np.array([score for name, score in found.items() if name not in known[query]])
        ranks += [1 + (rivals > found[answer]).sum() + (rivals == found[answer]).sum() / 2 for answer in wanted[query]]
    assert np.mean(1 / np.array(ranks)) == pytest.approx(model.metrics["test"]["mrr"], rel=2e-3)


def test_a_warm_start_gets_its_own_counts_and_gate(world, model, tmp_path):
    more = world.changed(train=world.splits["train"] + world.splits["test"][::2], test=world.splits["test"][1::2])
    warm = more.train(tmp_path, {"train.warm_start": model.path})
    key = "map" if world.task == "rec" else "mrr"
    assert warm.metrics["test"][key] > warm.metrics["embeddings"]["test"][key]
    assert store.read(Run(warm.path).counts(refit=False), Run(warm.path).id)[0]


def test_a_warm_start_rehearses_without_the_weights_that_have_seen_the_slice(unbroken, tmp_path, monkeypatch):
    settings, create = [], rehearsal._create
    monkeypatch.setattr(rehearsal, "_create", lambda run, to: create(run, to) or settings.append(Run(to).settings))
    warm = GRAPH.train(tmp_path, {"train.warm_start": unbroken.path})
    assert warm.metrics["evidence"]["fitted_on"] == "a slice of train"
    assert [one.train.warm_start for one in settings] == [None]


def test_a_longer_run_gets_a_new_gate(model_of, tmp_path):
    run = shutil.copytree(model_of("labels").path, tmp_path / "run")
    before = Run(run).fitted().calibrations
    swsp("train", "--resume", "--out", run, "train.epochs=5")
    assert Run(run).fitted().calibrations != before
    assert json.loads(swsp("eval", run, "--json").stdout) == pytest.approx(metrics(run)["test"])


def test_resuming_takes_the_evidence_away_and_adds_it_again(unbroken, tmp_path):
    run = shutil.copytree(unbroken.path, tmp_path / "run")
    swsp("train", "--resume", "--out", run, "train.evidence=false")
    assert metrics(run)["test"] == unbroken.metrics["embeddings"]["test"]
    swsp("train", "--resume", "--out", run, "train.evidence=true")
    assert metrics(run)["test"] == unbroken.metrics["test"]
    np.testing.assert_equal(arrays(run), arrays(unbroken.path))


def test_two_ranks_give_what_one_gives(unbroken, model_of, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}:{ROOT / 'tests'}")
    worlds = WORLDS | {"graph": GRAPH}
    for name, world in worlds.items():
        world.write(tmp_path / name / "raw")
    done = launch(2, __file__, tmp_path, by="torchrun")
    assert done.returncode == 0, done.stderr
    fitted = "^gate|/regression"  # their rounding depends on the threads, so only the metrics check them
    for name in worlds:
        one, two = (unbroken if name == "graph" else model_of(name)).path, tmp_path / name / "run"
        expected, found = ({k: v for k, v in arrays(run).items() if not re.search(fitted, k)} for run in (one, two))
        np.testing.assert_equal(found, expected)
        assert metrics(two)["test"] == pytest.approx(metrics(one)["test"], rel=0.01)


def assert_finishes_the_same(run, unbroken):
    swsp("train", "--resume", "--out", run)
    np.testing.assert_equal(arrays(run), arrays(unbroken.path))
    assert metrics(run)["test"] == unbroken.metrics["test"]
    assert metrics(run)["train"]["resumed_from"] in (0, unbroken.metrics["train"]["steps"])
    assert sorted(folder.name for folder in (run / "evidence").iterdir()) == ["gate", "measured", "refit"]


STAGES = {
    "the rehearsal": (Learner, "update", None),  # its second step
    "its counting": (paths, "count", 1),
    "the gate": (gating, "fitted", 1),
    "the counting": (paths, "count", 2),
    "the refit's counting": (paths, "count", 3),
}


@pytest.mark.parametrize("stage", STAGES)
def test_a_request_to_stop_loses_nothing(unbroken, tmp_path, monkeypatch, stage):
    (owner, function, call), calls = STAGES[stage], []
    original, handlers = getattr(owner, function), {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM)}
    call = call or unbroken.metrics["train"]["steps"] + 2

    def signalling(*arguments):
        calls.append(None)
        if len(calls) == call:
            os.kill(os.getpid(), signal.SIGTERM)
        return original(*arguments)

    monkeypatch.setattr(owner, function, signalling)
    try:
        stopped = swsp("train", *GRAPH.arguments(tmp_path), fails=True)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    assert stopped.exit_code == 128 + signal.SIGTERM
    assert f"--resume --out {tmp_path / 'run'} to continue" in stopped.stderr
    assert "unfinished" in swsp("predict", tmp_path / "run", "--head", "firm::1", "--relation", "is_in").stderr
    assert_finishes_the_same(tmp_path / "run", unbroken)


def test_a_kill_before_any_folder_is_complete_loses_nothing(unbroken, tmp_path, monkeypatch):
    """A copy of the run is what a kill at that moment would leave, since nothing in it has been cleaned up."""
    copies, write = [], store.write_json

    def copying(*arguments):
        copies.append(shutil.copytree(tmp_path / "run", tmp_path / f"killed{len(copies)}"))
        write(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(store, "write_json", copying)
        GRAPH.train(tmp_path)
    assert len(copies) == 4  # the rehearsal's counts, the gate, the counts, and the refit's
    for run in copies:
        assert dist_swsp.load(run).predict("firm::1", "is_in")["results"]
        assert_finishes_the_same(run, unbroken)


if __name__ == "__main__":
    for name, world in (WORLDS | {"graph": GRAPH}).items():
        raw = Path(sys.argv[-1], name, "raw")
        data = raw / "all.txt" if "all" in world.splits else raw
        dist_swsp.train(data, raw.with_name("run"), task=world.task, settings=BRIEF | world.settings)
