import numpy as np
import pandas as pd
import pytest
from helpers import about, launch, named_records, swsp, write_triples

import dist_swsp
from dist_swsp.data.dataset import SPLITS
from dist_swsp.tasks.datasets import open_dataset

QUICK = {"model.spaces": "P4,D4,E4", "train.epochs": 2, "train.negatives": 16, "model.init_scale": 0.1}
QUICK |= {"train.evidence": False}  # a new gate would change the scores of frozen rows


def grown(task):
    """Yesterday's table and today's, whose new names sort among the old; and a record of each day."""
    rng = np.random.default_rng(0)
    if task == "text":
        rows = [(about(i % size, rng), f"c{i % size}") for size in (9, 14) for i in range(300)]
    else:
        draws = np.vstack([2 * rng.integers([150, 2, 150], size=(300, 3)), rng.integers([300, 4, 300], size=(900, 3))])
        rows = [tuple(map(str, row if task == "kg" else row[::2])) for row in draws]
    table = pd.DataFrame(rows, columns={"kg": [*"hrt"], "rec": ["user", "item"], "text": ["text", "label"]}[task])
    return table[:300], table


@pytest.mark.parametrize(
    ("task", "more"),
    [
        ("kg", {}),
        ("kg", {"train.optimizer": "adam"}),
        ("rec", {"model.user": "id"}),
        ("text", {"model.shared_tables": False}),
    ],
)
def test_frozen_rows_keep_their_scores_and_new_names_learn(tmp_path, task, more):
    before, after = grown(task)
    first = dist_swsp.train(before, tmp_path / "first", task=task, settings=QUICK | more)
    second = dist_swsp.train(
        after, tmp_path / "second", settings={"train.warm_start": first.path, "train.freeze": True}
    )
    assert second.settings.model == first.settings.model
    assert second.score(before) == pytest.approx(first.score(before), abs=1e-5)
    assert second.metrics["protocol"]["test"]["seen_by_warm_start"] == 0
    longer = dist_swsp.train(out=second.path, settings={"train.epochs": 4}, resume=True)
    assert longer.score(before) == pytest.approx(first.score(before), abs=1e-5)
    assert longer.score(after[300:]) != pytest.approx(second.score(after[300:]), abs=1e-3)


def test_the_measured_model_has_never_seen_what_is_held_out(tmp_path):
    """The graph is so sparse that yesterday's split had to give held-out pairs back to train."""
    before, after = grown("kg")
    first = dist_swsp.train(before, tmp_path / "first", settings=QUICK | {"data.holdout": 0.2})
    trained = named_records(open_dataset(first.path / "data"), ["train"])
    still = {"train.warm_start": first.path, "train.lr": 1e-9, "train.refit": False}
    second = dist_swsp.train(after, tmp_path / "second", settings=still)
    assert not trained & named_records(open_dataset(second.path / "data"), SPLITS[1:])
    measured = dist_swsp.train(
        before, tmp_path / "measured", settings=QUICK | {"data.holdout": 0.2, "train.refit": False}
    )
    assert second.embed(before["h"]) == pytest.approx(measured.embed(before["h"]), abs=1e-5)
    own = dist_swsp.train({"train": after[300:], "test": before}, tmp_path / "own", settings=still)
    assert own.metrics["protocol"]["test"]["seen_by_warm_start"] == len(trained)


def test_ranks_take_their_own_rows_and_another_model_is_refused(tmp_path):
    before, after = grown("kg")
    first = dist_swsp.train({"train": before}, tmp_path / "first", settings=QUICK)
    data = write_triples(tmp_path / "all.tsv", after.to_numpy())
    options = "--data", data, "--out", tmp_path / "second", "--warm-start", first.path
    assert "model.k was 2 and is now 1" in swsp("train", *options, "model.k=1", fails=True).stderr
    done = launch(2, "launch/train.py", *options, "train.freeze=true", by="torchrun")
    assert done.returncode == 0, done.stderr
    assert dist_swsp.load(tmp_path / "second").score(before) == pytest.approx(first.score(before), abs=1e-5)


@pytest.mark.parametrize(("task", "more"), [("kg", {}), ("rec", {}), ("text", {}), ("text", {"data.pairing": "words"})])
def test_what_any_forerunner_trained_on_stays_in_train_or_is_counted(tmp_path, task, more):
    before, after = grown(task)
    chain = [dist_swsp.train({"train": before}, tmp_path / "0", task=task, settings=QUICK | more)]
    for data in {"train": after[300:]}, after, {"train": after[300:], "test": before}:
        settings = {"train.warm_start": chain[-1].path, "seed": len(chain), "train.max_steps": 1}
        chain.append(dist_swsp.train(data, tmp_path / str(len(chain)), settings=settings))
    assert "test" not in chain[2].metrics  # all of it has been trained on
    assert chain[3].metrics["protocol"]["test"]["seen_by_warm_start"] > 280


def test_a_prepared_datasets_settings_carry_over_and_a_lost_forerunner_costs_nothing(tmp_path):
    before, after = grown("kg")
    dataset = dist_swsp.prepare(before, tmp_path / "data", settings={"data.relations": "2"})
    first = dist_swsp.train(dataset, tmp_path / "first", settings=QUICK)
    second = dist_swsp.train(after, tmp_path / "second", settings={"train.warm_start": first.path})
    first.path.rename(tmp_path / "moved")
    assert "is gone" in swsp("train", "--out", second.path, "--resume", "train.epochs=9", fails=True).stderr
    assert second.metrics["protocol"]["relations"] == ["2"]


def test_texts_must_be_tokenised_as_before(tmp_path):
    first = dist_swsp.train(grown("text")[0], tmp_path / "first", task="text", settings={"train.max_steps": 1})
    with pytest.raises(dist_swsp.UserError, match="ngrams was 1"):
        dist_swsp.train(grown("text")[1], settings={"train.warm_start": first.path, "data.ngrams": 2})
