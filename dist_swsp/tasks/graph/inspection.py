"""Inspects a graph, adding the leaks through pairs of entities and the curvature of each relation."""

import re
from typing import Any

import numpy as np
from tabulate import tabulate

from dist_swsp.data.database import count, database, parquet
from dist_swsp.data.dataset import Dataset
from dist_swsp.data.inspection import (
    LEAKS,
    describe,
    estimate_curvature,
    examine,
    format_curvature,
    suggest_signature,
    train_sample,
    undirected,
)

RELATIONS = 1000  # the most frequent get a curvature
BREAK = re.compile(r"\r\n?|\n")
PAIRS = "SELECT count(*) FROM (SELECT {ends} FROM held) SEMI JOIN (SELECT head AS a, tail AS b FROM train) USING (a, b)"
PAIR_LEAKS = LEAKS + ", {same_pair:,} join a pair that train joins, {reversed:,} one that it joins backwards"


def inspect(dataset: Dataset, seed: int) -> tuple[dict[str, Any], str]:
    """Return what `swsp inspect` finds in a graph, as a dict and as text."""
    train = train_sample(dataset)
    found = examine(dataset, train, train[:, ::2], seed)
    found["by_relation"] = _by_relation(dataset, train, seed)
    for split, leaks in found["leaks"].items():
        leaks |= _pair_leaks(dataset, split)
    found["signature"] = suggest_signature([(part["triples"], part["curvature"]) for part in found["by_relation"]])
    return found, describe(dataset, found, PAIR_LEAKS, _table(found["by_relation"]))


def _table(found: list[dict[str, Any]]) -> str:
    """Format a row for each relation. A line break in a name is shown as a backslash and an n."""
    rows = [[f"{r['triples']:,}", format_curvature(r["curvature"]), BREAK.sub(r"\\n", r["name"])] for r in found]
    heads = "triples", "curvature", "relation"
    return tabulate(rows, heads, "plain", disable_numparse=True, colalign=["right", "right", "left"])


def _pair_leaks(dataset: Dataset, split: str) -> dict[str, int]:
    """Count the held-out triples whose two entities are already joined in train, forwards and backwards."""
    orders = {"same_pair": "head AS a, tail AS b", "reversed": "tail AS a, head AS b"}
    if not dataset.sizes[split]:
        return dict.fromkeys(orders, 0)
    with database() as db:
        for view, name in ("held", split), ("train", "train"):
            db.register(view, parquet(db, *dataset.shards([name])))
        return {name: count(db, PAIRS.format(ends=ends)) for name, ends in orders.items()}


def _by_relation(dataset: Dataset, train: np.ndarray, seed: int) -> list[dict[str, Any]]:
    train = train[train[:, 1].argsort(kind="stable")]
    ids, starts, sizes = np.unique(train[:, 1], return_index=True, return_counts=True)
    top = np.argsort(-sizes, kind="stable")[:RELATIONS]
    graphs = (undirected(train[starts[i] : starts[i] + sizes[i], ::2]) for i in top)
    return [
        {"name": name, "triples": int(size), "curvature": estimate_curvature(graph, seed, apexes=32)}
        for name, size, graph in zip(dataset.names("relations", ids[top].tolist()), sizes[top], graphs, strict=True)
    ]
