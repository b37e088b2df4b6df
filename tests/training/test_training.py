import json
import weakref

import pytest
import torch
from helpers import SMALL, metrics, stored_arrays, swsp, weights, write_triples
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dist_swsp.ranking.metrics import Metrics
from dist_swsp.runs.run import Run
from dist_swsp.tasks.graph import synthetic
from dist_swsp.tasks.graph.problem import Links
from dist_swsp.training import fit
from dist_swsp.training.learner import Learner


def train(out, *arguments, fails=False):
    return swsp("train", "--out", out, *SMALL, "train.evidence=false", *arguments, fails=fails)


def test_the_generated_graph_is_learned(trained):
    assert metrics(trained)["embeddings"]["test"]["mrr"] > 0.5


@pytest.mark.parametrize("loss", ["logistic", "softmax", "full_softmax"])
def test_the_other_losses_learn(tmp_path, loss):
    train(tmp_path / "run", f"train.loss={loss}", "train.max_steps=100", "train.lr=0.3", "train.valid_every=9")
    assert metrics(tmp_path / "run")["valid"]["mean_rank"] < 200  # chance is 480


def test_by_default_every_space_carries_weight(tmp_path):
    swsp("train", "--out", tmp_path / "run", "train.max_steps=150", "train.valid_every=9", "train.evidence=false")
    events = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload()
    shares = [events.Scalars(tag)[-1].value for tag in events.Tags()["scalars"] if tag.startswith("importance/")]
    assert len(shares) == 5
    assert min(shares) > 0.1


def test_the_dashboard_has_every_series(trained):
    events = EventAccumulator(str(trained / "tensorboard")).Reload()
    spaces = "0_P16", "1_D16", "2_E16"

    def last(tag):
        return events.Scalars(tag)[-1].value

    for series in "load", "importance":
        assert sum(last(f"{series}/{space}") for space in spaces) == pytest.approx(1)
    assert last("curvature/0_P16") < last("curvature/2_E16") == 0 < last("curvature/1_D16")
    assert last("balance/max_to_mean_per_space") == pytest.approx(3 * max(last(f"load/{space}") for space in spaces))
    assert (last("balance/max_to_mean_per_rank"), last("train/bytes_exchanged_per_step")) == (1, 0)
    assert 0 < last("balance/gate_entropy") < 1.0987  # ln 3
    assert last("train/loss") < events.Scalars("train/loss")[0].value
    assert min(last("train/samples_per_s"), last("valid/mrr")) > 0
    assert last("test/mrr") == pytest.approx(metrics(trained)["test"]["mrr"])
    assert len(events.Images("routing/relation_to_space")) == 2


def test_early_stopping_keeps_the_best_model(tmp_path):
    """A random graph has nothing to learn, so validation soon stops improving."""
    triples = torch.randint(80, (900, 3), generator=torch.Generator().manual_seed(0)) % torch.tensor([80, 2, 80])
    data = write_triples(tmp_path / "all.tsv", triples.tolist())
    settings = "train.epochs=500", "train.valid_every=1", "train.patience=4", "train.refit=false"
    train(tmp_path / "run", "--data", data, *settings)
    found = metrics(tmp_path / "run")
    curve = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload().Scalars("valid/mrr")
    best = max(curve, key=lambda point: point.value)
    assert best == curve[-5]
    assert (found["train"]["best_step"], found["train"]["steps"]) == (best.step, curve[-1].step)
    assert found["valid"]["mrr"] == pytest.approx(best.value, rel=0.05)  # which also hides the test split's answers
    assert json.loads(swsp("eval", tmp_path / "run", "--json").stdout) == found["test"]


def test_max_steps_is_exact_and_old_checkpoints_are_pruned(tmp_path):
    train(tmp_path / "run", "train.max_steps=11", "train.checkpoint_every=3")
    assert sorted(path.name for path in (tmp_path / "run/checkpoints").iterdir()) == ["step-11", "step-9"]


