"""Finds the nearest neighbours of a name in the model's geometry."""

import numpy as np

from dist_swsp.core.answers import Result, as_name, checked_k
from dist_swsp.serving.catalogue import Catalogue


def neighbours(catalogue: Catalogue, name: str | int, k: int) -> list[Result]:
    """Return the `k` names nearest to `name`, by their mean closeness over all spaces.

    If there are labels, one may stand for `name`, and the results get theirs.
    """
    labels = catalogue.questions.labels_for(catalogue.kind)
    name = as_name(labels.name(catalogue.kind, name) if labels else name)
    own, k, done = int(catalogue.ids([name])[0]), checked_k(k), 0
    query = catalogue.bags(np.array([own]))
    scores, ids = np.zeros(0, np.float32), np.zeros(0, np.int64)
    for _, bags in catalogue.blocks():
        (found,) = catalogue.questions.scorer.closeness(query, bags)
        numbers = np.arange(done, done := done + len(bags))
        scores, ids = np.append(scores, found[numbers != own]), np.append(ids, numbers[numbers != own])
        places = np.argsort(-scores)[:k]
        scores, ids = scores[places], ids[places]
    names = catalogue.dataset.names(catalogue.kind, ids.tolist())
    results: list[Result] = [{"name": n, "score": score} for n, score in zip(names, scores.tolist(), strict=True)]
    if labels:
        labels.add(results)
    return results
