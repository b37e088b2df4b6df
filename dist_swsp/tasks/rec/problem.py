"""Defines the batches and the metrics of recommendation."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from dist_swsp.config.settings import Settings
from dist_swsp.core.batch import Bags, Batch, to_device
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.loader import Samples
from dist_swsp.data.sampling import Sampler, corrections
from dist_swsp.data.shards import weights_of
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ranking.exams import Exam
from dist_swsp.ranking.history import History
from dist_swsp.ranking.negatives import lacks
from dist_swsp.tasks.problem import Problem, bag_memory, leaving_names
from dist_swsp.tasks.rec.dataset import RecDataset
from dist_swsp.tasks.rec.evaluation import exams, means
from dist_swsp.tasks.rec.sampled_bags import SampledBags
from dist_swsp.tasks.rec.users import history_of, queries_for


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
        counts = np.bincount(self.trained.items, minlength=self.candidates)
        return Sampler(counts, self.settings, skipped=self.never_negative())

    @cached_property
    def bags(self) -> SampledBags:
        return SampledBags(self.trained, self.settings)

    def history_before(self, split: str) -> History:
        """Return the items that make up the users' bags for a split. Where order is used, test follows valid."""
        follows = self.dataset.ordered and split == "test" and self.settings.model.user == "bag"
        return history_of(self.dataset, SPLITS[:2]) if follows else self.trained

    def batch(self, samples: Samples, step: int, device: torch.device) -> Batch:
        (users, items), settings, history = samples.records[:, :2].T.copy(), self.settings, self.trained
        if settings.model.user == "id":
            queries = queries_for(users, history, settings)
        else:
            queries = self.bags.draw(users, items, samples.positions, step)
        sampler = self.sampler
        drawn = sampler.draw(step)
        targets, negatives, valid = (to_device(part, device) for part in (items, drawn, lacks(history, users, drawn)))
        parts: dict[str, Any] = {"targets": Bags(targets), "negatives": Bags(negatives), "valid": valid}
        parts["weights"] = to_device(weights_of(samples.records), device) if self.weighted else None
        log_odds = corrections(settings, device, sampler.odds(items), sampler.odds(drawn))
        return self.new_batch(samples, step, Bags.of(queries, device), log_odds=log_odds, **parts)

    def exams(self, split: str, samples: int | None, known: Sequence[str]) -> Iterator[Exam]:
        return exams(self, split, samples, known)

    def means(self, totals: np.ndarray) -> dict[str, float]:
        return means(totals)

    def popularity(self, split: str) -> np.ndarray:
        return np.bincount(self.trained.items, minlength=self.candidates)

    def held_out(self, records: pa.Table, size: int) -> np.ndarray:
        """Where order is used, they are the latest interactions of some users."""
        held = super().held_out(records, size)
        if self.dataset.ordered:
            users = records["user"].to_numpy()
            order = np.lexsort([records["time"].to_numpy(), users])
            stops = np.bincount(users).cumsum()[users[order]]
            held[order] = stops - np.arange(len(order)) <= np.bincount(users, held)[users[order]]
        return leaving_names(records, held, self.dataset)

    def protocol(self, split: str) -> dict[str, Any]:
        return {"candidates": "all items", "hidden": list(SPLITS[: SPLITS.index(split)])}

    def extra_memory(self, model: SwitchSpaces, samples: int) -> int:
        members = samples * self.settings.train.history * (1 + model.k) * (self.settings.model.user == "bag")
        history = (48 if self.weighted or self.dataset.ordered else 12) * sum(
            self.dataset.sizes.values()
        )  # while sorting
        return history + bag_memory(members, model, self.candidates, model.trunk.width)
