"""Questions are posed and answered without the libraries that only training and preparing need."""

import subprocess
import sys

import pytest
from helpers import ROOT, write_lines

import dist_swsp

SCRIPT = """
import sys
from pathlib import Path

import numpy as np

import dist_swsp.api
from dist_swsp.config.recipes import settings_from
from dist_swsp.core.scoring import Found
from dist_swsp.serving.catalogue import Catalogue
from dist_swsp.tasks.datasets import open_dataset
from dist_swsp.tasks.registry import task_named


class InOrder:
    def best(self, queries, relations, candidates, k, hidden=None, also=None):
        mask = hidden(range(candidates))
        scores = np.where(mask.rows[mask.index], -np.inf, 0)
        ids = np.argsort(-scores, stable=True)[:, :k]
        return Found(np.take_along_axis(scores, ids, 1), ids, np.zeros(0))

    def vectors(self, lists):
        return [np.ones((len(lists), 4), np.float32)]


path, name, *parts = sys.argv[1:]
task, settings = task_named(name), settings_from([("task", name), ("model.spaces", "E4")])
dataset = open_dataset(Path(path))
questions = task.questions()(Path(path), settings, dataset, InOrder(), dataset.counts)
(answer,) = questions.predict(questions.single(**dict(part.split("=") for part in parts)), 2, include_known=False)
assert len(answer["results"]) == 2
catalogue = Catalogue(questions, None)
assert sum(len(catalogue.matrix(bags)) for _, bags in catalogue.blocks()) == catalogue.size
print(*sorted({"torch", "numba", "deepspeed", "duckdb"} & set(sys.modules)))
"""
CASES = {
    "kg": ("data.tsv", "e{0}\tnear\te{1}", ["head=e1", "relation=near"]),
    "rec": ("data.tsv", "u{0}\ti{1}", ["user=u1"]),
    "text": ("data.txt", "w{0} and w{1} __label__{1}", ["text=w1 and"]),
}


@pytest.mark.parametrize("task", CASES)
def test_answering_imports_no_heavy_library(task, tmp_path):
    name, line, parts = CASES[task]
    data = write_lines(tmp_path / name, [line.format(i % 20, i % 23) for i in range(200)])
    dataset = dist_swsp.prepare(data, tmp_path / "prepared", task=task)
    command = [sys.executable, "-c", SCRIPT, dataset.path, task, *parts]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == []
