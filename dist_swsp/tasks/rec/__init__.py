"""Recommending items to users, from a log of their interactions."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from dist_swsp.config.recipes import Values
from dist_swsp.config.settings import DataSettings, Settings
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.reading.columns import Columns
from dist_swsp.tasks.protocol import Task
from dist_swsp.tasks.rec.dataset import RecDataset
from dist_swsp.tasks.rules import default_focus, default_optimizer
lazy from dist_swsp.data.preparation import Preparation
lazy from dist_swsp.tasks.rec.evidence import RecExperts
lazy from dist_swsp.tasks.rec.preparing import interaction_columns, prepare


class RecTask(Task):
    dataset = RecDataset
    usual_file = r"(u\.data|(ratings|interactions)\.(dat|csv|tsv))(\.gz)?"  # as in the folders of MovieLens
    own_settings = (
        *(f"data.{name}" for name in ("min_rating", "date_order", "weight_column")),
        *(f"data.{whose}feature{ending}" for whose in ("", "user_") for ending in ("s", "_columns")),
        *(f"data.split={kind}" for kind in ("time", "user_time", "last", "items")),
    )
    defaults: ClassVar = {
        "model.score": "distance",
        "model.curvature": "fixed",  # a learned one grows until it undoes the regularisation
        "train.loss": "softmax",
        "train.lr": 0.05,
        "train.regularization": 0.08,
        "train.negatives": 256,
        "train.popularity": 0.5,
        "train.history": 32,
        "train.epochs": 12,
    }

    def columns(self, settings: DataSettings) -> Columns:
        return interaction_columns(settings)

    def prepare(self, job: Preparation) -> Values:
        return prepare(job)

    def spaces_for(self, dataset: RecDataset) -> Values:
        return {"model.spaces": "E128"}

    def training_for(self, settings: Settings, dataset: RecDataset, given: Values) -> Values:
        """More data needs fewer epochs and less of a penalty. Dense data takes higher rates and longer histories."""
        items, by_id = dataset.facts.items, settings.model.user == "id"
        size, density = min(max(dataset.samples / 70_000, 1), 10), min(max(dataset.samples / items / 40, 1), 5)
        optimizer = default_optimizer(settings, given, items + (dataset.facts.users if by_id else items))
        rate = round(0.01 * density**0.5, 3)
        return {
            "train.optimizer": optimizer,
            "train.lr": rate if optimizer in ("rmsprop", "adam") else round(0.1 * size**0.3, 2),
            "train.relation_lr": rate,
            "train.regularization": round(0.05 / size**0.35 / density**0.45, 3),
            "train.negatives": min(max(2 ** round(math.log2(items / 32)), 256), 1024),
            "train.focus": default_focus(settings),
            "train.history": 48 if dataset.samples >= 40 * dataset.facts.users else 16,
            "train.epochs": min(max(round(3.4e6 / dataset.samples), 4), 12),
        }

    def uses(self, settings: Settings, dataset: RecDataset) -> list[str]:
        of_bags = ["model.bag_power", "train.history", *["model.recency"] * dataset.ordered]
        of_data = ["data.time_column", *["data.date_order"] * dataset.facts.timed]
        return [
            "model.user",
            *of_bags * (settings.model.user == "bag"),
            *of_data,
            *["data.split"] * dataset.facts.split_by_us,
        ]

    def problem(self, settings: Settings, dataset: RecDataset, splits: Sequence[str] = SPLITS[:1]) -> Any:
        from dist_swsp.tasks.rec.problem import Recommendations

        return Recommendations(settings, dataset, splits)

    def questions(self) -> Any:
        from dist_swsp.tasks.rec.questions import UserQuestions

        return UserQuestions

    def experts(self, dataset: RecDataset) -> Any:
        return RecExperts

    def inspect(self, dataset: RecDataset, seed: int) -> tuple[Values, str]:
        from dist_swsp.data.inspection import describe, examine, train_sample

        train = train_sample(dataset)
        found = examine(dataset, train, train + np.array([dataset.facts.items, 0]), seed)
        return found, describe(dataset, found)
