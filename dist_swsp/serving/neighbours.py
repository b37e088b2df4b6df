"""Finds the nearest neighbours of a name in the model's geometry."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dist_swsp.core import geometry
from dist_swsp.core.answers import Result, as_name, checked_k
from dist_swsp.model.scores import score_of
from dist_swsp.serving.catalogue import Catalogue


@torch.no_grad()
def neighbours(catalogue: Catalogue, name: str | int, k: int) -> list[Result]:
    """Return the `k` names nearest to `name`, by their mean closeness over all spaces.

    If there are labels, one may stand for `name`, and the results get theirs.
    """
    labels = catalogue.questions.labels_for(catalogue.kind)
    name = as_name(labels.name(catalogue.kind, name) if labels else name)
    own, k, done = int(catalogue.ids([name])[0]), checked_k(k), 0
    query, curvatures = catalogue.vectors(catalogue.bags(np.array([own]))), catalogue.model.curvatures()
    scores, ids = query[0].new_zeros(0), query[0].new_zeros(0, dtype=torch.int64)
    for _, bags in catalogue.blocks():
        sides = zip(catalogue.model.spaces, query, catalogue.vectors(bags), curvatures, strict=True)
        found = torch.stack([_closeness(score_of(space).distance, *rest) for space, *rest in sides]).mean(0)
        numbers = torch.arange(done, done := done + len(bags), device=found.device)
        scores, ids = torch.cat([scores, found[numbers != own]]), torch.cat([ids, numbers[numbers != own]])
        scores, places = scores.topk(min(k, len(scores)))
        ids = ids[places]
    names = catalogue.dataset.names(catalogue.kind, ids.tolist())
    results: list[Result] = [{"name": n, "score": score} for n, score in zip(names, scores.tolist(), strict=True)]
    if labels:
        labels.add(results)
    return results


def _closeness(by_distance: bool, query: Tensor, rows: Tensor, k: Tensor) -> Tensor:
    """Return minus the squared distance in a space that scores by distance, and the cosine in any other."""
    if not by_distance:
        return F.cosine_similarity(query, rows)
    squares = geometry.squared_distance(geometry.expmap0(query, k), geometry.expmap0(rows, k), k)
    return -squares[:, 0] * geometry.chord_scale(k) / 4  # an `E` distance is half of the flat limit
