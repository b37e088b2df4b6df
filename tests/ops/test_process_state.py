"""What a caller's process may have done before it trains or asks: set torch's defaults, or forked."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from filelock import FileLock, Timeout
from helpers import about
from numba.core.caching import IndexDataCacheFile

import dist_swsp
from dist_swsp.ops.compiler.jit import kernel

QUICK = {"model.spaces": "P4,D4,E4", "train.max_steps": 3, "train.negatives": 8}
IN_GRAPHS = {"train.self_negative": 0.1, "train.dropout": 0.2}
FORKS = """
import multiprocessing, sys, torch, dist_swsp

def ask(_):
    torch.ones(2**20).exp()  # large enough for torch's threads
    return [result["name"] for result in model.predict(head, relation)["results"]]

torch.set_num_threads(2)
model, head, relation = dist_swsp.load(sys.argv[1]), *sys.argv[2:]
expected = ask(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(ask, [0]).get(timeout=120) == [expected]
assert torch.get_num_threads() == 2
"""


@contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def results(task, folder):
    rng = np.random.default_rng(0)
    table, query, settings = {
        "kg": (rng.integers([40, 2, 40], size=(500, 3)), {"head": 3, "relation": 1}, IN_GRAPHS),
        "rec": (rng.integers(40, size=(500, 2)), {"user": 3}, {}),
        "text": ({"text": [about(i % 9, rng) for i in range(200)], "label": np.arange(200) % 9}, {"text": "t3w1"}, {}),
    }[task]
    model = dist_swsp.train(pd.DataFrame(table), folder, task=task, settings=QUICK | settings)
    name = "t3w1" if task == "text" else 3
    model.export(folder / "vectors.parquet")
    arrays = model.score([(*query.values(), 4)]), model.embed([name])
    return (
        (model.metrics["train"]["loss"], model.metrics["test"]),
        (model.predict(**query, explain=True), model.neighbours(name)),
        [(values.dtype, values.tolist()) for values in arrays],
        pq.read_table(folder / "vectors.parquet"),
    )


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("task", ["kg", "rec", "text"])
def test_torchs_default_type_and_grad_mode_change_no_result(task, tmp_path):
    with float64_by_default(), torch.no_grad():
        found = results(task, tmp_path / "changed")
        assert not torch.is_grad_enabled()
    assert found == results(task, tmp_path / "usual")


def test_a_forked_child_answers_as_its_parent_does(trained, graph):
    query = graph.names("entities", [1]) + graph.names("relations", [0])
    done = subprocess.run([sys.executable, "-c", FORKS, trained, *query], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr


def twice(x):
    return x + x


def test_compiled_code_is_stored_under_a_lock_and_made_again_if_it_is_cut_short(tmp_path, monkeypatch):
    save, saved = IndexDataCacheFile.save, []

    def checking(self, key, data):
        with ThreadPoolExecutor(1) as other, pytest.raises(Timeout):
            other.submit(FileLock(Path(self._cache_path) / "kernels.lock", timeout=0).acquire).result()
        saved.append(save(self, key, data))

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(IndexDataCacheFile, "save", checking)
    assert (kernel(twice)(1), kernel(twice)(2), len(saved)) == (2, 4, 1)
    next(tmp_path.rglob("*.nbc")).write_bytes(b"")
    assert (kernel(twice)(3), len(saved)) == (6, 2)
