import json
import math
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import CPU, INPUTS, launch, metrics, swsp, write_triples
from sklearn.metrics import average_precision_score, ndcg_score

from dist_swsp.core.batch import Bags
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.loader import Loader
from dist_swsp.data.sampling import Sampler
from dist_swsp.parallel.group import Group
from dist_swsp.ranking import ranker
from dist_swsp.ranking.history import History
from dist_swsp.ranking.negatives import lacks
from dist_swsp.runs.run import Run
from dist_swsp.tasks.datasets import open_dataset
from dist_swsp.tasks.defaults import load_settings
from dist_swsp.tasks.rec import evaluation
from dist_swsp.tasks.rec.users import history_of, queries_for
from dist_swsp.tasks.registry import problem_for

SMALL = ["model.spaces=P8,D8,E8", "train.negatives=16", "train.epochs=12", "train.valid_every=6", "train.lr=0.2"]


def prepared(path, tmp_path, *options):
    out = tmp_path / f"data{len(list(tmp_path.glob('data*')))}"
    swsp("prepare", path, "--task", "rec", "--out", out, *options)
    return open_dataset(out)


def pairs(dataset, splits=SPLITS):
    users, items = (dataset.names(name, range(dataset.counts[name])) for name in ("users", "items"))
    rows = [row for shard in dataset.shards(splits) for row in pq.read_table(shard).to_pylist()]
    return sorted((users[row["user"]], items[row["item"]]) for row in rows)


@pytest.fixture(scope="module")
def clubs(tmp_path_factory):
    """Six clubs, each of which likes its own 20 items."""
    folder, rng = tmp_path_factory.mktemp("clubs"), np.random.default_rng(0)
    rows = [(f"u{u}", f"i{u % 6}-{i}") for u in range(120) for i in rng.permutation(20)[: rng.integers(5, 16)]]
    return prepared(write_triples(folder / "likes.tsv", rows), folder)


@pytest.fixture(scope="module")
def run(clubs):
    swsp("train", "--data", clubs.path, "--out", clubs.path.parent / "run", *SMALL)
    return clubs.path.parent / "run"


FOUR = [("1", "10"), ("1", "11"), ("2", "10"), ("3", "12")]


@pytest.mark.parametrize("name", ["ratings-colons.dat", "ratings-header.csv"])
def test_movielens_files_are_read_as_they_come(name, tmp_path):
    dataset = prepared(INPUTS / name, tmp_path)
    assert (dataset.facts.users, dataset.facts.items, pairs(dataset)) == (3, 3, FOUR)
    assert pairs(prepared(INPUTS / name, tmp_path, "data.min_rating=4")) == [("1", "10"), ("2", "10")]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1\t10\t5\t99\n1\t11\t3\t98\n2\t10\t4\t97\n3\t12\t1\t96\n", []),
        (",user,item\n0,1,10\n1,1,11\n2,2,10\n3,3,12\n", []),
        ("user_type,customer_id,product_type,product,sku_id\na,1,x,p,10\na,1,x,q,11\na,2,x,p,10\nb,3,y,r,12\n", []),
        ("offer_id,user_id\n10,1\n11,1\n10,2\n12,3\n", ["data.header=true"]),
        ("1 10\n1 11\n2 10\n3 12\n", []),
        (",Product ID,Stars,Customer\n0,10,5,1\n1,11,5,1\n2,10,5,2\n3,12,5,3\n", []),
        ("Sales, March\n\nitem;note;user\n10;a;1\n11;b;1\n10;c;2\n12;d;3\n", ["data.delimiter=;"]),
        ("wer,wann,was\n1,a,10\n1,b,11\n2,c,10\n3,d,12\n", ["data.columns=[wer,was]"]),
        ("user;item;rating\n1;10;4,5\n1;11;5\n2;10;4,5\n3;12;5\n3;10;2,5\n", ["data.min_rating=4.5"]),
    ],
)
def test_other_tables_give_the_same_interactions(text, options, tmp_path):
    (tmp_path / "table.csv").write_text(text)
    assert pairs(prepared(tmp_path / "table.csv", tmp_path, *options)) == FOUR


