"""Estimates a graph's curvature from sampled triangles (Gu et al. 2019). Trees are negative and rings positive."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

APEXES = 64  # random nodes from which distances are searched
MIDPOINTS = 2048  # the most triangles that are drawn for one apex
WORK = 2**27  # edges that all searches may visit, which allows a large graph fewer of them


def undirected(ends: np.ndarray) -> sparse.csr_array:
    """Return the adjacency matrix of the edges [edges, 2], without loops, repeats or isolated nodes."""
    nodes, places = np.unique(ends[ends[:, 0] != ends[:, 1]], return_inverse=True)
    a, b = places.reshape(-1, 2).T
    return sparse.csr_array((np.ones(2 * len(a), bool), (np.r_[a, b], np.r_[b, a])), shape=(len(nodes),) * 2)


def estimate(graph: sparse.csr_array, seed: int, apexes: int = APEXES) -> float | None:
    """Return the mean curvature of sampled triangles, or None if no node has two neighbours.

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
