"""What earlier releases stored must still open. `stored/format-N.zip` is never rewritten; a new format adds its own."""

import json
import shutil

import pytest
from helpers import ROOT, metrics, swsp


@pytest.fixture(params=sorted((ROOT / "tests/stored").glob("format-*.zip")), ids=lambda path: path.stem)
def stored(request, tmp_path):
    """A run of each task, each with the `answer.json` that it gave to its `question.txt`, and a StarSpace model."""
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


@pytest.mark.parametrize("task", ["kg", "rec", "text"])
def test_a_stored_run_answers_measures_and_trains_on(stored, task):
    run = stored / task
    found = json.loads(swsp("predict", run, "--queries", run / "question.txt", "--json").stdout)["results"]
    expected = json.loads((run / "answer.json").read_text())["results"]
    assert found == [pytest.approx(result, abs=1e-4) for result in expected]
    measured, before = json.loads(swsp("eval", run, "--json").stdout), metrics(run)["test"]
    assert {name: measured[name] for name in before} == pytest.approx(before, rel=1e-3)
    swsp("train", "--out", run, "--resume", "train.max_steps=12")
    assert metrics(run)["train"]["resumed_from"] == 10
    swsp("train", "--data", run / "data", "--out", stored / "new", "model.spaces=E2", "train.max_steps=1")


def test_a_stored_starspace_model_answers(stored):
    found = swsp("starspace", "query_predict", stored / "starspace", 1, typed="w1 w1 all\n").stdout
    assert "]: __label__1 \n" in found


@pytest.mark.parametrize("file", ["settings.json", "data/dataset.json", "checkpoints/step-10/state.json"])
def test_a_newer_format_is_refused_by_name(stored, file):
    path = stored / "kg" / file
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    assert f"{file} has format 99" in swsp("eval", stored / "kg", fails=True).stderr


def test_a_stored_warm_start_is_still_measured_only_on_what_it_has_not_seen(tmp_path):
    shutil.unpack_archive(ROOT / "tests/stored/format-2.zip", tmp_path)
    run = tmp_path / "warm"
    assert metrics(run)["protocol"]["test"]["seen_by_warm_start"] > 0
    assert json.loads(swsp("eval", run, "--json").stdout) == pytest.approx(metrics(run)["test"])
    swsp("train", "--data", tmp_path / "kg/data", "--warm-start", run, "--out", tmp_path / "new", "train.max_steps=1")
    assert metrics(tmp_path / "new")["protocol"]["test"]["seen_by_warm_start"] > 0
