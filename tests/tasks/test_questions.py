"""Questions in bulk: the columns that they are read from, and names that the model does not have."""

import json
import pickle
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import about, swsp, write_lines

import dist_swsp
from dist_swsp import UserError
from dist_swsp.data.dataset import Dataset
from dist_swsp.tasks.datasets import open_dataset

QUICK = {"model.spaces": "E8", "model.k": 1, "train.max_steps": 2, "train.negatives": 8, "model.init_scale": 0.3}
TEXTS = ["t1w1 t1w2", "t2w1 t2w2"]


def lines(*arguments):
    return [json.loads(line) for line in swsp(*arguments, "--json").stdout.splitlines()]


def texts_read(run, file, *overrides):
    return [line["text"] for line in lines("predict", run, "--queries", file, *overrides)]


def csv_file(path, **columns):
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def tagged():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"tag": [f"c{i % 4}" for i in range(80)], "body": [about(i % 4, rng) for i in range(80)]})


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A model of each task, trained on a CSV file whose columns are not in the usual order."""
    folder, rng, found = tmp_path_factory.mktemp("questions"), np.random.default_rng(0), {}
    tables = {
        "kg": (pd.DataFrame(rng.integers([20, 20, 2], size=(200, 3)), columns=["von", "zu", "wie"]), [1, 3, 2]),
        "rec": (pd.DataFrame(rng.integers(20, size=(200, 2)), columns=["was", "wer"]), [2, 1]),
        "text": (tagged(), None),
    }
    for task, (table, columns) in tables.items():
        table.to_csv(file := folder / f"{task}.csv", index=False)
        settings = QUICK | ({"data.columns": columns, "data.header": True} if columns else {})
        found[task] = dist_swsp.train(file, folder / task, task=task, settings=settings)
    return found


def test_preparation_stores_the_titles(models):
    titles = {task: open_dataset(model.path / "data").facts.titles for task, model in models.items()}
    assert titles == {"kg": ["von", "wie", "zu"], "rec": ["wer", "was"], "text": ["body", "tag"]}


def test_texts_come_from_the_column_that_training_read(models, tmp_path):
    model, file = models["text"], csv_file(tmp_path / "new.csv", text=["x", "y"], body=TEXTS, tag=["c1", "c2"])
    table = pd.read_csv(file).set_axis([7, 3])
    assert texts_read(model.path, file) == [answer["text"] for answer in model.predict_many(table)] == TEXTS
    assert texts_read(model.path, file, "data.columns=[text]") == ["x", "y"]
    assert model.embed(file).tolist() == model.embed(table).tolist() == model.embed(TEXTS).tolist()
    assert (
        model.score(file).tolist() == model.score(table).tolist() == model.score(table[["body", "tag"]].values).tolist()
    )
    assert sorted(result["name"] for result in model.predict(text="t1w1", documents=table)["results"]) == TEXTS


def test_documents_come_from_the_column_of_documents(tmp_path):
    table = pd.DataFrame({"question": tagged()["tag"], "answer": tagged()["body"]})
    model = dist_swsp.train(table, tmp_path / "run", task="text", settings=QUICK | {"data.documents": True})
    for titles in ("answer", "question"), ("text", "id"):
        file = csv_file(tmp_path / "documents.csv", **dict(zip(titles, [TEXTS, ["c1", "c2"]], strict=True)))
        assert sorted(result["name"] for result in model.predict(text="c1", documents=file)["results"]) == TEXTS


def test_a_doubtful_column_is_refused_with_advice_that_works(models, tmp_path):
    tagged().to_csv(tmp_path / "bare.csv", index=False, header=False)
    settings = QUICK | {"data.columns": [2, 1], "data.header": False}
    by_position = dist_swsp.train(tmp_path / "bare.csv", tmp_path / "run", task="text", settings=settings)
    for model, file in [
        (by_position, csv_file(tmp_path / "ids.csv", body=TEXTS, id=[1, 2])),
        (models["text"], csv_file(tmp_path / "two.csv", title=["x", "y"], text=TEXTS)),
    ]:
        refusal = swsp("predict", model.path, "--queries", file, fails=True).stderr
        assert texts_read(model.path, file, *shlex.split(re.search(r"An example is (.*)\.", refusal)[1])) == TEXTS
    assert texts_read(by_position.path, tmp_path / "bare.csv") == tagged()["body"].tolist()
    assert texts_read(by_position.path, csv_file(tmp_path / "one.csv", text=TEXTS)) == TEXTS


def test_a_dataset_that_kept_no_titles_is_read_by_the_usual_ones(models, tmp_path):
    run = shutil.copytree(models["text"].path, tmp_path / "run")
    info = json.loads((run / "data/dataset.json").read_text())
    del info["titles"]
    (run / "data/dataset.json").write_text(json.dumps(info))
    assert texts_read(run, csv_file(tmp_path / "a.csv", id=[1, 2], body=TEXTS)) == TEXTS
    assert texts_read(run, csv_file(tmp_path / "b.csv", title=["x", "y"], text=TEXTS, tag=["c1", "c2"])) == TEXTS
    swsp("predict", run, "--queries", csv_file(tmp_path / "c.csv", body=TEXTS, text=["x", "y"]), fails=True)


@pytest.mark.parametrize(
    ("task", "columns", "queries"),
    [
        ("kg", {"relation": [0, 1], "head": [3, 4]}, [(3, 0, None), (4, 1, None)]),
        ("kg", {"zu": [None, 4], "wie": [0, 1], "von": [3, None]}, [(3, 0, None), (None, 1, 4)]),
        ("rec", {"note": ["x", "y"], "user": [3, 4]}, [3, 4]),
        ("rec", {"user": [1, 2], "wer": [3, 4]}, [3, 4]),
    ],
)
def test_tables_of_queries_are_read_by_title(models, tmp_path, task, columns, queries):
    model = models[task]
    pd.DataFrame(columns, dtype=object).to_csv(tmp_path / "queries.csv", index=False)
    pd.DataFrame(columns).to_parquet(tmp_path / "queries.parquet")
    for table in pd.DataFrame(columns), pa.table(columns), tmp_path / "queries.csv", tmp_path / "queries.parquet":
        assert list(model.predict_many(table)) == list(model.predict_many(queries))
    with pytest.raises(UserError, match="table of queries needs"):
        list(model.predict_many(pd.DataFrame({"a": [1], "b": [2]})))


def test_records_are_scored_by_title_in_any_order(models, tmp_path):
    file = csv_file(tmp_path / "facts.csv", wie=[0, 1], zu=[5, 6], von=[3, 4])
    assert models["kg"].score(file).tolist() == models["kg"].score([(3, 0, 5), (4, 1, 6)]).tolist()
    assert models["rec"].score(pd.DataFrame({"user": [3], "item": [5]})) == models["rec"].score([(3, 5)])


@pytest.mark.parametrize(
    ("task", "queries"), [("kg", ["3\t0\t?", "zz\t0\t?", "?\tzz\t3", "4\t1\t?"]), ("rec", ["3", "zz", "zz", "4"])]
)
def test_queries_with_unknown_names_are_marked_and_the_rest_answered(models, tmp_path, task, queries):
    done = swsp("predict", models[task].path, "--queries", write_lines(tmp_path / "all.txt", queries), "--json")
    found = list(map(json.loads, done.stdout.splitlines()))
    assert [(line["unknown"], line["untrained"], line["results"]) for line in found[1:3]] == [(["zz"], True, [])] * 2
    known = lines("predict", models[task].path, "--queries", write_lines(tmp_path / "known.txt", queries[::3]))
    for line, expected in zip(found[::3], known, strict=True):
        assert [result["name"] for result in line["results"]] == [result["name"] for result in expected["results"]]
    assert done.stderr.count("2 of the queries") == done.stderr.count("'zz'") == 1


def test_a_new_user_with_an_unknown_item_is_marked_unless_asked_alone(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).integers(20, size=(200, 2)))
    model = dist_swsp.train(table, tmp_path / "run", task="rec", settings=QUICK | {"model.user": "bag"})
    found = list(model.predict_many(pd.DataFrame({"items": [["1", "zz"], ["zz"], ["2", "3"]]})))
    assert [(answer.get("unknown"), bool(answer["results"])) for answer in found] == [
        (["zz"], 0),
        (["zz"], 0),
        (None, 1),
    ]
    assert list(model.predict_many([["zz"]])) == found[1:2]
    for query in {"items": ["1", "11x"]}, {"user": "11x"}:
        with pytest.raises(UserError, match="Nearest: '11'"):
            model.predict(**query)


@pytest.mark.parametrize(("task", "record"), [("kg", ("3", "0", "5")), ("rec", ("3", "5")), ("text", ("t1w1", "c1"))])
def test_records_with_unknown_names_get_no_score(models, tmp_path, task, record):
    model, records = models[task], [(*record[:-1], "zz"), record, ("zz", *record[1:])]
    assert model.score(records) == pytest.approx([np.nan, model.score([record])[0], np.nan], nan_ok=True)
    titles = open_dataset(model.path / "data").facts.titles
    done = swsp("score", model.path, write_lines(tmp_path / "all.csv", map(",".join, [titles, *records])), "--json")
    assert [json.loads(line).get("unknown") for line in done.stdout.splitlines()[:2]] == [["zz"], None]
    assert done.stderr.count("of the records") == 1


def test_another_process_can_ask_a_pickled_model(models, tmp_path, monkeypatch):
    monkeypatch.chdir(models["kg"].path.parent)
    model = dist_swsp.load("kg", labels={"3": "Three"})
    expected = model.predict("Three", 0)
    program = "import json, pickle, sys; print(json.dumps(pickle.load(sys.stdin.buffer).predict('Three', 0)))"
    done = subprocess.run([sys.executable, "-c", program], input=pickle.dumps(model), cwd=tmp_path, capture_output=True)
    assert json.loads(done.stdout) == expected, done.stderr


def test_an_unfinished_run_has_no_metrics(models, tmp_path):
    run = shutil.copytree(models["kg"].path, tmp_path / "run")
    (run / "metrics.json").unlink()
    with pytest.raises(UserError, match="--resume"):
        _ = dist_swsp.load(run).metrics


def test_ratings_are_advised_to_be_read_as_such(tmp_path):
    ratings = write_lines(tmp_path / "u.data", [f"{i % 7}\t{i % 11}\t{i % 5}\t{10**9 + i}" for i in range(50)])
    advice = swsp("prepare", ratings, "--out", tmp_path / "out", fails=True).stderr
    assert advice.index("--task rec") < advice.index("data.columns")


@pytest.mark.parametrize("task", ["kg", "text"])
def test_retrieval_vectors_are_only_for_recommenders(models, tmp_path, task):
    with pytest.raises(UserError, match="only for --task rec"):
        models[task].export(tmp_path / "out.parquet", retrieval=True)


def test_export_takes_the_path_of_a_run_literally(models, tmp_path):
    run = shutil.copytree(models["kg"].path, tmp_path / "m[1]")
    (tmp_path / "m1/data").mkdir(parents=True)
    pd.DataFrame({"name": ["a b", "a_b"]}).to_parquet(tmp_path / "m1/data/entities.parquet")
    swsp("export", run, "--format", "word2vec", "--out", tmp_path / "out.txt")


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_names_may_be_of_either_string_type(models, tmp_path, monkeypatch, kind):
    column = Dataset.column

    def typed(dataset, vocabulary, name):
        return column(dataset, vocabulary, name).cast(kind) if name == "name" else column(dataset, vocabulary, name)

    monkeypatch.setattr(Dataset, "column", typed)
    model = dist_swsp.load(models["text"].path, labels={"c1": "One"})
    assert "One" in [result.get("label") for result in model.predict(text="t1w1")["results"]]
    for form in "parquet", "tsv", "word2vec", "projector":
        model.export(tmp_path / form, form)
    assert pq.read_schema(tmp_path / "parquet").field("name").type == pa.string()
