"""Finds the degrees, the leaks and the curvature of a dataset for `swsp inspect`."""

from collections import Counter
from typing import Any

import numpy as np

from dist_swsp.data import curvature
from dist_swsp.data.dataset import SPLITS, Dataset
from dist_swsp.data.loader import Records

RECORDS = 20_000_000  # of train, that degrees and curvatures are taken from
FLAT = 0.1  # a curvature within this of zero suggests a Euclidean space
SPACES, DIM = 5, 100  # of the suggestion
LEAKS = "{in_train:,} are in train"
SCALE = "(below 0 is like a tree, and above 0 like a sphere)"


def train_sample(dataset: Dataset) -> np.ndarray:
    """Read the training records, or a random sample of them if there are very many."""
    records = Records(dataset.shards(["train"]))
    return records.read(0, min(len(records), RECORDS)).astype(np.int64)


def examine(dataset: Dataset, train: np.ndarray, edges: np.ndarray, seed: int) -> dict[str, Any]:
    """Find the degrees, the leaks, the curvature of the graph with these edges, and a signature to try."""
    facts, of_column = dataset.facts, np.array(list(dataset.columns.values()))
    estimate = curvature.estimate(curvature.undirected(edges), seed)
    return dataset.counts | {
        "splits": facts.splits,
        "duplicates": facts.duplicates,
        "examined": len(train),
        "degrees": {name: _degree_statistics(train[:, of_column == name]) for name in dataset.vocabularies},
        "leaks": {s: {"in_train": facts.also_in_train[s], "unseen": facts.with_unseen[s]} for s in SPLITS[1:]},
        "curvature": estimate,
        "signature": suggest_signature([(1, estimate)]),
    }


def suggest_signature(parts: list[tuple[int, float | None]]) -> str:
    """Return a signature that shares its spaces among the geometries in proportion to their records.

    Each part is a number of records and their curvature. The spaces are allotted by the Sainte-Laguë method.
    """
    votes, seats = Counter[str](), Counter[str]()
    for size, value in parts:
        votes["E" if abs(value or 0) <= FLAT else "P" if (value or 0) < 0 else "D"] += size
    for _ in range(SPACES):
        seats[max(votes, key=lambda kind: votes[kind] / (2 * seats[kind] + 1))] += 1
    return ",".join(f"{kind}{DIM}" + f"*{seats[kind]}" * (seats[kind] > 1) for kind in "PDE" if seats[kind])


def describe(dataset: Dataset, found: dict[str, Any], leaks: str = LEAKS, table: str = "") -> str:
    """Format what `examine` found. A task may give its own template for a split's `leaks`, and add a `table`."""
    lines = [dataset.summary(), ""]
    if found["examined"] < dataset.sizes["train"]:
        lines.append(f"Degrees and curvatures are those of a random {found['examined']:,} of the {dataset.noun}.")
    for name, spread in found["degrees"].items():
        degrees = ", ".join(f"{key} {value:,}" for key, value in spread.items())
        lines.append(f"Degrees of the {name} in train: {degrees}")
    for split, counts in found["leaks"].items():
        if dataset.sizes[split]:
            lines.append(f"Of the {dataset.sizes[split]:,} {split} {dataset.noun}, {leaks.format(**counts)}.")
    lines.append(f"Curvature: {format_curvature(found['curvature'])} {SCALE}")
    advice = f"A signature to try: 'model.spaces={found['signature']}'"
    return "\n\n".join(filter(None, ["\n".join(lines), table, advice]))


def _degree_statistics(ids: np.ndarray) -> dict[str, float]:
    counts = np.unique(ids, return_counts=True)[1]
    least, median, high, most = np.quantile(counts, [0, 0.5, 0.99, 1], method="inverted_cdf").tolist()
    mean = round(float(counts.mean()), 1)
    return {"least": least, "median": median, "99th percentile": high, "most": most, "mean": mean}


def format_curvature(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
