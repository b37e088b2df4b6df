"""On random data no model can beat chance, so a metric above it shows that held-out records have leaked."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import metrics, named_records, swsp, write_lines, write_triples

import dist_swsp
from dist_swsp import UserError
from dist_swsp.data.dataset import SPLITS
from dist_swsp.tasks.datasets import open_dataset

# Small models that learn their training records by heart, and keep their last weights.
MEMORISE = {"train.epochs": 12, "train.valid_every": 99, "train.batch_size": 512, "train.regularization": 0}
MODELS = {
    "kg": {"model.spaces": "E32:complex", "train.lr": 0.03, "train.negatives": 64, "data.holdout": 0.15},
    "rec": {"model.spaces": "E48:dot", "train.lr": 0.3, "train.negatives": 64},
    "text": {"model.spaces": "E16:dot", "train.lr": 0.5, "data.holdout": 0.15},
}
BRIEFLY = {"train.epochs": 1, "train.lr": 1e-4}  # a warm start that forgets nothing
# The metric, and a bound on it that chance stays under and memory does not.
CHANCE = {"kg": ("mrr", 0.12), "rec": ("map", 0.12), "text": ("p@1", 0.3)}


def random_table(task, rng, size=1200):
    if task == "text":
        texts = [" ".join(f"w{word}" for word in rng.integers(6000, size=6)) for _ in range(size)]
        return pd.DataFrame({"text": texts, "label": rng.integers(10, size=size).astype(str)})
    columns = {"head": 200, "relation": 3, "tail": 200} if task == "kg" else {"user": 150, "item": 400}
    return pd.DataFrame({name: [f"{name[0] if high != 200 else 'e'}{i}" for i in rng.integers(high, size=size)]
                         for name, high in columns.items()})  # fmt: skip


def edited(task, table, rng):
    """The same facts in another form."""
    if task == "text":
        return table.assign(text=table["text"] + rng.choice([" .", " indeed"]))
    if task == "rec":
        users = table["user"].unique()
        return table.assign(user=table["user"].map(dict(zip(users, rng.permutation(users), strict=True))))
    return table.assign(head=table["tail"], tail=table["head"])


def assert_at_chance(model, task):
    name, bound = CHANCE[task]
    for found in filter(None, map(model.metrics.get, SPLITS[1:])):
        assert found[name] < bound + 1 / found["queries"] ** 0.5 * (found["queries"] < 60), model.metrics


@pytest.fixture(scope="module", params=MODELS)
def root(request, tmp_path_factory):
    """A task, its random table, and a run that has been measured on that and refitted."""
    task, out = request.param, tmp_path_factory.mktemp("root") / "run"
    table = random_table(task, np.random.default_rng(0))
    return task, table, dist_swsp.train(table, out, task=task, settings=MEMORISE | MODELS[task])


def warm(earlier, data, out, **more):
    return dist_swsp.train(data, out, settings={"train.warm_start": earlier.path} | BRIEFLY | more)


def test_the_models_here_do_memorise(root):
    task, _, model = root
    name, bound = CHANCE[task]
    assert_at_chance(model, task)
    if task != "rec":  # whose train items are hidden
        assert f"{name} " in (printed := swsp("eval", model.path, "--split", "train").stdout)
        assert float(printed.partition(f"{name} ")[2].partition(",")[0]) > 3 * bound


@pytest.mark.parametrize("seed", range(4))
def test_metrics_stay_at_chance_along_any_chain(root, seed, tmp_path):
    (task, whole, model), rng = root, np.random.default_rng(seed)
    for link in range(4):
        change = rng.choice(["same", "part", "edit", "grow"])
        whole = pd.concat([whole, random_table(task, rng, 500)]) if change == "grow" else whole
        whole = edited(task, whole, rng) if change == "edit" else whole
        table = whole.sample(frac=0.6 if change == "part" else 1, random_state=link)
        form = rng.choice(["ours", "nothing held out", "own split", "prepared"])
        more = {"seed": int(rng.integers(3)), "train.earlier_data": "drop", "train.refit": bool(rng.integers(4))}
        if form == "prepared":
            table = dist_swsp.prepare(table, tmp_path / f"data{link}", task=task, settings={"seed": more["seed"]})
        elif form != "ours":
            table = {"train": table[300:], "test": table[:300]} if form == "own split" else {"train": table}
        model = warm(model, table, tmp_path / str(link), **more)
        assert_at_chance(model, task)


def test_what_a_forerunners_refit_has_seen_stays_in_train(root, tmp_path):
    task, table, model = root
    unmeasured = warm(model, {"train": table[:800]}, tmp_path / "b")
    grown = pd.concat([table, random_table(task, np.random.default_rng(1))])
    last = warm(unmeasured, grown, tmp_path / "c")
    assert_at_chance(last, task)
    assert last.metrics["protocol"]["test"]["seen_by_warm_start"] == 0
    again = warm(unmeasured, table, tmp_path / "d")
    assert not open_dataset(again.path / "data").holds_out
    assert "Too little of the data is new" in again.metrics["protocol"]["not_measured"]


def test_only_the_unseen_part_of_an_own_split_is_measured(root, tmp_path):
    task, table, model = root
    fresh = random_table(task, np.random.default_rng(2), 300)
    found = warm(model, {"train": table[300:], "test": pd.concat([table[:300], fresh])}, tmp_path / "run")
    assert_at_chance(found, task)
    assert 180 < found.metrics["protocol"]["test"]["seen_by_warm_start"] < 310
    assert f"({found.metrics['test']['queries']:,} queries)" in swsp("eval", found.path).stdout


def test_new_records_can_be_added_and_old_names_are_not_dropped_unasked(root, tmp_path):
    task, table, model = root
    new = {"kg": ("e1", "r0", "new"), "rec": ("u1", "new"), "text": ("w1 new", "1")}[task]
    only_new = pd.DataFrame([new], columns=table.columns)
    with pytest.raises(UserError, match=r"train.earlier_data=add.*train.earlier_data=drop"):
        warm(model, only_new, tmp_path / "run")
    added = warm(model, only_new, tmp_path / "run", **{"train.earlier_data": "add"})
    together = warm(model, pd.concat([table, only_new]), tmp_path / "together")
    assert open_dataset(added.path / "data").sizes == open_dataset(together.path / "data").sizes
    assert added.score(table) == pytest.approx(together.score(table), abs=0.05)
    assert np.isfinite(added.score([new])).all()
    only_new.to_csv(tmp_path / "new.csv", index=False)
    options = "--data", tmp_path / "new.csv", "--warm-start", model.path, "--out", tmp_path / "few"
    assert "are dropped" in swsp("train", *options, "train.earlier_data=drop", "train.max_steps=1").stderr


@pytest.mark.parametrize(("ending", "measured"), [(" .", True), (" indeed", False)])
def test_edited_lines_stay_in_train(tmp_path, ending, measured):
    old, new = (random_table("text", np.random.default_rng(seed), 600) for seed in (0, 1))
    first = dist_swsp.train(old, tmp_path / "first", task="text", settings=MEMORISE | MODELS["text"])
    second = warm(first, pd.concat([old.assign(text=old["text"] + ending), new]), tmp_path / "second")
    assert_at_chance(second, "text")
    assert ("test" in second.metrics) == measured != ("not_measured" in second.metrics["protocol"])


def test_the_length_of_a_dense_row_does_not_make_it_new(tmp_path):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, 300)).astype(np.float32)
    for name, values in ("a", rows[:200]), ("b", 3 * rows):
        np.save(tmp_path / f"{name}.npy", values)
        write_lines(tmp_path / f"{name}.labels.txt", np.arange(len(values)) % 10)
    first = dist_swsp.train(tmp_path / "a.npy", tmp_path / "a", task="text", settings=MEMORISE | MODELS["text"])
    second = warm(first, tmp_path / "b.npy", tmp_path / "b")
    assert_at_chance(second, "text")
    assert second.metrics["protocol"]["test"]["seen_by_warm_start"] == 0


def test_a_path_is_not_a_pattern_and_the_cache_does_not_change_a_split(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table, quick = random_table("kg", np.random.default_rng(0)), ["model.spaces=E4", "train.max_steps=1"]
    write_triples(tmp_path / "all.tsv", table.to_numpy())
    for name, rows in ("m[1]", table), ("m1", table[:700]), ("[x]", table[:800]):
        write_triples(tmp_path / "raw/train.tsv", rows.to_numpy())
        swsp("train", "--data", "raw", "--out", name, *quick)
    assert "Nearest: 'e1'" in swsp("predict", "m[1]", "--head", "e1x", "--relation", "r0", fails=True).stderr
    for name, seen in ("[x]", table[:800]), ("m[1]", table):  # both have the same train split, and another past
        swsp("train", "--data", "raw", "--warm-start", name, "--out", "middle", *quick)
        swsp("train", "--data", "all.tsv", "--warm-start", "middle", "--out", "last", *quick)
        held_out = named_records(open_dataset(tmp_path / "last/data"), SPLITS[1:])
        assert bool(held_out) == (name == "[x]")
        assert not held_out & set(map(tuple, seen.to_numpy()))
        for folder in "middle", "last":
            shutil.rmtree(folder)


def test_another_run_in_the_forerunners_place_is_refused(tmp_path):
    table, quick = random_table("kg", np.random.default_rng(0)), {"model.spaces": "E4", "train.epochs": 1}
    first = dist_swsp.train(table, tmp_path / "first", settings=quick)
    second = warm(first, table, tmp_path / "second")
    shutil.rmtree(first.path)
    dist_swsp.train({"train": table}, first.path, settings=quick)
    with pytest.raises(UserError, match="no longer the run"):
        dist_swsp.train(out=second.path, settings={"train.epochs": 2}, resume=True)


def test_a_split_by_time_stays_one_and_reports_users_without_history_apart(tmp_path):
    rng = np.random.default_rng(0)
    rows = [(f"u{time // 20 + rng.integers(15)}", f"i{rng.integers(60)}", 5, time) for time in range(1000)]
    options = "--task", "rec", "model.spaces=E4", "train.max_steps=1", "--data", write_triples(tmp_path / "a.tsv", rows)
    printed = swsp("train", *options, "--out", tmp_path / "timed", "data.split=time").stdout
    dataset, found = open_dataset(tmp_path / "timed/data"), metrics(tmp_path / "timed")
    trained, tested = ({user for user, _ in named_records(dataset, some)} for some in (["train", "valid"], ["test"]))
    groups = found["by_history"]["test"]
    assert [group["queries"] for group in groups.values()] == [len(tested & trained), len(tested - trained)]
    assert sum(group["map"] * group["queries"] for group in groups.values()) / len(tested) == pytest.approx(
        found["test"]["map"]
    )
    assert "test, users without history: map" in printed
    assert "users without history: map" in swsp("eval", tmp_path / "timed").stdout

    swsp("train", *options, "--out", tmp_path / "again", "--warm-start", tmp_path / "timed")
    assert named_records(open_dataset(tmp_path / "again/data"), ["test"]) == named_records(dataset, ["test"])
    swsp("train", *options, "--out", tmp_path / "hashed")
    for kind in "time", "user_time":
        more = "--out", tmp_path / "mixed", "--warm-start", tmp_path / "hashed", f"data.split={kind}"
        assert "later than most" in swsp("train", *options, *more, fails=True).stderr


def test_what_train_repeats_is_not_all_that_is_left_to_measure(root, tmp_path):
    task, table, model = root
    assert_at_chance(warm(model, {"train": table[300:], "test": table[:600]}, tmp_path / "run"), task)


def test_a_few_edited_records_cannot_fill_a_small_test_split(tmp_path):
    old, new = (random_table("text", np.random.default_rng(seed), size) for seed, size in [(0, 600), (1, 3000)])
    first = dist_swsp.train(old, tmp_path / "first", task="text", settings=MEMORISE | MODELS["text"])
    split = {"train": pd.concat([old[20:], new]), "test": old[:20].assign(text=old["text"] + " indeed")}
    assert "edited" in warm(first, split, tmp_path / "second").metrics["protocol"]["not_measured"]


def test_users_who_were_merged_into_others_are_not_measured(tmp_path):
    table = random_table("rec", np.random.default_rng(0))
    first = dist_swsp.train(table, tmp_path / "first", task="rec", settings=MEMORISE | MODELS["rec"])
    merged = table.assign(user=[f"u{int(user[1:]) % 75}" for user in table["user"]])
    second = warm(first, merged, tmp_path / "second", **{"train.earlier_data": "drop"})
    assert "users who are gone" in second.metrics["protocol"]["not_measured"]
    assert second.metrics.get("test", {"queries": 0})["queries"] < 5


def test_users_who_stay_are_measured_when_others_leave(tmp_path):
    old, new = (random_table("rec", np.random.default_rng(seed)) for seed in (0, 1))
    first = dist_swsp.train(old, tmp_path / "first", task="rec", settings=MEMORISE | MODELS["rec"])
    both = pd.concat([old, new])
    second = warm(first, both[both["user"].str.len() < 4], tmp_path / "second")
    assert second.metrics["test"]["queries"] > 60
    assert_at_chance(second, "rec")


def test_a_higher_min_count_may_drop_most_words(tmp_path):
    table = random_table("text", np.random.default_rng(0))
    first = dist_swsp.train(table, tmp_path / "first", task="text", settings=MODELS["text"] | BRIEFLY)
    second = warm(first, table, tmp_path / "second", **{"data.min_count": 3})
    before, after = (open_dataset(model.path / "data").facts.words for model in (first, second))
    assert 0 < 2 * after < before


def test_a_warm_start_that_has_lost_its_list_is_refused(root, tmp_path):
    _, table, model = root
    second = warm(model, {"train": table[300:], "test": table[:300]}, tmp_path / "run")
    shutil.rmtree(second.path / "inherited")
    assert "inherited is missing" in swsp("eval", second.path, fails=True).stderr