def test_our_own_split_is_refitted_for_prediction_but_never_for_evaluation(tmp_path):
    data = write_triples(tmp_path / "all.tsv", synthetic.edges())
    assert "Refitting on all" in train(tmp_path / "run", "--data", data, "train.epochs=2").stderr
    train(tmp_path / "plain", "--data", data, "train.epochs=2", "train.refit=false")
    run, found = Run(tmp_path / "run"), metrics(tmp_path / "run")
    assert run.serving().path.parent == run.refit
    epochs = 2 * found["train"]["best_step"] / found["train"]["steps"]
    assert run.serving().progress["samples"] == epochs * 2 * sum(run.dataset.sizes.values())
    assert json.loads(swsp("eval", run.path, "--json").stdout) == found["test"] == metrics(tmp_path / "plain")["test"]
    assert "refit" not in metrics(tmp_path / "plain")


def test_test_triples_reach_neither_the_weights_nor_the_choice_of_model(tmp_path):
    rivals = [(0, 0, i) for i in range(3, 20)]  # as known answers, they would make validation perfect
    for name, test in ("a", [(0, 1, 5), ("new", 1, 7)]), ("b", [(3, 1, "new"), *rivals]):
        write_triples(tmp_path / name / "train.txt", ((i, i % 2, (i + 1) % 20) for i in range(20)))
        write_triples(tmp_path / name / "valid.txt", [(0, 0, 2)])
        write_triples(tmp_path / name / "test.txt", test)
        train(tmp_path / f"run-{name}", "--data", tmp_path / name, "train.epochs=4")
    torch.testing.assert_close(stored_arrays(tmp_path / "run-a"), stored_arrays(tmp_path / "run-b"), atol=0, rtol=0)
    assert len({Run(tmp_path / f"run-{name}").measured().progress["best_mrr"] for name in "ab"}) == 1


def test_a_flat_validation_curve_stops_the_run(tmp_path):
    rates = [f"train.{rate}=1e-30" for rate in ("lr", "relation_lr", "gate_lr")]
    train(tmp_path / "run", *rates, "train.batch_size=9999", "train.valid_every=1", "train.patience=2")
    assert metrics(tmp_path / "run")["train"]["steps"] == 3


@pytest.mark.parametrize(("fall", "steps"), [(0.001, 8), (0.1, 4)])
def test_by_default_only_a_clear_fall_in_validation_stops_the_run(tmp_path, monkeypatch, fall, steps):
    scores = iter([0.5, *[0.5 - fall] * 9])
    monkeypatch.setattr(Links, "evaluate", lambda *_, **__: Metrics({"mrr": next(scores), "queries": 400}))
    train(tmp_path / "run", "train.batch_size=9999", "train.valid_every=1", "train.epochs=8")
    assert (metrics(tmp_path / "run")["train"]["steps"], metrics(tmp_path / "run")["train"]["best_step"]) == (steps, 1)


def test_the_first_model_is_freed_before_the_refit(tmp_path, monkeypatch):
    models = []

    class Watched(Learner):
        def __init__(self, model, *rest):
            assert not any(earlier() for earlier in models)
            models.append(weakref.ref(model))
            super().__init__(model, *rest)

    monkeypatch.setattr(fit, "Learner", Watched)
    train(tmp_path / "run", "--data", write_triples(tmp_path / "all.tsv", synthetic.edges()), "train.epochs=1")
    assert len(models) == 2


def test_an_existing_run_is_never_overwritten(trained):
    before = metrics(trained)
    assert "never overwritten" in train(trained, fails=True).stderr
    assert metrics(trained) == before


@pytest.mark.parametrize(("step", "message"), [(5, "loss became NaN"), (8, "holds a NaN")])
def test_a_nan_fails_the_run_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch, step, message):
    class Poisoned(Learner):
        def update(self, number, rate):
            super().update(number, rate)
            if number == step:
                weights(self.model)["space1.entities.vector"].fill_(torch.nan)

    monkeypatch.setattr(fit, "Learner", Poisoned)
    assert message in train(tmp_path / "run", "train.max_steps=20", "train.checkpoint_every=4", fails=True).stderr
    assert [path.name for path in (tmp_path / "run/checkpoints").iterdir()] == ["step-4"]
    assert not (tmp_path / "run/metrics.json").exists()
    assert 0 < json.loads(swsp("eval", tmp_path / "run", "--json").stdout)["mrr"] < 0.5


def test_a_run_that_diverges_says_so(tmp_path):
    assert "NaN" in train(tmp_path / "run", "train.lr=1e30", "train.max_steps=10", fails=True).stderr
