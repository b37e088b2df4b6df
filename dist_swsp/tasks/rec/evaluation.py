"""The metrics of a recommender, from ranking all items for each user."""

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
    """Means over the users who have `wanted` items, or over `samples` of them, chosen by the seed. Collective.

    The model knows nothing of a user who has no item in train. If there are such users, both groups are also given.
    """
    users = np.flatnonzero(np.diff(wanted.starts))
    if samples and samples < len(users):
        users = np.random.default_rng(keyed.key(settings.seed, "sample")).choice(users, samples, replace=False)
    known = trained.sizes(users) > 0
    groups = {"users with history": users[known], "users without history": users[~known]}
    sums = {name: _sums(model, settings, trained, hidden, wanted, some) for name, some in groups.items() if len(some)}
    by_history = {name: _means(totals, len(groups[name])) for name, totals in sums.items()}
    return Metrics(
        _means(torch.stack(list(sums.values())).sum(0), len(users)), **{} if known.all() else {"by_history": by_history}
    )


def _means(totals: Tensor, users: int) -> dict[str, float]:
    return dict(zip(METRICS, (totals / users).tolist(), strict=True)) | {"queries": users}


def _sums(
    model: SwitchSpaces, settings: Settings, trained: History, hidden: History, wanted: History, users: np.ndarray
) -> Tensor:
    group = model.group
    totals = torch.zeros(len(METRICS), dtype=torch.float64, device=group.device)
    for start in range(0, len(users), CHUNK * group.size):
        chunk = users[start : start + CHUNK * group.size]
        mine, ranker = share(model, settings, trained, chunk, trained.n_items)
        sizes, answers = (to_device(values, group.device) for values in (wanted.sizes(mine), wanted.of(mine)))
        ranks = ranker.ranks_of_several(sizes, answers, partial(hidden.mask, mine, group.device))
        totals += metric_sums(ranks, sizes)
    return group.sum(totals)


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


def share(
    model: SwitchSpaces, settings: Settings, history: History, users: np.ndarray, items: int
) -> tuple[np.ndarray, Ranker]:
    """This rank's users, and their ranker of the first `items`."""
    group = model.group
    mine = np.ascontiguousarray(users[group.rank :: group.size])
    relations = torch.zeros(len(mine), dtype=torch.int64, device=group.device)
    queries = queries_for(mine, history, settings, group.device)
    return mine, Ranker(model, queries, relations, items, -(-len(users) // group.size))