def test_parquet_may_have_floats_and_dates_but_not_as_names(tmp_path):
    when = pa.array([4, 3, 2, 1], pa.timestamp("s", "UTC"))
    table = pa.table({"rating": [4.5] * 4, "item_id": [10, 11, 10, 12], "user": list("1123"), "time": when})
    pq.write_table(table, tmp_path / "log.parquet")
    dataset = prepared(tmp_path / "log.parquet", tmp_path, "data.min_rating=4", "data.split=time")
    assert (pairs(dataset), pairs(dataset, ["test"])) == (FOUR, [("1", "10")])


@pytest.mark.parametrize(
    ("text", "option", "message"),
    [
        ("wer,was,note\n1,10,5\n1,11,5\n", "seed=0", "data.columns"),
        ("a,likes,b\na,likes,c\n", "seed=0", "data.columns"),
        ("".join(f"{row},{row % 3},{row % 7 + 1}\n" for row in range(30)), "seed=0", "No user occurs twice"),
        ("wer,was\n" + "".join(f"{row % 3},{row}\n" for row in range(30)), "seed=0", "data.header"),
        ("1,10,881250949\n", "data.min_rating=3", "data.rating_column"),
        ("user,item\n1,10\n", "data.min_rating=3", "data.rating_column"),
        ("user,item,rating\n1,10,good\n", "data.min_rating=3", "'good' of user '1'"),
        ("user,item,rating\n1,10,2\n", "data.min_rating=3", "No training interaction"),
        ("user,item,date\n1,10,3/4/2020\n", "data.split=time", "'3/4/2020'"),
        ("1,10\n1,\n", "seed=0", "line 2: the item is empty"),
        ("1::10::5\n1::11::5\n1:2::11::5\n", "seed=0", "line 3"),
    ],
)
def test_unclear_tables_are_refused(text, option, message, tmp_path):
    (tmp_path / "table.csv").write_text(text)
    found = swsp("prepare", tmp_path / "table.csv", "--task", "rec", "--out", tmp_path / "out", option, fails=True)
    assert message in found.stderr


def test_each_user_is_split_70_10_20_by_the_seed_or_by_time(tmp_path):
    rows = [(f"u{size}", item, 5, f"2020-01-{item + 1:02}") for size in (1, 2, 10, 30) for item in range(size)]
    path = write_triples(tmp_path / "log.tsv", rows)
    first, other, by_user, by_time = (
        prepared(path, tmp_path, option)
        for option in ("data.split=random", "seed=1", "data.split=user_time", "data.split=time")
    )
    for dataset in first, by_user:
        sizes = [Counter(user for user, _ in pairs(dataset, [split])) for split in SPLITS]
        assert [[found[user] for found in sizes] for user in ("u1", "u10", "u30")] == [[1, 0, 0], [7, 1, 2], [21, 3, 6]]
    assert pairs(first, ["test"]) != pairs(other, ["test"])
    assert pairs(first, ["test"]) == pairs(
        prepared(write_triples(path, rows[::-1]), tmp_path, "data.split=random"), ["test"]
    )
    assert pairs(by_user, ["test"])[:2] == [("u10", "8"), ("u10", "9")]
    assert pairs(by_time, ["test"]) == [("u30", str(item)) for item in range(21, 30)]


@pytest.mark.parametrize("options", [["train.history=4", "train.negatives=40"], ["train.negatives=0"]])
def test_a_batch_has_no_own_item_as_a_negative_and_no_target_in_its_bag(clubs, options):
    options = [option.replace("negatives=0", "loss=full_softmax") for option in options]
    settings = load_settings(None, ["task=rec", *options])
    samples, items = next(Loader(clubs.shards(["train"]), 1, 300, 0).batches()), clubs.facts.items
    batch, own = problem_for(settings, clubs).batch(samples, 1, CPU), defaultdict(set)
    for row in pq.read_table(clubs.shards(["train"])[0]).to_pylist():
        own[row["user"]].add(row["item"])
    for index, (user, item) in enumerate(samples.records.tolist()):
        bag = (batch.queries.take(torch.tensor([index])).ids - items).tolist()
        assert len(bag) == len(set(bag)) == min(len(own[user]) - 1, settings.train.history)
        assert set(bag) <= own[user] - {item}
        assert batch.valid[index].tolist() == [negative not in own[user] for negative in batch.negatives.ids.tolist()]


