import csv

import pytest
from helpers import SMALL, swsp

from dist_swsp.runs.run import Run


def test_a_sweep_writes_a_table_and_a_plot(tmp_path):
    swsp("sweep", "spaces", "3,12", "--out", tmp_path, "--batch-per-space", 16, *SMALL, "train.max_steps=4")
    few, many = csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines())
    assert (few["spaces"], many["spaces"]) == ("3", "12")
    assert Run(tmp_path / "spaces-12").settings.train.batch_size == 192
    gate = 6 * 16 * 2 * (12 - 3) / 1000  # the only matrix product that grows: 16 inputs, 2 outputs a space
    assert float(many["kFLOP per sample"]) - float(few["kFLOP per sample"]) == pytest.approx(gate, abs=0.1)
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
