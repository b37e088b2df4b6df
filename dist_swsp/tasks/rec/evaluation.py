"""Computes a recommender's metrics."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from dist_swsp.core.scoring import Pairs
from dist_swsp.data.dataset import SPLITS
from dist_swsp.evidence.shortlist import Candidates, Queries
from dist_swsp.ops import keyed
from dist_swsp.ranking.exams import OVERALL, Exam, Totals
from dist_swsp.tasks.rec.evidence import Baskets
from dist_swsp.tasks.rec.novelty import Goal, by_novelty
from dist_swsp.tasks.rec.users import history_of, queries_for

if TYPE_CHECKING:
    from dist_swsp.tasks.rec.problem import Recommendations

CHUNK = 8192  # users that are ranked in one pass over the items
METRICS = "map", "p@5", "p@10", "r@5", "r@10", "ndcg@10", "r@20"


def exams(problem: Recommendations, split: str, samples: int | None, known: Sequence[str]) -> Iterator[Exam]:
    """Yield the users who have items in the split. Those without any history, and new items, are measured apart too."""
    dataset, earlier = problem.dataset, tuple(name for name in SPLITS[: SPLITS.index(split)] if name in known)
    unranked, wanted = dataset.unranked(split), history_of(dataset, (), dataset.ranked(split))
    excluded = problem.trained if earlier == problem.splits and not unranked else history_of(dataset, earlier, unranked)
    history, trained = problem.history_before(split), dataset.known["items"]

    def exams_of(users: np.ndarray, goal: Goal, groups: Sequence[tuple[str, str]]) -> Iterator[Exam]:
        for some in (users[start : start + CHUNK] for start in range(0, len(users), CHUNK)):
            bags, sizes = queries_for(some, history, problem.settings, trained), goal.wanted.sizes(some)
            yield Exam(
                Queries(bags, 0 * some, partial(Baskets.of, history, some)),
                Candidates(problem.candidates, trained),
                Pairs(np.arange(len(some)).repeat(sizes), goal.wanted.of(some)),
                goal.hidden(some),
                some >= dataset.known["users"] if bags.offsets is None else bags.lengths == 0,
                partial(totals, groups, sizes),
            )

    users = np.flatnonzero(np.diff(wanted.starts))
    if samples and samples < len(users):
        users = np.random.default_rng(keyed.key(problem.settings.seed, "sample")).choice(users, samples, replace=False)
    has_history = history.sizes(users) > 0
    for name, some in ("users with history", users[has_history]), ("users without history", users[~has_history]):
        groups = [OVERALL] if has_history.all() else [OVERALL, ("by_history", name)]
        yield from exams_of(some, Goal(wanted, excluded.hidden), groups)
    for name, goal in ({} if samples else by_novelty(dataset, wanted, excluded)).items():
        yield from exams_of(np.flatnonzero(np.diff(goal.wanted.starts)), goal, [("by_novelty", name)])


def totals(groups: Sequence[tuple[str, str]], sizes: np.ndarray, ranks: np.ndarray) -> Totals:
    sums = metric_sums(torch.from_numpy(ranks), torch.from_numpy(sizes)).numpy()
    return dict.fromkeys(groups, np.append(sums, len(sizes)))


def means(totals: np.ndarray) -> dict[str, float]:
    return dict(zip(METRICS, (totals[:-1] / totals[-1]).tolist(), strict=True)) | {"queries": int(totals[-1])}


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
    terms = [
        place / ranks / size,
        within[0] / 5,
        within[1] / 10,
        *(hit / size for hit in within),
        gain,
        (ranks <= 20) / size,
    ]
    return torch.stack(terms).sum(1)
