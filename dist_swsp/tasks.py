"""What a task adds to the one model, trainer and ranker: its sizes, its samples and its metrics."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np
import torch

from dist_swsp.batch import Batch
from dist_swsp.data import graph, interactions
from dist_swsp.data.dataset import SPLITS, Dataset
from dist_swsp.data.interactions import History
from dist_swsp.data.loader import Samples
from dist_swsp.data.sampling import Sampler
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ranking import evaluation, recommendation
from dist_swsp.settings import Settings
from dist_swsp.text.batches import Batches
from dist_swsp.text.evaluation import evaluate as evaluate_texts


class Task(Protocol):
    variants: int  # samples that a record gives
    metric: str  # chooses the best model
    features: int
    relations: int
    candidates: int  # the first features

    def batch(self, samples: Samples, step: int, device: torch.device) -> Batch: ...

    def evaluate(
        self, model: SwitchSpaces, split: str, samples: int | None = None, known: Sequence[str] = SPLITS
    ) -> dict[str, float]:
        """The metrics of a split, or of a seeded sample of it. Only answers of the `known` splits are hidden."""


class Links:
    variants, metric = graph.DIRECTIONS, "mrr"

    def __init__(self, settings: Settings, dataset: Dataset, splits: Sequence[str]) -> None:
        self.settings, self.dataset = settings, dataset
        self.features = self.candidates = dataset.entities
        self.relations = graph.DIRECTIONS * dataset.relations

    def batch(self, samples: Samples, step: int, device: torch.device) -> Batch:
        return graph.to_batch(samples, step, self.candidates, self.settings, device)

    def evaluate(
        self, model: SwitchSpaces, split: str, samples: int | None = None, known: Sequence[str] = SPLITS
    ) -> dict[str, float]:
        return evaluation.evaluate(model, self.dataset, split, samples, self.settings.seed, known)


class Recommendations:
    variants, metric, relations = 1, "map", 1

    def __init__(self, settings: Settings, dataset: Dataset, splits: Sequence[str]) -> None:
        self.settings, self.dataset, self.splits = settings, dataset, splits
        self.features, self.candidates = interactions.features(dataset, settings), dataset.info["items"]

    @cached_property
    def trained(self) -> History:
        return History(self.dataset, self.splits)

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(np.bincount(self.trained.items, minlength=self.candidates), self.settings)

    def batch(self, samples: Samples, step: int, device: torch.device) -> Batch:
        return interactions.to_batch(samples, step, self.trained, self.sampler, device)

    def evaluate(
        self, model: SwitchSpaces, split: str, samples: int | None = None, known: Sequence[str] = SPLITS
    ) -> dict[str, float]:
        earlier = tuple(name for name in SPLITS[: SPLITS.index(split)] if name in known)
        hidden = self.trained if earlier == self.splits else History(self.dataset, earlier)
        return recommendation.evaluate(
            model, self.settings, self.trained, hidden, History(self.dataset, [split]), samples
        )


class Texts:
    variants, metric, relations = 1, "mrr", 1

    def __init__(self, settings: Settings, dataset: Dataset, splits: Sequence[str]) -> None:
        self.settings, self.dataset, self.batches = settings, dataset, Batches(settings, dataset, splits)
        self.features = self.batches.vocabulary + self.batches.shift
        self.candidates = dataset.info[dataset.settings.ranked]

    def batch(self, samples: Samples, step: int, device: torch.device) -> Batch:
        return self.batches(samples, step, device)

    def evaluate(
        self, model: SwitchSpaces, split: str, samples: int | None = None, known: Sequence[str] = SPLITS
    ) -> dict[str, float]:
        return evaluate_texts(model, self.dataset, split, samples, self.settings.seed, self.batches.shift)


TASKS: dict[str, Callable[[Settings, Dataset, Sequence[str]], Task]] = {
    "kg": Links,
    "rec": Recommendations,
    "text": Texts,
}


def task_for(settings: Settings, dataset: Dataset, splits: Sequence[str] = SPLITS[:1]) -> Task:
    """For a model that trains on `splits`."""
    return TASKS[settings.task](settings, dataset, splits)
