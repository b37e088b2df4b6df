"""What `swsp inspect` finds out about a dataset."""

from collections import Counter
from typing import Any

import numpy as np

from dist_swsp.data import curvature
from dist_swsp.data.dataset import SPLITS, Dataset
from dist_swsp.data.loader import Records
from dist_swsp.data.queries import count, database, parquet

RECORDS = 20_000_000  # of train, that degrees and curvatures are taken from
RELATIONS = 1000  # the most frequent get a curvature
FLAT = 0.1  # a curvature within this of zero suggests a Euclidean space
SPACES, DIM = 5, 100  # of the suggestion

LEAKS = "SELECT count(*) FROM (SELECT {ends} FROM held) SEMI JOIN (SELECT head AS a, tail AS b FROM train) USING (a, b)"


def inspect(dataset: Dataset, seed: int) -> dict[str, Any]:
    records = Records(dataset.shards(["train"]))
    train, info = records.read(0, min(len(records), RECORDS)).astype(np.int64), dataset.info
    found: dict[str, Any] = {name: info[name] for name in (*dataset.vocabularies, "splits", "duplicates")} | {
        "examined": len(train)
    }
    leaks = {s: {"in_train": info["also_in_train"][s], "unseen": info["with_unseen"][s]} for s in SPLITS[1:]}
    if dataset.task == "kg":
        ends, degrees = train[:, ::2], {"entities": _spread(train[:, ::2].ravel()), "relations": _spread(train[:, 1])}
        leaks = {split: counts | _linked(dataset, split) for split, counts in leaks.items()}
        found["by_relation"] = _by_relation(dataset, train, seed)
    else:
        ends, degrees = (
            train + np.array([info["items"], 0]),
            {"users": _spread(train[:, 0]), "items": _spread(train[:, 1])},
        )
    found |= {"degrees": degrees, "leaks": leaks, "curvature": curvature.estimate(curvature.undirected(ends), seed)}
    parts = found.get("by_relation") or [{"triples": 1, "curvature": found["curvature"]}]
    return found | {"signature": suggest([(part["triples"], part["curvature"]) for part in parts])}


def suggest(parts: list[tuple[int, float | None]]) -> str:
    """Shares the spaces among the kinds, by the records that have each kind of curvature."""
    votes, seats = Counter[str](), Counter[str]()
    for size, value in parts:
        votes["E" if abs(value or 0) <= FLAT else "P" if (value or 0) < 0 else "D"] += size
    for _ in range(SPACES):
        seats[max(votes, key=lambda kind: votes[kind] / (2 * seats[kind] + 1))] += 1
    return ",".join(f"{kind}{DIM}" + f"*{seats[kind]}" * (seats[kind] > 1) for kind in "PDE" if seats[kind])


def describe(dataset: Dataset, found: dict[str, Any]) -> str:
    lines = [dataset.summary(), ""]
    if found["examined"] < dataset.sizes["train"]:
        lines.append(f"Degrees and curvatures are those of a random {found['examined']:,} of the {dataset.noun}.")
    for name, spread in found["degrees"].items():
        lines.append(
            f"Degrees of the {name} in train: " + ", ".join(f"{key} {value:,}" for key, value in spread.items())
        )
    for split, leaks in found["leaks"].items():
        if dataset.sizes[split]:
            counts = [f"{leaks['in_train']:,} are in train"]
            if "reversed" in leaks:
                counts += [
                    f"{leaks['same_pair']:,} join a pair that train joins",
                    f"{leaks['reversed']:,} one that it joins backwards",
                ]
            lines.append(f"Of the {dataset.sizes[split]:,} {split} {dataset.noun}, {', '.join(counts)}.")
    lines.append(f"Curvature: {_number(found['curvature'])} (below 0 is like a tree, and above 0 like a sphere)")
    if "by_relation" in found:
        lines += ["", "   triples  curvature  relation"]
        lines += [f"{r['triples']:>10,}  {_number(r['curvature']):>9}  {r['name']}" for r in found["by_relation"]]
    return "\n".join([*lines, "", f"A signature to try: 'model.spaces={found['signature']}'"])


def _spread(ids: np.ndarray) -> dict[str, float]:
    counts = np.unique(ids, return_counts=True)[1]
    points = np.quantile(counts, [0, 0.5, 0.99, 1], method="inverted_cdf").tolist()
    return dict(zip(["least", "median", "99th percentile", "most"], points, strict=True)) | {
        "mean": round(float(counts.mean()), 1)
    }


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


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
