"""Computes a recommender's metrics."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from dist_swsp.core.batch import to_device
from dist_swsp.data.dataset import SPLITS
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ops import keyed
from dist_swsp.ranking.metrics import Metrics
from dist_swsp.tasks.rec.novelty import Goal, by_novelty
from dist_swsp.tasks.rec.users import history_of

if TYPE_CHECKING:
    from dist_swsp.tasks.rec.problem import Recommendations

CHUNK = 8192  # users that are ranked in one pass over the items
METRICS = "map", "p@5", "p@10", "r@5", "r@10", "ndcg@10"


@torch.no_grad()
def evaluate(
    problem: Recommendations, model: SwitchSpaces, split: str, samples: int | None, known: Sequence[str]
) -> Metrics:
    """Measure the users who have items in the split. Those without any in train are also measured apart."""
    dataset, earlier = problem.dataset, tuple(name for name in SPLITS[: SPLITS.index(split)] if name in known)
    unranked, wanted = dataset.unranked(split), history_of(dataset, (), dataset.ranked(split))
    excluded = problem.trained if earlier == problem.splits and not unranked else history_of(dataset, earlier, unranked)
    device, history = model.group.device, problem.history_before(split)

    def sums_for(users: np.ndarray, goal: Goal) -> Tensor:
        totals = torch.zeros(len(METRICS), dtype=torch.float64, device=device)
        for start in range(0, len(users), CHUNK):
            some = users[start : start + CHUNK]
            sizes, answers = to_device(goal.wanted.sizes(some), device), to_device(goal.wanted.of(some), device)
            ranks = problem.ranker(model, some, history).ranks_of_several(sizes, answers, goal.hidden(some))
            totals += metric_sums(ranks, sizes)
        return totals

    users = np.flatnonzero(np.diff(wanted.starts))
    if samples and samples < len(users):
        users = np.random.default_rng(keyed.key(problem.settings.seed, "sample")).choice(users, samples, replace=False)
    has_history = history.sizes(users) > 0
    groups = {"users with history": users[has_history], "users without history": users[~has_history]}
    sums = {name: sums_for(some, Goal(wanted, excluded.hidden)) for name, some in groups.items() if len(some)}
    by_history = {name: _means(totals, len(groups[name])) for name, totals in sums.items()}
    overall = _means(torch.stack(list(sums.values())).sum(0), len(users))
    apart = {} if has_history.all() else {"by_history": by_history}
    for name, goal in ({} if samples else by_novelty(dataset, wanted, excluded)).items():
        some = np.flatnonzero(np.diff(goal.wanted.starts))
        apart.setdefault("by_novelty", {})[name] = _means(sums_for(some, goal), len(some))
    return Metrics(overall, **apart)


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