def test_a_long_history_is_searched():
    history = History.of_lists(np.array([500]), np.arange(0, 1000, 2), 1001)
    found = lacks(history, np.array([0]), np.array([0, 1, 998, 999, 1000]))
    assert found.tolist() == [[False, True, False, True, True]]


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("known", [SPLITS, ["train"]])
@pytest.mark.parametrize("option", ["model.user=id", "model.gate_input=pair"])
def test_metrics_match_scikit_learn(clubs, known, option, monkeypatch):
    for module, name, size in (ranker, "QUERIES", 16), (ranker, "CANDIDATES", 37), (evaluation, "CHUNK", 50):
        monkeypatch.setattr(module, name, size)
    settings = load_settings(None, ["task=rec", *SMALL, "model.init_scale=0.3", option])
    model, users, items = problem_for(settings, clubs).new_model(Group(device=CPU)), np.arange(120), clubs.facts.items
    model.initialise()
    with torch.no_grad():
        queries = Bags.of(queries_for(users, history_of(clubs, ["train"]), settings), CPU)
        encoded = model.encode(queries, torch.zeros(120).long())
        scores = model.compare(encoded, model.candidates(Bags(torch.arange(items)), [encoded])).numpy()
    has = {split: history_of(clubs, [split]).hidden(users)(range(items)).rows for split in SPLITS}
    expected = defaultdict(list)
    for user in np.flatnonzero(has["test"].any(1)):
        shown = ~(has["train"][user] | (has["valid"][user] & ("valid" in known)))
        truth, found = has["test"][user, shown], scores[user, shown]
        expected["map"].append(average_precision_score(truth, found))
        expected["ndcg@10"].append(ndcg_score([truth], [found], k=10))
        expected["r@20"].append(truth[np.argsort(-found)[:20]].sum() / truth.sum())
        for k in 5, 10:
            expected[f"p@{k}"].append((hits := truth[np.argsort(-found)[:k]].sum()) / k)
            expected[f"r@{k}"].append(hits / truth.sum())
    found = problem_for(settings, clubs).evaluate(model, "test", known=known)
    assert found.pop("queries") == len(expected["map"])
    assert found == pytest.approx({name: np.mean(values) for name, values in expected.items()}, rel=1e-5)


def answers(run, *options):
    return [json.loads(line) for line in swsp("predict", run, "--json", *options).stdout.splitlines()]


def test_recommendations_are_of_the_users_club_and_new_to_them(run, clubs, tmp_path):
    assert metrics(run)["test"]["map"] > 0.25  # a random order of the club's items gives about 0.35, of all 0.06
    assert json.loads(swsp("eval", run, "--json").stdout) == pytest.approx(metrics(run)["test"])
    (tmp_path / "users").write_text("u7\r\n\r\nu3\r\n")
    for found, user in zip(answers(run, "--queries", tmp_path / "users", "-k", 500), ["u7", "u3"], strict=True):
        names, own = [result["name"] for result in found["results"]], {i for u, i in pairs(clubs) if u == user}
        assert found["user"] == user
        assert sorted(names) == sorted({item for _, item in pairs(clubs)} - own)
        assert all(name.startswith(f"i{user[1:]}-".replace("7", "1")) for name in names[:3])
        assert [result["name"] for result in answers(run, "--user", user, "-k", 4)[0]["results"]] == names[:4]
    assert len(answers(run, "--user", "u7", "-k", 500, "--include-known")[0]["results"]) == clubs.facts.items


