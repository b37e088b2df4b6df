"""Finds the nearest neighbours of a name in the model's geometry."""

import numpy as np
lazy import torch

from dist_swsp.config.signature import Space
from dist_swsp.core.answers import Result, as_name, checked_k
from dist_swsp.core.scoring import normalized
from dist_swsp.serving.catalogue import Catalogue
lazy from dist_swsp.core import geometry
lazy from dist_swsp.model.scores import score_of


def neighbours(catalogue: Catalogue, name: str | int, k: int) -> list[Result]:
    """Return the `k` names nearest to `name`, by their mean closeness over all spaces.

    If there are labels, one may stand for `name`, and the results get theirs.
    """
    labels = catalogue.questions.labels_for(catalogue.kind)
    name = as_name(labels.name(catalogue.kind, name) if labels else name)
    own, k, done = int(catalogue.ids([name])[0]), checked_k(k), 0
    query, curvatures = catalogue.vectors(catalogue.bags(np.array([own]))), catalogue.questions.scorer.curvatures()
    scores, ids = np.zeros(0, np.float32), np.zeros(0, np.int64)
    for _, bags in catalogue.blocks():
        sides = zip(catalogue.spaces, query, catalogue.vectors(bags), curvatures, strict=True)
        found = np.mean([_closeness(*side) for side in sides], axis=0)
        numbers = np.arange(done, done := done + len(bags))
        scores, ids = np.append(scores, found[numbers != own]), np.append(ids, numbers[numbers != own])
        places = np.argsort(-scores)[:k]
        scores, ids = scores[places], ids[places]
    names = catalogue.dataset.names(catalogue.kind, ids.tolist())
    results: list[Result] = [{"name": n, "score": score} for n, score in zip(names, scores.tolist(), strict=True)]
    if labels:
        labels.add(results)
    return results


def _closeness(space: Space, query: np.ndarray, rows: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Return minus the squared distance in a space that scores by distance, and the cosine in any other."""
    if not score_of(space).distance:
        return normalized(rows) @ normalized(query)[0]
    x, y, k = map(torch.as_tensor, (query, rows, curvature))
    squares = geometry.squared_distance(geometry.expmap0(x, k), geometry.expmap0(y, k), k)
    return np.asarray(-squares[:, 0] * geometry.chord_scale(k) / 4)  # an `E` distance is half of the flat limit
