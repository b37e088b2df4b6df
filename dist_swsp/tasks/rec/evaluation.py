"""Computes a recommender's metrics by ranking all items for each user."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from dist_swsp.config.settings import Settings
from dist_swsp.core.batch import to_device
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ops import keyed
from dist_swsp.ranking.history import History
from dist_swsp.ranking.metrics import Metrics
from dist_swsp.ranking.ranker import Ranker
from dist_swsp.tasks.rec.batches import queries_for

CHUNK = 8192  # users that one rank ranks in one pass over the items
METRICS = "map", "p@5", "p@10", "r@5", "r@10", "ndcg@10"


@torch.no_grad()
def evaluate(
    model: SwitchSpaces, settings: Settings, trained: History, hidden: History, wanted: History, samples: int | None
) -> Metrics:
    """Return the mean metrics of the users who have `wanted` items. All ranks must call it together.

    With `samples`, the seed chooses that many users. The items in `hidden` are left out of the ranking. If some users
    have no item in train, the metrics of the users with and without a history are also given apart.
    """
    group = model.group

    def sums_for(users: np.ndarray) -> Tensor:
        totals = torch.zeros(len(METRICS), dtype=torch.float64, device=group.device)
        for start in range(0, len(users), CHUNK * group.size):
            mine, ranker = share(model, settings, trained, users[start : start + CHUNK * group.size], trained.n_items)
            sizes, answers = (to_device(values, group.device) for values in (wanted.sizes(mine), wanted.of(mine)))
            ranks = ranker.ranks_of_several(sizes, answers, partial(hidden.mask, mine, group.device))
            totals += metric_sums(ranks, sizes)
        return group.sum(totals)

    users = np.flatnonzero(np.diff(wanted.starts))
    if samples and samples < len(users):
        users = np.random.default_rng(keyed.key(settings.seed, "sample")).choice(users, samples, replace=False)
    known = trained.sizes(users) > 0
    groups = {"users with history": users[known], "users without history": users[~known]}
    sums = {name: sums_for(some) for name, some in groups.items() if len(some)}
    by_history = {name: _means(totals, len(groups[name])) for name, totals in sums.items()}
    overall = _means(torch.stack(list(sums.values())).sum(0), len(users))
    return Metrics(overall) if known.all() else Metrics(overall, by_history=by_history)


def _means(totals: Tensor, users: int) -> dict[str, float]:
    return dict(zip(METRICS, (totals / users).tolist(), strict=True)) | {"queries": users}


def metric_sums(ranks: Tensor, sizes: Tensor) -> Tensor:
    """Sum the METRICS over users, given the ranks of their wanted items, end to end, and how many each user has."""
    user = torch.repeat_interleave(sizes)
    ranks, order = ranks.sort(stable=True)
    ranks = ranks[user[order].argsort(stable=True)]  # rising within each user
    place = torch.arange(1, len(ranks) + 1, device=ranks.device) - (sizes.cumsum(0) - sizes)[user]
    ranks, size = ranks.maximum(place), sizes[user].double()  # wanted items that tie cannot all share the top
    ideal = (1 / torch.arange(2, 12, dtype=torch.float64, device=ranks.device).log2()).cumsum(0)
    within = [(ranks <= k).double() for k in (5, 10)]
    gain = within[1] / (ranks + 1).log2() / ideal[sizes[user].clamp_max(10) - 1]
    terms = [place / ranks / size, within[0] / 5, within[1] / 10, *(hit / size for hit in within), gain]
    return torch.stack(terms).sum(1)


def share(
    model: SwitchSpaces, settings: Settings, history: History, users: np.ndarray, items: int
) -> tuple[np.ndarray, Ranker]:
    """Return this rank's share of the users, and a ranker that scores them against the first `items` items."""
    group = model.group
    mine = np.ascontiguousarray(users[group.rank :: group.size])
    relations = torch.zeros(len(mine), dtype=torch.int64, device=group.device)
    queries = queries_for(mine, history, settings, group.device)
    return mine, Ranker(model, queries, relations, items, -(-len(users) // group.size))
