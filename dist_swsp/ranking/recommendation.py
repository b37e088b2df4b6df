"""Ranks all items for users: the metrics of a split, and recommendations by name."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dist_swsp import keyed
from dist_swsp.batch import to_device
from dist_swsp.data.dataset import Dataset
from dist_swsp.data.interactions import History, queries_for
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ranking.prediction import chunk_size, named_results
from dist_swsp.ranking.ranker import Ranker
from dist_swsp.settings import Settings

log = logging.getLogger(__name__)

CHUNK = 8192  # users that one rank ranks in one pass over the items
METRICS = "map", "p@5", "p@10", "r@5", "r@10", "ndcg@10"


@torch.no_grad()
def evaluate(
    model: SwitchSpaces, settings: Settings, trained: History, hidden: History, wanted: History, samples: int | None
) -> dict[str, float]:
    """Means over the users who have `wanted` items, or over `samples` of them, chosen by the seed. Collective."""
    group, users = model.group, np.flatnonzero(np.diff(wanted.starts))
    if samples and samples < len(users):
        users = np.random.default_rng(keyed.key(settings.seed, "sample")).choice(users, samples, replace=False)
    totals = torch.zeros(len(METRICS), dtype=torch.float64, device=group.device)
    for start in range(0, len(users), CHUNK * group.size):
        chunk = users[start : start + CHUNK * group.size]
        mine, ranker = _share(model, settings, trained, chunk, trained.n_items)
        sizes, answers = (to_device(values, group.device) for values in (wanted.sizes(mine), wanted.of(mine)))
        ranks = ranker.ranks_of_several(sizes, answers, partial(hidden.mask, mine, group.device))
        totals += metric_sums(ranks, sizes)
    return dict(zip(METRICS, (group.sum(totals) / len(users)).tolist(), strict=True)) | {"queries": len(users)}


def metric_sums(ranks: Tensor, sizes: Tensor) -> Tensor:
    """The sums of METRICS over users, given each one's number of wanted items and their ranks, end to end."""
    user = torch.repeat_interleave(sizes)
    ranks, order = ranks.sort(stable=True)
    ranks = ranks[user[order].argsort(stable=True)]  # rising within each user
    place = torch.arange(1, len(ranks) + 1, device=ranks.device) - (sizes.cumsum(0) - sizes)[user]
    ranks, size = ranks.maximum(place), sizes[user].double()  # wanted items that tie cannot all share the top
    ideal = (1 / torch.arange(2, 12, dtype=torch.float64, device=ranks.device).log2()).cumsum(0)
    within = [(ranks <= k).double() for k in (5, 10)]
    gain = within[1] / (ranks + 1).log2() / ideal[sizes[user].clamp_max(10) - 1]
    return torch.stack(
        [place / ranks / size, within[0] / 5, within[1] / 10, *(hit / size for hit in within), gain]
    ).sum(1)


@torch.no_grad()
def best_items(
    model: SwitchSpaces,
    settings: Settings,
    known: History,
    users: np.ndarray,
    items: int,
    k: int,
    hidden: History | None,
) -> tuple[Tensor, Tensor]:
    """The `k` best of the first `items` for this rank's share of the users, as scores and ids. Collective."""
    mine, ranker = _share(model, settings, known, users, items)
    return ranker.best(k, partial(hidden.mask, mine, model.group.device) if hidden else None)


def recommend(
    model: SwitchSpaces,
    settings: Settings,
    dataset: Dataset,
    known: History,
    users: Sequence[int],
    trained: dict[str, int],
    k: int,
    hidden: History | None,
) -> Iterator[dict[str, Any]]:
    """Each user's best items of those that were `trained`, and whether the model knows nothing of the user."""
    group, ids = model.group, np.array(users, np.int64)
    if settings.model.user == "id":
        untrained = ids >= trained["users"]
    else:  # a user's lowest item is a trained one if any is
        untrained = known.items[known.starts[ids]] >= trained["items"]
    if untrained.any():
        log.warning("The model knows nothing of %d of the users, so their answers mean little.", untrained.sum())
    size = chunk_size(group, k, trained["items"])
    for start in range(0, len(ids), size):
        chunk = slice(start, start + size)
        best = best_items(model, settings, known, ids[chunk], trained["items"], k, hidden)
        for unknown, results in zip(
            untrained[chunk].tolist(), named_results(group, dataset, "items", *best), strict=True
        ):
            yield {"untrained": unknown, "results": results}


def _share(
    model: SwitchSpaces, settings: Settings, history: History, users: np.ndarray, items: int
) -> tuple[np.ndarray, Ranker]:
    group = model.group
    mine = np.ascontiguousarray(users[group.rank :: group.size])
    relations = torch.zeros(len(mine), dtype=torch.int64, device=group.device)
    queries = queries_for(mine, history, settings, group.device)
    return mine, Ranker(model, queries, relations, items, -(-len(users) // group.size))
