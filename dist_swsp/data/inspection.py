"""Finds the degrees, the leaks and the curvature of a dataset for `swsp inspect`."""

from collections import Counter
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from dist_swsp.data.dataset import SPLITS, Dataset
from dist_swsp.data.shards import Records

RECORDS = 20_000_000  # of train, that degrees and curvatures are taken from
FLAT = 0.1  # a curvature within this of zero suggests a Euclidean space
SPACES, DIM = 5, 100  # of the suggestion
LEAKS = "{in_train:,} are in train"
SCALE = "(below 0 is like a tree, and above 0 like a sphere)"
APEXES = 64  # random nodes from which distances are searched
MIDPOINTS = 2048  # the most triangles that are drawn for one apex
WORK = 2**27  # edges that all searches may visit, which allows a large graph fewer of them


def train_sample(dataset: Dataset) -> np.ndarray:
    """Read the training records, or a random sample of them if there are very many."""
    records = Records(dataset.shards(["train"]))
    return records.read(0, min(len(records), RECORDS)).astype(np.int64)


def examine(dataset: Dataset, train: np.ndarray, edges: np.ndarray, seed: int) -> dict[str, Any]:
    """Find the degrees, the leaks, the curvature of the graph with these edges, and a signature to try."""
    facts, of_column = dataset.facts, np.array(list(dataset.columns.values()))
    estimate = estimate_curvature(undirected(edges), seed)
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


def undirected(ends: np.ndarray) -> sparse.csr_array:
    """Return the adjacency matrix of the edges [edges, 2], without loops, repeats or isolated nodes."""
    nodes, places = np.unique(ends[ends[:, 0] != ends[:, 1]], return_inverse=True)
    a, b = places.reshape(-1, 2).T
    return sparse.csr_array((np.ones(2 * len(a), bool), (np.r_[a, b], np.r_[b, a])), shape=(len(nodes),) * 2)


def estimate_curvature(graph: sparse.csr_array, seed: int, apexes: int = APEXES) -> float | None:
    """Return the mean curvature of sampled triangles (Gu et al. 2019), or None if no node has two neighbours.

    In a triangle a, b, c, the nodes b and c are neighbours of a node m, which stands for their midpoint. In a flat
    space the median am has 4 am² = 2 ab² + 2 ac² - bc². It is longer on a sphere, and shorter in a tree.
    """
    rng, degree, found = np.random.default_rng(seed), np.diff(graph.indptr), []
    component = csgraph.connected_components(graph)[1] if graph.nnz else degree
    joined = np.flatnonzero(np.isin(component, component[degree > 1]))
    for a in rng.choice(joined, min(apexes, max(WORK // graph.nnz, 8))) if len(joined) else []:
        from_a = csgraph.dijkstra(graph, indices=a, unweighted=True)
        m = rng.permutation(np.flatnonzero((degree > 1) & np.isfinite(from_a) & (from_a > 0)))[:MIDPOINTS]
        if len(m):
            first = rng.integers(degree[m])
            second = (first + rng.integers(1, degree[m])) % degree[m]
            b, c = graph.indices[graph.indptr[m] + first], graph.indices[graph.indptr[m] + second]
            bc = 2.0 - graph[b, c]
            found.append((from_a[m] ** 2 + bc**2 / 4 - (from_a[b] ** 2 + from_a[c] ** 2) / 2) / (2 * from_a[m]))
    return float(np.concatenate(found).mean()) if found else None
