"""The Python interface, and the commands that share its serving."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import INPUTS, about, swsp, write_lines, write_triples
from hypothesis import given, settings
from hypothesis import strategies as st

import dist_swsp
from dist_swsp import UserError
from dist_swsp.ranking import ranker

QUICK = {"model.spaces": "P4,D4,E4", "train.max_steps": 3, "train.negatives": 8}


def names(answer):
    return [result["name"] for result in answer["results"]]


def scores(answer):
    return [result["score"] for result in answer["results"]]


def asked(*arguments):
    return json.loads(swsp(*arguments, "--json").stdout)


@pytest.fixture(scope="module", params=["kg", "rec", "text"])
def case(request, tmp_path_factory):
    """A model, one query as keywords, and that query as the start of a record."""
    rng, out = np.random.default_rng(0), tmp_path_factory.mktemp("api") / "run"
    table, query = {
        "kg": (pd.DataFrame(rng.integers([40, 2, 40], size=(500, 3))), {"head": 3, "relation": 1}),
        "rec": (pd.DataFrame(rng.integers(40, size=(500, 2))), {"user": 3}),
        "text": (
            pd.DataFrame({"text": [about(i % 40, rng) for i in range(400)], "label": np.arange(400) % 40}),
            {"text": "t3w1 t3w2"},
        ),
    }[request.param]
    return dist_swsp.train(table, out, task=request.param, settings=QUICK | {"model.init_scale": 0.3}), query


def test_python_the_command_and_score_agree(case, monkeypatch):
    monkeypatch.setattr(ranker, "READY", 16)
    model, query = dist_swsp.load(case[0].path), case[1]
    answer = model.predict(**query, k=99)
    printed = asked("predict", model.path, "-k", 99, *(f"--{name}={part}" for name, part in query.items()))
    assert (names(printed), scores(printed)) == (names(answer), pytest.approx(scores(answer), abs=1e-5))
    assert model.score([(*query.values(), name) for name in names(answer)]) == pytest.approx(scores(answer), abs=1e-5)
    one = (*query.values(), None) if "head" in query else next(iter(query.values()))
    assert [names(found) for found in model.predict_many([one] * 20, k=99)] == [names(answer)] * 20


@pytest.mark.parametrize("include_known", [False, True])
def test_candidates_restrict_the_ranking_and_known_ones_stay_hidden(case, include_known):
    model, query = case
    allowed, options = [str(number) for number in range(39, 0, -2)], query | {"include_known": include_known, "k": 99}
    expected = [name for name in names(model.predict(**options)) if name in allowed]
    assert names(model.predict(**options, candidates=allowed * 2)) == expected
    assert len(expected) < 20 or include_known or "text" in query


def test_an_explanation_adds_up_to_the_embeddings_score(case):
    for result in case[0].explain(**case[1])["results"]:
        assert len({space["space"] for space in result["spaces"]}) == 2
        total = result["bias"] + sum(space["weight"] * space["score"] for space in result["spaces"])
        assert total == pytest.approx(result.get("embeddings", result["score"]), abs=1e-5)


def test_embed_gives_what_export_writes(case, tmp_path):
    model, kind = case[0], "labels" if "text" in case[1] else None
    model.export(tmp_path / "out.parquet", of=kind)
    table = pq.read_table(tmp_path / "out.parquet").to_pandas()[::-3]
    assert model.embed(table["name"], of=kind) == pytest.approx(np.stack(table["vector"]))
    assert len(model.neighbours(table["name"].iloc[0], 3, of=kind)) == 3


def test_the_commands_take_labels_candidates_and_records(trained, tmp_path):
    labels = tmp_path / "labels.csv"
    labels.write_text('id,title,year\nring1,"One, é",1\nring2,Two,2\nring7,,7\n', "cp1252")
    query = "predict", trained, "--head=ring1", "--relation=ring/plus1", "--include-known", "--labels", labels
    only = write_lines(tmp_path / "only.txt", ["ring7 ", "", "ring2"])
    found = asked(*query, "--candidates", only, "data.encoding=cp1252")
    assert [found["label"], *(result.get("label") for result in found["results"])] == ["One, é", "Two", None]
    assert "weight" in swsp(*query, "--explain", "data.encoding=cp1252").stdout
    assert "data.encoding" in swsp(*query, fails=True).stderr
    facts = write_triples(tmp_path / "facts.tsv", [("tail", "relation", "head"), ("ring2", "ring/plus1", "ring1")])
    assert asked("score", trained, facts)["score"] == pytest.approx(scores(found)[0], abs=1e-5)
    model = dist_swsp.load(trained, labels={"ring2": "Two"})
    assert [result["label"] for result in model.explain("ring1", "ring/plus1", "ring2")["results"]] == ["Two"]
    assert model.score(pd.read_csv(facts, sep="\t")) == pytest.approx(scores(found)[:1], abs=1e-5)


def test_a_query_may_use_labels(trained):
    table = pd.DataFrame(
        [("ring1", "One"), ("ring/plus1", "next"), ("ring3", "Odd"), ("ring5", "Odd"), ("ring2", None)]
    )
    model = dist_swsp.load(trained, labels=table)
    found = model.predict("One", "next")
    assert (found["head"], found["label"], found["relation_label"]) == ("ring1", "One", "next")
    assert model.neighbours("One") == model.neighbours("ring1")
    with pytest.raises(UserError, match="'ring3', 'ring5'"):
        model.predict("Odd", "next")


def test_a_table_is_scored_by_the_columns_of_training(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).integers(9, size=(60, 2)), columns=["was", "wer"])
    model = dist_swsp.train(table, tmp_path / "run", task="rec", settings=QUICK | {"data.columns": ["wer", "was"]})
    assert model.score(table.assign(split="x")).tolist() == model.score(table.to_numpy()[:, ::-1]).tolist()


def test_a_name_that_was_never_trained_is_never_served(tmp_path):
    model = dist_swsp.train(INPUTS / "unseen", tmp_path / "run", settings=QUICK)
    assert model.predict("z", "parent") == {
        "head": "z",
        "relation": "parent",
        "tail": None,
        "untrained": True,
        "results": [],
    }
    assert "z" not in names(model.predict("a", "parent", include_known=True, candidates=["z", "b"]))
    assert np.isnan(model.score([("a", "parent", "z"), ("z", "parent", "a"), ("a", "parent", "b")])).tolist() == [
        1,
        1,
        0,
    ]
    for ask in model.neighbours, lambda name: model.embed([name]):
        with pytest.raises(UserError, match="only in held-out data"):
            ask("z")


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda model: model.predict(user="ring1"), "--head or --tail"),
        (lambda model: model.predict("rign1", "ring/plus1"), "Nearest: 'ring1'"),
        (lambda model: model.predict("ring1", "ring/plus1", k=0), "at least 1"),
        (lambda model: model.predict("ring1", "ring/plus1", candidates="ring2"), "Give a list"),
        (lambda model: list(model.predict_many([("ring1", "ring/plus1")])), "A query is"),
        (lambda model: model.score(("abc", "def", "ghi")), "needs a head"),
        (lambda model: model.score((1, 2)), "needs a head"),
        (lambda model: model.predict(np.nan, "ring/plus1"), "not nan"),
        (lambda model: model.neighbours("ring1", k=2.0), "whole number"),
        (lambda model: dist_swsp.load(model.path, labels={"nobody": "x"}), "None of the labels"),
        (lambda model: dist_swsp.train(settings={"train": {"epoch": 1}}), "train.epochs"),
    ],
)
def test_mistakes_are_explained(trained, ask, message):
    with pytest.raises(UserError, match=message):
        ask(dist_swsp.load(trained))


def test_training_leaves_the_signal_handlers_and_works_in_a_thread(tmp_path):
    before = signal.getsignal(signal.SIGINT)
    first = dist_swsp.train(out=tmp_path / "a", settings=QUICK)
    assert signal.getsignal(signal.SIGINT) is before
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(dist_swsp.train, out=tmp_path / "b", settings=QUICK).result()
    assert second.metrics["test"] == pytest.approx(first.metrics["test"], abs=1e-3)


AWKWARD = st.sampled_from(
    ["007", "7.0", "NA", "null", "?", '"', "#", "=1+1", "<b>", "a,b", "\\N", "head", "e\u0301", "'"]
)
NAMES = st.lists(AWKWARD | st.text(min_size=1, max_size=8), min_size=4, max_size=30, unique=True)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(NAMES, st.sampled_from(["kg", "rec"]), st.booleans())
def test_any_names_survive_prepare_train_predict_and_export(tmp_path_factory, given_names, task, as_csv):
    folder = tmp_path_factory.mktemp("names")
    if as_csv:  # which drops the white space around a name, and has one record a line
        given_names = [f"{name}{i}" if i % 2 else f"{i}{name}" for i, name in enumerate(given_names)]
        given_names = [name for name in given_names if name.isprintable() and name == name.strip()] + ["x", "y"]
    rows = [(a, given_names[0], b) if task == "kg" else (a, b) for a in given_names[:3] for b in given_names]
    table = pd.DataFrame(rows, columns=["head", "relation", "tail"] if task == "kg" else ["user", "item"])
    table.to_csv(folder / "train.csv", index=False)
    dataset = dist_swsp.prepare(folder if as_csv else {"train": table}, folder / "data", task=task)
    model = dist_swsp.train(dataset, folder / "run", settings=QUICK)
    query = dict(zip(table.columns[:-1], rows[0], strict=False))
    answer = model.predict(**query, k=99, include_known=True)
    assert query.items() <= answer.items()
    model.export(folder / "out.parquet")
    assert (
        sorted(names(answer))
        == sorted(pq.read_table(folder / "out.parquet")["name"].to_pylist())
        == sorted(given_names)
    )
