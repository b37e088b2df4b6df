"""Computes MRR, mean rank and hits@k from the ranks of the right answers."""

from collections.abc import Sequence

import numpy as np


class Metrics(dict[str, float]):
    """The metrics of all queries. `groups` may give them apart too, as in groups["by_relation"][name]."""

    def __init__(self, overall: dict[str, float], **groups: dict[str, dict[str, float]]) -> None:
        super().__init__(overall)
        self.groups = groups
        self.embeddings: dict[str, float] = overall  # the same metrics without any evidence


def rank_metrics(totals: Sequence[float], hits: Sequence[int]) -> dict[str, float]:
    """Turn the sums of `rank_terms` into metrics by name."""
    (queries, *sums), names = totals, ["mrr", "mean_rank", *(f"hits@{k}" for k in hits)]
    return {name: total / queries for name, total in zip(names, sums, strict=True)} | {"queries": int(queries)}


def rank_terms(ranks: np.ndarray, hits: Sequence[int]) -> np.ndarray:
    """Return a column for each query: 1, the reciprocal rank, the rank, and whether it is within each of `hits`."""
    return np.stack([np.ones_like(ranks), 1 / ranks, ranks, *(ranks <= k for k in hits)])
