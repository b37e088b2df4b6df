"""Defines the batches and the metrics of recommendation."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from dist_swsp.config.settings import Settings
from dist_swsp.core.batch import Batch
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.loader import Samples
from dist_swsp.data.sampling import Sampler
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ranking.history import History
from dist_swsp.ranking.metrics import Metrics
from dist_swsp.tasks.problem import Problem, bag_memory
from dist_swsp.tasks.rec.batches import history_of, to_batch
from dist_swsp.tasks.rec.dataset import RecDataset
from dist_swsp.tasks.rec.evaluation import evaluate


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
        return to_batch(samples, step, self.trained, self.sampler, device)

    def evaluate(
        self, model: SwitchSpaces, split: str, samples: int | None = None, known: Sequence[str] = SPLITS
    ) -> Metrics:
        dataset, earlier = self.dataset, tuple(name for name in SPLITS[: SPLITS.index(split)] if name in known)
        unranked, wanted = dataset.unranked(split), history_of(dataset, (), dataset.ranked(split))
        hidden = self.trained if earlier == self.splits and not unranked else history_of(dataset, earlier, unranked)
        return evaluate(model, self.settings, self.trained, hidden, wanted, samples)

    def protocol(self, split: str) -> dict[str, Any]:
        return {"candidates": "all items", "hidden": list(SPLITS[: SPLITS.index(split)])}

    def extra_memory(self, model: SwitchSpaces, samples: int) -> int:
        members = samples * self.settings.train.history * (1 + model.k) * (self.settings.model.user == "bag")
        return 4 * sum(self.dataset.sizes.values()) + bag_memory(members, model, self.candidates, model.trunk.width)
