"""The metrics on later records are those of what `predict` answers."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import about, swsp, write_lines
from sklearn.metrics import precision_recall_fscore_support
from sklearn.preprocessing import MultiLabelBinarizer

import dist_swsp

each_form = pytest.mark.parametrize("form", ["run", "bundle"])


def ranked(model, queries):
    return [[result["name"] for result in answer["results"]] for answer in model.predict_many(queries, k=1000)]


@each_form
def test_later_triples_are_ranked_as_predict_ranks_them(shop, form):
    model, later = dist_swsp.load(shop("kg") / form), pd.read_parquet(shop("kg") / "later.parquet")
    triples, ranks = set(later.itertuples(index=False, name=None)), []
    for head, relation, tail in triples:
        tails, heads = ranked(model, [(head, relation, None), (None, relation, tail)])
        ranks.append(1 + sum((head, relation, other) not in triples for other in tails[: tails.index(tail)]))
        ranks.append(1 + sum((other, relation, tail) not in triples for other in heads[: heads.index(head)]))
    tails = (result["name"] for result in model.predict("e1", "has", k=150, include_known=True)["results"])
    known = min(set(tails) - set(ranked(model, [("e1", "has", None)])[0]))
    more = pd.DataFrame([("e1", "has", known), ("e1", "has", "new"), ("e1", "new", "e2")], columns=later.columns)
    found = model.evaluate(pd.concat([later, later, more], ignore_index=True))
    assert found["records"] == {"all": 63, "seen": 1, "with_unknown_names": 2}
    assert found["known_names"]["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)), abs=1e-4)
    assert found["mean_rank"] == pytest.approx(np.mean(ranks + [151] * 4), abs=0.05)
    assert found["embeddings"]["mrr"] < found["mrr"]


@each_form
def test_later_interactions_are_ranked_as_predict_ranks_them(shop, form):
    model, later = dist_swsp.load(shop("rec") / form), pd.read_parquet(shop("rec") / "later.parquet")
    wanted = later.groupby("user").item.agg(set)
    shares = [
        len(own & set(items[:5])) / len(own) for own, items in zip(wanted, ranked(model, wanted.index), strict=True)
    ]
    found = json.loads(swsp("eval", shop("rec") / form, "--data", shop("rec") / "later.parquet", "--json").stdout)
    assert (found["r@5"], found["queries"]) == (pytest.approx(np.mean(shares)), len(wanted))


@pytest.mark.parametrize("several", [False, True])
def test_precision_and_recall_are_those_of_scikit_learn(shop, tmp_path, several):
    rng, model = np.random.default_rng(1), dist_swsp.load(shop("text") / "run")
    texts = [f"{about(i % 6, rng, 2)} {about(i % 5, rng, 2)} t{i % 6}w{i}x" for i in range(60)]
    truths = [{f"topic{i % 7}", *[f"topic{i % 5}"] * several} for i in range(60)]
    lines = (" ".join([*(f"__label__{name}" for name in own), text]) for own, text in zip(truths, texts, strict=True))
    found = model.evaluate(write_lines(tmp_path / "later.txt", lines))
    answers = model.predict_many(texts, **({"threshold": "auto"} if several else {"k": 1}))
    coder = MultiLabelBinarizer()
    both = coder.fit_transform(truths), coder.transform([[r["name"] for r in a["results"]] for a in answers])
    labels, micro = found["labels"], precision_recall_fscore_support(*both, average="micro")
    assert [labels[name] for name in ("precision", "recall", "f1")] == pytest.approx(micro[:3])
    each = precision_recall_fscore_support(*both, average=None, zero_division=0)[2]
    assert [labels["by_label"][name]["f1"] for name in coder.classes_] == pytest.approx(each)
    assert labels["confusions"] and found["records"]["with_unknown_names"] == 8
    assert several or found["p@1"] == pytest.approx(labels["f1"])


def test_documents_are_measured_against_one_another(tmp_path):
    rng = np.random.default_rng(0)
    lines = [f"{about(i % 20, rng)}\t{about(i % 20, rng)}" for i in range(620)]
    settings = {"data.documents": True, "data.pairing": "any_two", "train.epochs": 5, "train.evidence": False}
    model = dist_swsp.train(
        write_lines(tmp_path / "a.txt", lines[20:]), tmp_path / "run", task="text", settings=settings
    )
    found = model.evaluate(write_lines(tmp_path / "b.txt", [*lines[:25], "one document"]))
    assert found["records"] == {"all": 25, "seen": 5, "with_unknown_names": 0}
    assert found["queries"] == 20 and found["mrr"] > 0.8 and "labels" not in found
    with pytest.raises(dist_swsp.UserError, match="has seen them all"):
        model.evaluate(tmp_path / "a.txt")


def test_the_command_says_what_it_measured(shop):
    run, later = shop("text") / "run", shop("text") / "later.parquet"
    shown = swsp("eval", run, "--data", later, "--by-label").stdout
    assert shown.startswith("60 examples. Seen by the model") and "\nbest label: precision" in shown
    assert "\ntopic0: precision" in shown and "\nembeddings alone, later: p@1" in shown
    assert "cannot tell" in swsp("eval", shop("text") / "bundle", "--data", later).stdout
    on_test = json.loads(swsp("eval", run, "--by-label", "--json").stdout)
    assert on_test["labels"]["f1"] == pytest.approx(on_test["p@1"])
    assert "goes with none" in swsp("eval", run, "--data", later, "--split=test", fails=True).stderr
    assert "needs the run" in swsp("eval", shop("text") / "bundle", fails=True).stderr
    assert "no metrics by label" in swsp("eval", shop("kg") / "run", "--by-label", fails=True).stderr


def test_the_report_shows_the_calibration_the_labels_and_the_embeddings_alone(shop, tmp_path):
    model = dist_swsp.load(shop("text") / "run")
    model.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<h3>Calibration" in page and "All labels" in page
    assert f"<small>({model.metrics['embeddings']['test']['mrr']:.4g})</small>" in page
