"""Thresholds, many queries at once, and tables as output."""

import csv
import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import named_records, swsp, write_lines

import dist_swsp
from dist_swsp.runs.run import Run
from dist_swsp.serving import catalogue, neighbours


def printed(*arguments, typed=None):
    return list(map(json.loads, swsp(*arguments, "--json", typed=typed).stdout.splitlines()))


def names(answer):
    return [result["name"] for result in answer["results"]]


def test_a_threshold_keeps_the_results_that_reach_it(shop):
    bundle, text = shop("text") / "bundle", "t1w1 t2w2"
    model, default = dist_swsp.load(bundle), Run(shop("text") / "run").questions().calibration.threshold
    every = model.predict(text=text)["results"]
    assert model.predict(text=text, threshold=every[1]["probability"])["results"] == every[:2]
    assert model.predict(text=text, threshold=1)["results"] == []
    expected = [result for result in every if result["probability"] >= default]
    assert printed("predict", bundle, "--text", text, "--threshold")[0]["results"] == expected
    assert "%" in swsp("predict", bundle, "--text", text, "--threshold", 0).stdout
    assert "%" not in swsp("predict", bundle, "--text", text).stdout
    for wrong in 1.5, float("nan"), True, "high":
        with pytest.raises(dist_swsp.UserError, match="from 0 to 1"):
            model.predict(text=text, threshold=wrong)
    with pytest.raises(dist_swsp.UserError, match="no probabilities"):
        model.predict(text=text, documents=[text], threshold="auto")


def test_a_record_has_the_probability_that_predict_gives(shop):
    model = dist_swsp.load(shop("text") / "bundle")
    best = model.predict(text="t1w1 t2w2")["results"][0]
    frame = model.score_frame(pd.DataFrame({"text": ["t1w1 t2w2"] * 2, "label": [best["name"], "none"]}))
    assert frame.probability[0] == pytest.approx(best["probability"], abs=1e-5)
    assert frame.untrained.tolist() == [False, True] and frame.loc[1, ["score", "probability"]].isna().all()


def test_all_users_get_what_each_would_get_without_the_excluded(shop, tmp_path):
    bundle, model = shop("rec") / "bundle", dist_swsp.load(shop("rec") / "bundle")
    best = model.predict(user="u1", k=4)
    excluded = write_lines(tmp_path / "sold-out.txt", [names(best)[0], "never sold"])
    done = swsp("predict", bundle, "--all-users", "-k3", "--exclude", excluded, "--out", tmp_path / "all.parquet")
    assert not done.stdout and "'never sold'" in done.stderr
    frame = pd.read_parquet(tmp_path / "all.parquet")
    assert len(frame) == 3 * 400 and names(best)[0] not in set(frame.name)
    assert frame[frame.user == "u1"].name.tolist() == names(best)[1:]
    pd.testing.assert_frame_equal(frame, model.predict_frame(k=3, exclude=excluded))


def test_an_unknown_user_gets_popular_items_only_on_request(shop):
    bundle, model = shop("rec") / "bundle", dist_swsp.load(shop("rec") / "bundle")
    counts = pd.Series([item for _, item in named_records(Run(shop("rec") / "run").dataset)]).value_counts()
    assert "not among the users" in swsp("predict", bundle, "--user", "nobody", fails=True).stderr
    (answer,) = printed("predict", bundle, "--user", "nobody", "--popular", "-k3")
    assert answer["popular"] and answer["unknown"] == ["nobody"]
    assert [result["score"] for result in answer["results"]] == counts[names(answer)].tolist() == counts.tolist()[:3]
    first, second, third = names(answer)
    assert names(model.predict(items=[first, "unheard"], popular=True, exclude=[second], k=1)) == [third]
    assert model.predict(user="u1", popular=True) == model.predict(user="u1")


def test_standard_input_serves_as_a_file(shop):
    bundle = shop("kg") / "bundle"
    assert printed("predict", bundle, "--queries", "-", typed="e1\thas\t?\n") == printed(
        "predict", bundle, "--head=e1", "--relation=has"
    )
    assert printed("score", bundle, "-", typed="e1\thas\te2\n")[0]["tail"] == "e2"
    assert "standard input, line 1" in swsp("predict", bundle, "--queries", "-", typed="e1\n", fails=True).stderr


def test_a_csv_file_has_every_query_and_no_formula(shop, tmp_path):
    texts, out = ["=1+1 t1w1", '@t2w2, "t2w3"', "unheard"], tmp_path / "out.csv"
    asked = "predict", shop("text") / "bundle", "--queries", write_lines(tmp_path / "texts.txt", texts), "-k1"
    swsp(*asked, "--explain", "--out", out)
    rows = list(csv.DictReader(out.read_text().splitlines()))
    assert [row["text"] for row in rows] == [f"'{texts[0]}", f"'{texts[1]}", "unheard"]
    assert [row["name"] for row in rows] == ["topic1", "topic2", ""] and "t1w1" in rows[0]["evidence"]
    assert "never overwritten" in swsp(*asked, "--out", out, fails=True).stderr
    assert ".csv or .parquet" in swsp(*asked, "--out", tmp_path / "out.xlsx", fails=True).stderr


@pytest.mark.parametrize("form", ["run", "bundle"])
def test_the_neighbours_of_all_are_those_of_each(shop, form, monkeypatch):
    model = dist_swsp.load(shop("kg") / form)
    expected = model.neighbours("e99", 3)
    monkeypatch.setattr(catalogue, "NUMBERS", 16 * 40)
    monkeypatch.setattr(neighbours, "PAIRS", 2000)
    found = {one["name"]: one for one in printed("neighbors", shop("kg") / form, "--all", "-k3")}
    assert len(found) == 150 and names(found["e99"]) == names({"results": expected})
    assert not any(name in names(one) for name, one in found.items())
    assert model.neighbours_frame(["e99"], 3).name.tolist() == names(found["e99"])


def test_relations_and_labels_are_exported(shop, tmp_path):
    run, labels = shop("kg") / "run", write_lines(tmp_path / "labels.tsv", ["e1\tOne", "has\tOwns"])
    swsp("export", run, "--of", "relations", "--labels", labels, "--out", tmp_path / "relations.parquet")
    table = pq.read_table(tmp_path / "relations.parquet")
    assert table.select(["name", "label"]).to_pydict() == {"name": ["has", "of"], "label": ["Owns", None]}
    first = table.schema.metadata[b"coordinates"].decode().split("Each has ")[1].split()[0]
    stored = np.load(Run(run).serving().path / f"{first}.0-of-1.npy")
    vectors = np.array(table["vector"].to_pylist(), np.float32).reshape(4, -1)
    np.testing.assert_array_equal(vectors[:, : stored.shape[1]], stored)
    swsp("export", run, "--format", "projector", "--labels", labels, "--out", tmp_path / "projector")
    assert (tmp_path / "projector/names.tsv").read_text().startswith("name\tlabel\ne0\t\ne1\tOne\n")
    assert "room for" in swsp("export", run, "--labels", labels, "--out", tmp_path / "a.tsv", fails=True).stderr


def test_options_of_other_tasks_are_refused(shop):
    graph = "predict", shop("kg") / "bundle"
    assert "has no users" in swsp(*graph, "--all-users", fails=True).stderr
    assert "only a recommender" in swsp(*graph, "--head=e1", "--relation=of", "--popular", fails=True).stderr
