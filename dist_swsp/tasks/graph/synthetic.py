"""Generates a small graph with one kind of structure for each geometry: a tree, a ring and a grid.

Each has several relations that imply one another, so that a held-out edge can be inferred from the rest.
"""

from collections.abc import Iterator
from itertools import permutations

import numpy as np
import pyarrow as pa

BRANCHES, TREE, RING, SIDE = 4, 341, 300, 18  # the tree is full, with four levels below its root


def edges() -> Iterator[tuple[str, str, str]]:
    """Yield the graph's triples as names."""
    for node in range(1, TREE):
        parent = (node - 1) // BRANCHES
        yield f"tree{node}", "tree/parent", f"tree{parent}"
        if parent:
            yield f"tree{node}", "tree/grandparent", f"tree{(parent - 1) // BRANCHES}"
    for first in range(1, TREE, BRANCHES):
        for a, b in permutations(range(first, first + BRANCHES), 2):
            yield f"tree{a}", "tree/sibling", f"tree{b}"
    for node in range(RING):
        for hop in range(1, 5):
            yield f"ring{node}", f"ring/plus{hop}", f"ring{(node + hop) % RING}"
    for x, y in np.ndindex(SIDE, SIDE):
        for name, (dx, dy) in {"east": (1, 0), "north": (0, 1), "northeast": (1, 1), "southeast": (1, -1)}.items():
            if x + dx < SIDE and 0 <= y + dy < SIDE:
                yield f"grid{x}_{y}", f"grid/{name}", f"grid{x + dx}_{y + dy}"


class Generated:
    """Reads the graph as if it were a file."""

    path, titles, literals = "the generated graph", None, 0

    def __iter__(self) -> Iterator[pa.Table]:
        yield pa.table(list(zip(*edges(), strict=True)), ["head", "relation", "tail"])
