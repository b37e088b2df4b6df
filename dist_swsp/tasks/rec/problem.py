"""Defines the batches and the metrics of recommendation."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dist_swsp.config.settings import Settings
from dist_swsp.core.batch import Bags, Batch, to_device
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.loader import Samples
from dist_swsp.data.sampling import Sampler, corrections
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ops import keyed
from dist_swsp.ranking.history import History
from dist_swsp.ranking.metrics import Metrics
from dist_swsp.ranking.ranker import Ranker
from dist_swsp.tasks.problem import Problem, bag_memory
from dist_swsp.tasks.rec.dataset import RecDataset
from dist_swsp.tasks.rec.users import history_of, queries_for, sample_others, weighted_bags

CHUNK = 8192  # users that one rank ranks in one pass over the items
METRICS = "map", "p@5", "p@10", "r@5", "r@10", "ndcg@10"


class Recommendations(Problem):
    """Ranks items for users. A user is a query, either as an id or as a bag of their items."""

    dataset: RecDataset
    metric = "map"

    def __init__(self, settings: Settings, dataset: RecDataset, splits: Sequence[str]) -> None:
        super().__init__(settings, dataset, splits, ["items", "users" if settings.model.user == "id" else "items"])

    @cached_property
    def trained(self) -> History:
        """Each user's items in the splits that the model trains on."""
        return history_of(self.dataset, self.splits)

    @cached_property
    def sampler(self) -> Sampler:
        """The sampler of negative items."""
        return Sampler(np.bincount(self.trained.items, minlength=self.candidates), self.settings)

    def batch(self, samples: Samples, step: int, device: torch.device) -> Batch:
        (users, items), settings, history, sampler = samples.records.T.copy(), self.settings, self.trained, self.sampler
        if settings.model.user == "id":
            queries = queries_for(users, history, settings, device)
        else:  # a bag never holds the item that it is asked for
            others, positions = history.sizes(users) - 1, torch.from_numpy(samples.positions)
            taken = others.clip(max=settings.train.history)
            draws = keyed.uniform(keyed.key(settings.seed, "bags", step), positions, taken.max(initial=0))
            members = sample_others(history.starts, history.items, users, items, taken, draws.numpy())
            queries = weighted_bags(history.n_items + members, taken, others, settings, device)
        drawn = sampler.draw(step)
        targets, negatives, valid = (to_device(part, device) for part in (items, drawn, history.lacks(users, drawn)))
        parts = {"targets": Bags(targets), "negatives": Bags(negatives), "valid": valid}
        log_odds = corrections(settings, device, sampler.odds(items), sampler.odds(drawn))
        return self.new_batch(samples, step, queries, log_odds=log_odds, **parts)

    @torch.no_grad()
    def evaluate(
        self, model: SwitchSpaces, split: str, samples: int | None = None, known: Sequence[str] = SPLITS
    ) -> Metrics:
        """Measure the users who have items in the split. Those without any in train are also measured apart."""
        dataset, earlier = self.dataset, tuple(name for name in SPLITS[: SPLITS.index(split)] if name in known)
        unranked, wanted = dataset.unranked(split), history_of(dataset, (), dataset.ranked(split))
        hidden = self.trained if earlier == self.splits and not unranked else history_of(dataset, earlier, unranked)
        group = model.group

        def sums_for(users: np.ndarray) -> Tensor:
            totals = torch.zeros(len(METRICS), dtype=torch.float64, device=group.device)
            for start in range(0, len(users), CHUNK * group.size):
                mine, ranker = self.ranker(model, users[start : start + CHUNK * group.size])
                sizes, answers = (to_device(values, group.device) for values in (wanted.sizes(mine), wanted.of(mine)))
                ranks = ranker.ranks_of_several(sizes, answers, partial(hidden.mask, mine, group.device))
                totals += metric_sums(ranks, sizes)
            return group.sum(totals)

        users = np.flatnonzero(np.diff(wanted.starts))
        if samples and samples < len(users):
            users = np.random.default_rng(keyed.key(self.settings.seed, "sample")).choice(users, samples, replace=False)
        has_history = self.trained.sizes(users) > 0
        groups = {"users with history": users[has_history], "users without history": users[~has_history]}
        sums = {name: sums_for(some) for name, some in groups.items() if len(some)}
        by_history = {name: _means(totals, len(groups[name])) for name, totals in sums.items()}
        overall = _means(torch.stack(list(sums.values())).sum(0), len(users))
        return Metrics(overall) if has_history.all() else Metrics(overall, by_history=by_history)

    def ranker(self, model: SwitchSpaces, users: np.ndarray) -> tuple[np.ndarray, Ranker]:
        """Return this rank's share of some users, and a ranker that scores them against all items."""
        group, mine = model.group, np.ascontiguousarray(users[model.group.rank :: model.group.size])
        queries = queries_for(mine, self.trained, self.settings, group.device)
        relations = torch.zeros(len(mine), dtype=torch.int64, device=group.device)
        return mine, Ranker(model, queries, relations, self.candidates, -(-len(users) // group.size))

    def protocol(self, split: str) -> dict[str, Any]:
        return {"candidates": "all items", "hidden": list(SPLITS[: SPLITS.index(split)])}

    def extra_memory(self, model: SwitchSpaces, samples: int) -> int:
        members = samples * self.settings.train.history * (1 + model.k) * (self.settings.model.user == "bag")
        return 4 * sum(self.dataset.sizes.values()) + bag_memory(members, model, self.candidates, model.trunk.width)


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
