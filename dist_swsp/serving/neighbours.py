"""Finds the nearest neighbours of names in the model's geometry."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dist_swsp.bundle.leaders import Leaders
from dist_swsp.core.answers import Result, as_name, checked_k
from dist_swsp.serving.catalogue import Catalogue

PAIRS = 2**23  # of names that are compared at a time


def neighbours(catalogue: Catalogue, name: str | int, k: int) -> list[Result]:
    """Return the `k` names nearest to `name`, by their mean closeness over all spaces."""
    return next(neighbours_of(catalogue, [name], k))["results"]


def neighbours_of(catalogue: Catalogue, names: Iterable[str | int] | None, k: int) -> Iterator[dict[str, Any]]:
    """Yield each of some names, or by default of all, with its neighbours as "results".

    If there are labels, one may stand for a name, and the results get theirs.
    """
    labels, k = catalogue.questions.labels_for(catalogue.kind), min(checked_k(k), catalogue.size - 1)
    if names is None:
        ids = np.arange(catalogue.size)
    else:
        ids = catalogue.ids([as_name(labels.name(catalogue.kind, name) if labels else name) for name in names])
    size = max(PAIRS // (min(catalogue.size, catalogue.block_size) + k), 1)
    for own in (ids[start : start + size] for start in range(0, len(ids), size)):
        best = _nearest(catalogue, own, k)
        named = iter(catalogue.dataset.names(catalogue.kind, best.ids[:, :k].ravel()))
        results = [[{"name": next(named), "score": score} for score in row] for row in best.scores[:, :k].tolist()]
        if labels:
            labels.add([result for some in results for result in some])
        for name, some in zip(catalogue.dataset.names(catalogue.kind, own), results, strict=True):
            yield {"name": name, "results": some}


def _nearest(catalogue: Catalogue, own: np.ndarray, k: int) -> Leaders:
    best, queries, done = Leaders(len(own), max(k, 1)), catalogue.bags(own), 0
    for _, bags in catalogue.blocks():
        closeness = catalogue.questions.scorer.closeness(queries, bags)
        (inside,) = np.nonzero((own >= done) & (own < done + len(bags)))
        closeness[inside, own[inside] - done] = -np.inf
        best.add(closeness, done)
        done += len(bags)
    return best