def test_an_item_with_a_low_rating_is_not_recommended(tmp_path):
    write_triples(tmp_path / "films/u.data", [(1, "a", 5, 0), (1, "b", 1, 0), (2, "b", 5, 0), (2, "c", 4, 0)])
    options = "--data", tmp_path / "films", "--out", tmp_path / "run", "data.min_rating=4", "train.epochs=1"
    swsp("train", "--task", "rec", *options, "model.spaces=E4")
    assert [result["name"] for result in answers(tmp_path / "run", "--user", 1)[0]["results"]] == ["c"]
    assert "--task rec" in swsp("prepare", tmp_path / "films/u.data", "--out", tmp_path / "data", fails=True).stderr


def test_a_new_user_needs_no_training(run):
    (found,) = answers(run, "--item", "i2-0", "--item", "i2-1", "--item", "i2-2", "-k", 5)
    assert all(r["name"].startswith("i2-") and r["name"] not in found["items"] for r in found["results"])


def test_the_wrong_question_is_explained(run, trained, clubs, tmp_path):
    assert "--user" in swsp("predict", run, "--head", "u1", "--relation", "r", fails=True).stderr
    assert "--relation" in swsp("predict", trained, "--user", "u1", fails=True).stderr
    assert "'u11'" in swsp("predict", run, "--user", "u11x", fails=True).stderr
    assert "--task rec" in swsp("train", "--data", clubs.path, "--task", "kg", "--dry-run", fails=True).stderr


@pytest.mark.parametrize("loss", ["hinge", "bpr", "softmax", "full_softmax", "adversarial"])
def test_a_user_who_has_every_item_is_no_trouble(loss, tmp_path):
    write_triples(tmp_path / "raw/train.tsv", [("all", item) for item in "abc"] + [("some", "a")])
    options = "--task", "rec", "--data", tmp_path / "raw", "--out", tmp_path / "run", f"train.loss={loss}"
    swsp("train", *options, "model.spaces=P4,E4,D4", "train.max_steps=3")
    assert math.isfinite(metrics(tmp_path / "run")["train"]["loss"])
    assert answers(tmp_path / "run", "--user", "all")[0]["results"] == []


def test_two_ranks_train_rank_and_recommend_as_one_does(clubs, tmp_path):
    options = "--data", clubs.path, *SMALL, "train.max_steps=10", "train.history=4", "train.lr=0.03"
    done = launch(2, "launch/train.py", "--out", tmp_path / "two", *options, by="torchrun")
    assert done.returncode == 0, done.stderr
    swsp("train", "--out", tmp_path / "one", *options)
    one, two = metrics(tmp_path / "one"), metrics(tmp_path / "two")
    assert two["train"]["loss"] == pytest.approx(one["train"]["loss"], abs=1e-4)
    assert two["test"] == pytest.approx(one["test"], abs=5e-3)
    assert Run(tmp_path / "two").settings.task == "rec"


def test_negatives_follow_popularity_and_the_softmax_is_told_their_odds():
    counts = np.array([0, 8, 99, 3, 24, 0])
    sampler = Sampler(counts, load_settings(None, ["train.negatives=4", "train.popularity=0.5"], task="rec"))
    drawn, expected = np.concatenate([sampler.draw(step) for step in range(2000)]), np.array([1, 3, 10, 2, 5, 1]) / 22
    assert np.bincount(drawn) / len(drawn) == pytest.approx(expected, abs=0.01)
    assert np.exp(sampler.odds(np.arange(6))) == pytest.approx(6 * expected)


def test_the_softmax_allows_for_popular_negatives(tmp_path):
    """Nobody's items say anything about their others, so the best advice is the most popular."""
    rng = np.random.default_rng(0)
    rows = [(f"u{u}", f"i{i}") for u in range(1500) for i in np.flatnonzero(rng.random(40) < 0.6 / np.arange(1, 41))]
    options = ["model.spaces=E4", "train.negatives=8", "train.popularity=1", "train.epochs=10", "train.refit=false"]
    swsp("train", "--task", "rec", "--data", write_triples(tmp_path / "a.tsv", rows), "--out", tmp_path / "r", *options)
    found = json.loads(swsp("predict", tmp_path / "r", "--item", "i30", "-k", 2, "--json").stdout)["results"]
    assert [result["name"] for result in found] == ["i0", "i1"]
