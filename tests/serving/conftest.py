"""A small run of each task, whose evidence is used, with its bundles."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import about

import dist_swsp

QUICK = {"model.spaces": "E16", "train.epochs": 2, "train.negatives": 16, "train.batch_size": 256, "train.lr": 0.003}


def tables(task):
    """Return the records that a task trains on, and some that came later."""
    rng = np.random.default_rng(0)
    if task == "kg":
        pairs = {tuple(pair) for pair in rng.integers(150, size=(500, 2)).tolist()}
        rows = [row for a, b in sorted(pairs) for row in [(f"e{a}", "has", f"e{b}"), (f"e{b}", "of", f"e{a}")]]
    elif task == "rec":
        rows = [(f"u{u}", f"i{u % 8 * 12 + i}") for u in range(400) for i in rng.choice(12, 8, replace=False)]
    else:
        rows = [(about(i % 6, rng, 4), f"topic{i % 6}") for i in range(2500)]
    titles = {"kg": ("head", "relation", "tail"), "rec": ("user", "item"), "text": ("text", "label")}[task]
    table = pa.table(dict(zip(titles, map(list, zip(*rows, strict=True)), strict=True))).take(
        rng.permutation(len(rows))
    )
    return table[60:], table[:60]


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """Given a task, it returns a folder with `run`, `bundle`, `small` (a quantised bundle) and `later.parquet`."""
    root = tmp_path_factory.mktemp("shop")

    def folder_of(task):
        if not (folder := root / task).exists():
            train, later = tables(task)
            items = pa.table({"item": [f"i{i}" for i in range(100)], "kind": [f"k{i // 12}" for i in range(100)]})
            features = items if task == "rec" else None
            model = dist_swsp.train(train, folder / "run", task=task, settings=QUICK, features=features)
            model.export(folder / "bundle", "bundle")
            model.export(folder / "small", "bundle", quantise=True)
            pq.write_table(later, folder / "later.parquet")
        return folder

    return folder_of
