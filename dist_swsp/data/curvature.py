"""The sampled triangle estimate of a graph's curvature (Gu et al. 2019), from -1 in trees to 1 across a ring."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

APEXES = 64  # searches from a random node, in each of which
MIDPOINTS = 2048  # this many triangles are drawn at most
WORK = 2**27  # edges that all searches may visit, which allows a large graph fewer of them


def undirected(ends: np.ndarray) -> sparse.csr_array:
    """The simple graph of some edges [edges, 2], on the nodes that they touch."""
    nodes, places = np.unique(ends[ends[:, 0] != ends[:, 1]], return_inverse=True)
    a, b = places.reshape(-1, 2).T
    return sparse.csr_array((np.ones(2 * len(a), bool), (np.r_[a, b], np.r_[b, a])), shape=(len(nodes),) * 2)


def estimate(graph: sparse.csr_array, seed: int, apexes: int = APEXES) -> float | None:
    """The mean over triangles a, b, c, where b and c are neighbours of a node m that stands for their midpoint.

    In a flat space the median am has 4 am² = 2 ab² + 2 ac² - bc². It is longer on a sphere, and shorter in a tree.
    None if no node has two neighbours.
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
