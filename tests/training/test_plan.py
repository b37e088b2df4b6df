import json

import pytest
from helpers import stored_arrays, swsp

from dist_swsp.runs.run import Run
from dist_swsp.training.plan import plan


@pytest.fixture
def huge(graph, tmp_path):
    """Only the description of a dataset, which is all that planning reads."""
    (tmp_path / "huge").mkdir()
    (tmp_path / "huge/dataset.json").write_text(json.dumps(graph.facts.model_dump() | {"entities": 2 * 10**9}))
    return tmp_path / "huge"


@pytest.mark.parametrize("ranks", [1, 2, 7])
def test_the_planned_tables_are_what_is_stored(trained, ranks):
    run = Run(trained)
    stored = sum(array.nbytes for name, array in stored_arrays(trained).items() if not name.startswith("gate"))
    assert sum(share.tables for share in plan(run.settings, run.dataset, ranks)) == stored


def test_a_dry_run_prints_any_layout_and_writes_nothing(huge, tmp_path):
    lines = swsp("train", "--data", huge, "--out", tmp_path / "run", "--dry-run", "--ranks", 64).stdout.splitlines()
    assert [line.split()[0] for line in lines[1:65]] == list(map(str, range(64)))
    assert all("GiB" in line and "00/" in line for line in lines[1:65])
    assert not (tmp_path / "run").exists()


def test_a_job_that_cannot_fit_is_refused_with_what_to_change(huge, tmp_path):
    assert "use at least" in swsp("train", "--data", huge, "--out", tmp_path / "run", fails=True).stderr
    refused = swsp("train", "--out", tmp_path / "run", "train.negatives=10000000000", fails=True)
    assert "train.negatives" in refused.stderr
    assert not (tmp_path / "run").exists()


def test_a_gate_that_cannot_fit_is_refused_before_it_is_made(tmp_path):
    settings = "model.spaces=E65536*4096", "model.gate_input=spaces"
    assert "shrink the gate" in swsp("train", "--out", tmp_path / "run", *settings, fails=True).stderr
