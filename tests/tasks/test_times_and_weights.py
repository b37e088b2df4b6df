from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import CPU, swsp, write_triples

import dist_swsp
from dist_swsp.data.dataset import SPLITS
from dist_swsp.tasks.datasets import open_dataset
from dist_swsp.tasks.defaults import load_settings
from dist_swsp.tasks.rec.users import history_of, queries_for
from dist_swsp.tasks.registry import problem_for

HEADER = [("user", "item", "timestamp")]
# Each user walks ten steps around a ring of items.
WALKS = [(f"u{user}", f"i{(user + step) % 40:02}", 1000 + step) for user in range(200) for step in range(10)]


def prepared(rows, tmp_path, *options, task="rec"):
    out = tmp_path / f"data{len(list(tmp_path.glob('data*')))}"
    source = write_triples(tmp_path / "log.tsv", rows) if isinstance(rows, list) else rows
    swsp("prepare", source, "--task", task, "--out", out, *options)
    return open_dataset(out)


def column(dataset, name, splits=SPLITS):
    return [value for shard in dataset.shards(splits) for value in pq.read_table(shard)[name].to_pylist()]


def first_batch(dataset, *options):
    problem = problem_for(load_settings(None, options, task=dataset.facts.task), dataset)
    samples = next(problem.loader(["train"], 64).batches())
    return problem.batch(samples, 1, CPU), samples


@pytest.mark.parametrize(
    ("options", "valid", "test"), [((), {1007}, {1008, 1009}), (("data.split=last",), {1008}, {1009})]
)
def test_with_times_the_latest_are_held_out(options, valid, test, tmp_path):
    dataset = prepared(HEADER + WALKS, tmp_path, *options)
    assert dataset.ordered
    assert (set(column(dataset, "time", ["valid"])), set(column(dataset, "time", ["test"]))) == (valid, test)


@pytest.mark.parametrize("split", ["random", "stable"])
def test_a_random_split_is_the_same_with_times_as_without(split, tmp_path):
    timed = prepared(HEADER + WALKS, tmp_path, f"data.split={split}")
    plain = prepared([row[:2] for row in WALKS], tmp_path, f"data.split={split}")
    assert timed.facts.timed and not timed.ordered
    assert timed.facts.fingerprint == plain.facts.fingerprint


@pytest.mark.parametrize(("held_out", "ordered"), [(1009, True), (1004, False)])
def test_your_own_split_uses_order_if_it_is_by_time(held_out, ordered, tmp_path):
    write_triples(tmp_path / "own/train.tsv", HEADER + [row for row in WALKS if row[2] != held_out])
    write_triples(tmp_path / "own/test.tsv", HEADER + [row for row in WALKS if row[2] == held_out])
    assert prepared(tmp_path / "own", tmp_path).ordered == ordered


def test_unreadable_times_that_nobody_asked_for_are_pointed_out(tmp_path):
    dataset = prepared(HEADER + [(*row[:2], "soon") for row in WALKS], tmp_path)
    assert dataset.settings.split == "stable"
    assert "The times are not used" in dataset.summary() and "'soon'" in dataset.summary()


def test_a_training_bag_holds_only_earlier_items_and_the_latest_counts_most(tmp_path):
    dataset = prepared(HEADER + WALKS, tmp_path)
    batch, _ = first_batch(dataset, "train.history=4")
    bags = batch.queries
    for target, start, stop in zip(batch.targets.ids, bags.offsets, bags.offsets[1:], strict=False):
        steps_back = (target - bags.ids[start:stop]) % 40
        assert all(1 <= steps <= 6 for steps in steps_back)
        assert start == stop or steps_back[bags.weights[start:stop].argmax()] == 1


def test_the_order_of_a_new_users_items_decides_what_comes_next(tmp_path):
    settings = {"train.epochs": 30, "model.spaces": "E32", "model.recency": 2, "train.refit": False}
    model = dist_swsp.train(
        write_triples(tmp_path / "log.tsv", HEADER + WALKS), tmp_path / "run", task="rec", settings=settings
    )
    for items, following in (["i05", "i20"], {"i21", "i22"}), (["i20", "i05"], {"i06", "i07"}):
        assert model.predict(items=items, k=1)["results"][0]["name"] in following


def test_a_warm_start_keeps_its_split_and_can_add_to_timed_data(tmp_path):
    options = "--task", "rec", "model.spaces=E8", "train.epochs=1"
    swsp(
        "train",
        "--data",
        write_triples(tmp_path / "a.tsv", HEADER + WALKS),
        "--out",
        tmp_path / "a",
        *options,
        "data.split=last",
    )
    later = write_triples(tmp_path / "b.tsv", HEADER + [(user, f"j{item}", time + 10) for user, item, time in WALKS])
    swsp("train", "--data", later, "--out", tmp_path / "b", "--warm-start", tmp_path / "a", "train.earlier_data=add")
    dataset = open_dataset(tmp_path / "b/data")
    assert dataset.settings.split == "last" and set(column(dataset, "time", ["test"])) == {1019}
    assert sum(dataset.sizes.values()) == 2 * len(WALKS)


def test_counts_are_summed_and_damped_and_a_rating_is_no_weight(tmp_path):
    rows = [(user, item, 5, 10_000 if item == "i00" else 1) for user, item, _ in WALKS]
    dataset = prepared([("user", "item", "rating", "plays"), *rows, ("u1", "i01", 5, 2)], tmp_path)
    assert "'plays' as the weight" in dataset.summary()
    least, twice, most = sorted(Counter(column(dataset, "weight")))
    assert twice / least == pytest.approx(2) and most / least == pytest.approx(13.3, abs=0.1)
    assert np.mean(column(dataset, "weight", ["train"])) == pytest.approx(1, abs=1e-4)
    bag = queries_for(np.array([0]), history_of(dataset, SPLITS), load_settings(None, [], task="rec"))
    assert bag.weights[0] / bag.weights[1] == pytest.approx(most / least)
    assert not prepared(
        [("user", "item", "rating"), *((*row[:2], row[2] % 5 + 1) for row in WALKS)], tmp_path
    ).facts.weighting


def test_each_triple_has_its_own_weight_in_the_loss(tmp_path):
    rows = [(f"e{i}", f"r{i % 2}", f"e{(i * 7 + 1) % 90}", 0.9 if i % 2 else 0.1) for i in range(90)]
    batch, _ = first_batch(prepared(rows, tmp_path, "data.weight_column=4", task="kg"))
    sure = batch.relations // 2 == 1
    assert batch.weights[sure].min() > 2 * batch.weights[~sure].max()


@pytest.mark.parametrize("weight", ["-2", "many", "inf", "1,000"])
def test_a_bad_weight_is_refused(weight, tmp_path):
    path = write_triples(tmp_path / "log.tsv", [("user", "item", "weight"), *WALKS, ("u1", "i30", weight)])
    said = swsp("prepare", path, "--task", "rec", "--out", tmp_path / "out", fails=True).stderr
    assert f"the weight {weight!r} of user 'u1' and item 'i30'" in said and "data.weight_column=0" in said
    assert not prepared(path, tmp_path, "data.weight_column=0").facts.weighting
