"""What `swsp inspect` adds for a graph: leaks through pairs of entities, and each relation's curvature."""

from typing import Any

import numpy as np

from dist_swsp.data import curvature
from dist_swsp.data.database import count, database, parquet
from dist_swsp.data.dataset import Dataset
from dist_swsp.data.inspection import describe, examine, suggest_signature, train_sample

RELATIONS = 1000  # the most frequent get a curvature
LEAKS = "SELECT count(*) FROM (SELECT {ends} FROM held) SEMI JOIN (SELECT head AS a, tail AS b FROM train) USING (a, b)"


def inspect(dataset: Dataset, seed: int) -> tuple[dict[str, Any], str]:
    train = train_sample(dataset)
    found = examine(dataset, train, train[:, ::2], seed)
    found["by_relation"] = _by_relation(dataset, train, seed)
    for split, leaks in found["leaks"].items():
        leaks |= _linked(dataset, split)
    found["signature"] = suggest_signature([(part["triples"], part["curvature"]) for part in found["by_relation"]])
    return found, describe(dataset, found)


def _linked(dataset: Dataset, split: str) -> dict[str, int]:
    """Held-out triples whose entities train joins by any relation, from which a model may read off the answer."""
    orders = {"same_pair": "head AS a, tail AS b", "reversed": "tail AS a, head AS b"}
    if not dataset.sizes[split]:
        return dict.fromkeys(orders, 0)
    with database() as db:
        for view, name in ("held", split), ("train", "train"):
            db.register(view, parquet(db, *dataset.shards([name])))
        return {name: count(db, LEAKS.format(ends=ends)) for name, ends in orders.items()}


def _by_relation(dataset: Dataset, train: np.ndarray, seed: int) -> list[dict[str, Any]]:
    train = train[train[:, 1].argsort(kind="stable")]
    ids, starts, sizes = np.unique(train[:, 1], return_index=True, return_counts=True)
    top = np.argsort(-sizes, kind="stable")[:RELATIONS]
    graphs = (curvature.undirected(train[starts[i] : starts[i] + sizes[i], ::2]) for i in top)
    return [
        {"name": name, "triples": int(size), "curvature": curvature.estimate(graph, seed, apexes=32)}
        for name, size, graph in zip(dataset.names("relations", ids[top].tolist()), sizes[top], graphs, strict=True)
    ]
