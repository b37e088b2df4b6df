"""What a task adds to the one model, trainer and ranker: its sizes, its samples and its metrics."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np
import torch

from dist_swsp.batch import Batch
from dist_swsp.data import interactions
from dist_swsp.data.dataset import SPLITS, Dataset
from dist_swsp.data.graph import DIRECTIONS, Graph
from dist_swsp.data.graph_batches import GraphBatches
from dist_swsp.data.interactions import History
from dist_swsp.data.loader import Samples
from dist_swsp.data.sampling import Sampler
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ranking import evaluation, recommendation
from dist_swsp.ranking.evaluation import Metrics
from dist_swsp.settings import Settings
from dist_swsp.text.batches import Batches
from dist_swsp.text.evaluation import evaluate as evaluate_texts


class Task(Protocol):
    variants: int  # samples that a record gives
    metric: str  # chooses the best model
    features: int
    relations: int
    candidates: int  # the first features
    vocabularies: list[str]  # whose names the features are, end to end

    def batch(self, samples: Samples, step: int, device: torch.device) -> Batch: ...

    def evaluate(
        self, model: SwitchSpaces, split: str, samples: int | None = None, known: Sequence[str] = SPLITS
    ) -> Metrics:
        """The metrics of a split, or of a seeded sample of it. Only answers of the `known` splits are hidden."""


class Links:
    variants, metric = DIRECTIONS, "mrr"

    def __init__(self, settings: Settings, dataset: Dataset, splits: Sequence[str]) -> None:
        self.settings, self.dataset, self.splits, self.vocabularies = settings, dataset, splits, ["entities"]
        self.features = self.candidates = dataset.entities
        self.relations = DIRECTIONS * dataset.relations
        self.measured: Sequence[str] = ()  # relations, in place of those that the data was prepared for

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.dataset)

    @cached_property
    def batches(self) -> GraphBatches:
        return GraphBatches(self.graph, self.splits, self.settings)

    def batch(self, samples: Samples, step: int, device: torch.device) -> Batch:
        return self.batches(samples, step, device)

    def evaluate(
        self, model: SwitchSpaces, split: str, samples: int | None = None, known: Sequence[str] = SPLITS
    ) -> Metrics:
        return evaluation.evaluate(model, self.graph, split, samples, self.settings.seed, known, self.measured)


class Recommendations:
    variants, metric, relations = 1, "map", 1

    def __init__(self, settings: Settings, dataset: Dataset, splits: Sequence[str]) -> None:
        self.settings, self.dataset, self.splits = settings, dataset, splits
        self.vocabularies = ["items", "users" if settings.model.user == "id" else "items"]
        self.features, self.candidates = sum(dataset.info[name] for name in self.vocabularies), dataset.info["items"]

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
    ) -> Metrics:
        earlier = tuple(name for name in SPLITS[: SPLITS.index(split)] if name in known)
        unranked, wanted = self.dataset.unranked(split), History(self.dataset, more=self.dataset.ranked(split))
        hidden = self.trained if earlier == self.splits and not unranked else History(self.dataset, earlier, unranked)
        return recommendation.evaluate(model, self.settings, self.trained, hidden, wanted, samples)


class Texts:
    variants, metric, relations = 1, "mrr", 1

    def __init__(self, settings: Settings, dataset: Dataset, splits: Sequence[str]) -> None:
        self.settings, self.dataset, self.batches = settings, dataset, Batches(settings, dataset, splits)
        self.features = self.batches.vocabulary + self.batches.shift
        self.candidates = dataset.info[dataset.settings.ranked]
        self.vocabularies = [*dataset.vocabularies] * (1 if settings.model.shared_tables else 2)

    def batch(self, samples: Samples, step: int, device: torch.device) -> Batch:
        return self.batches(samples, step, device)

    def evaluate(
        self, model: SwitchSpaces, split: str, samples: int | None = None, known: Sequence[str] = SPLITS
    ) -> Metrics:
        return Metrics(evaluate_texts(model, self.dataset, split, samples, self.settings.seed, self.batches.shift))


TASKS: dict[str, Callable[[Settings, Dataset, Sequence[str]], Task]] = {
    "kg": Links,
    "rec": Recommendations,
    "text": Texts,
}


def task_for(settings: Settings, dataset: Dataset, splits: Sequence[str] = SPLITS[:1]) -> Task:
    """For a model that trains on `splits`."""
    return TASKS[settings.task](settings, dataset, splits)
