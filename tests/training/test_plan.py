import csv
import json

import pytest
from helpers import SMALL, stored_arrays, swsp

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


def test_a_sweep_writes_a_table_and_a_plot(tmp_path):
    swsp("sweep", "spaces", "3,12", "--out", tmp_path, "--batch-per-space", 16, *SMALL, "train.max_steps=4")
    few, many = csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines())
    assert (few["spaces"], many["spaces"]) == ("3", "12")
    assert Run(tmp_path / "spaces-12").settings.train.batch_size == 192
    gate = 6 * 16 * 2 * (12 - 3) / 1000  # the only matrix product that grows: 16 inputs, 2 outputs a space
    assert float(many["kFLOP per sample"]) - float(few["kFLOP per sample"]) == pytest.approx(gate, abs=0.1)
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
