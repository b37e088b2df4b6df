"""Defines the batches and the metrics of recommendation."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from dist_swsp.config.settings import Settings
from dist_swsp.core.batch import Bags, Batch, to_device
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.loader import Samples
from dist_swsp.data.sampling import Sampler, corrections
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ops import keyed
from dist_swsp.ops.compiler.jit import Array, kernel
from dist_swsp.ranking.history import History
from dist_swsp.ranking.metrics import Metrics
from dist_swsp.ranking.negatives import lacks
from dist_swsp.ranking.ranker import Ranker
from dist_swsp.tasks.problem import Problem, bag_memory
from dist_swsp.tasks.rec.dataset import RecDataset
from dist_swsp.tasks.rec.evaluation import evaluate
from dist_swsp.tasks.rec.users import history_of, queries_for, weighted_bags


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
            queries = queries_for(users, history, settings)
        else:  # a bag never holds the item that it is asked for
            others, positions = history.sizes(users) - 1, torch.from_numpy(samples.positions)
            taken = others.clip(max=settings.train.history)
            draws = keyed.uniform(keyed.key(settings.seed, "bags", step), positions, taken.max(initial=0))
            members = _sample_others(history.starts, history.items, users, items, taken, draws.numpy())
            queries = weighted_bags(history.n_items + members, taken, others, settings)
        drawn = sampler.draw(step)
        targets, negatives, valid = (to_device(part, device) for part in (items, drawn, lacks(history, users, drawn)))
        parts = {"targets": Bags(targets), "negatives": Bags(negatives), "valid": valid}
        log_odds = corrections(settings, device, sampler.odds(items), sampler.odds(drawn))
        return self.new_batch(samples, step, Bags.of(queries, device), log_odds=log_odds, **parts)

    def evaluate(
        self, model: SwitchSpaces, split: str, samples: int | None = None, known: Sequence[str] = SPLITS
    ) -> Metrics:
        return evaluate(self, model, split, samples, known)

    def ranker(self, model: SwitchSpaces, users: np.ndarray) -> Ranker:
        """Return a ranker that scores some users against all items."""
        queries = Bags.of(queries_for(users, self.trained, self.settings), model.group.device)
        return Ranker(model, queries, queries.ids.new_zeros(len(users)), self.candidates)

    def protocol(self, split: str) -> dict[str, Any]:
        return {"candidates": "all items", "hidden": list(SPLITS[: SPLITS.index(split)])}

    def extra_memory(self, model: SwitchSpaces, samples: int) -> int:
        members = samples * self.settings.train.history * (1 + model.k) * (self.settings.model.user == "bag")
        history = 12 * sum(self.dataset.sizes.values())  # while it is sorted
        return history + bag_memory(members, model, self.candidates, model.trunk.width)


@kernel
def _sample_others(starts: Array, items: Array, users: Array, left_out: Array, taken: Array, draws: Array) -> Array:
    """Sample each user's items other than `left_out`: cut them into `taken` stretches, and draw one from each."""
    members, count = np.empty(taken.sum(), np.int64), 0
    for i, user in enumerate(users):
        others = starts[user + 1] - starts[user] - 1
        for j in range(taken[i]):
            first, stop = others * j // taken[i], others * (j + 1) // taken[i]
            place = starts[user] + first + int((draws[i, j] + 1) / 2 * (stop - first))
            members[count] = items[place + (items[place] >= left_out[i])]
            count += 1
    return members
