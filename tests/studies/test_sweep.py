import csv

import pytest
from helpers import SMALL, metrics, swsp

from dist_swsp.runs.run import Run
from dist_swsp.studies import sweep
from dist_swsp.training.plan import plan


def test_a_sweep_writes_a_table_and_a_plot(tmp_path):
    swsp("sweep", "spaces", "3,12", "--out", tmp_path, "--batch-per-space", 16, *SMALL, "train.max_steps=4")
    few, many = csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines())
    assert (few["spaces"], many["spaces"]) == ("3", "12")
    assert Run(tmp_path / "spaces-12").settings.train.batch_size == 192
    gate = 6 * 16 * 2 * (12 - 3) / 1000  # the only matrix product that grows: 16 inputs, 2 outputs a space
    assert float(many["kFLOP per sample"]) - float(few["kFLOP per sample"]) == pytest.approx(gate, abs=0.1)
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")


def test_a_sweep_of_the_ranks_checks_their_losses_and_prints_the_scaling_table(tmp_path, monkeypatch):
    command = "sweep", "ranks", "2", "--out", tmp_path, *SMALL, "train.max_steps=30"
    assert "speed-up" in swsp(*command).stdout
    one, two = csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines())
    assert [float(one[name]) for name in ("ranks", "speed-up", "collectives")] == [1, 1, 0]
    assert [float(two[name]) for name in ("ranks", "collectives", "device reads")] == [2, 7, 0]
    assert float(two["efficiency"]) == pytest.approx(float(two["speed-up"]) / 2, rel=0.01)
    run = Run(tmp_path / "ranks-2")
    sent = sum(share.sent for share in plan(run.settings, run.dataset, 2))
    assert sent == pytest.approx(metrics(run.path)["train"]["bytes_exchanged_per_step"], rel=0.15)

    losses = sweep._losses
    monkeypatch.setattr(sweep, "_losses", lambda run: losses(run) + 0.01 * (run.path.name == "check-2"))
    monkeypatch.setattr(sweep.Sweep, "_train", lambda _, name, value, __: Run(tmp_path / f"{name}-{value}"))
    assert "2 ranks differ from one" in swsp(*command, fails=True).stderr
