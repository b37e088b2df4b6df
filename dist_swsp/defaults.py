"""Defaults that follow the data. They are for settings that the user has not given; docs/training.md has the rules."""

import math
from typing import Any

from dist_swsp.data.dataset import Dataset
from dist_swsp.recipes import settings_from
from dist_swsp.settings import TASK_DEFAULTS, Settings
from dist_swsp.signature import SCORE_TRAITS

DENSE = 12  # triples an entity, from which a bilinear score beats a distance
LARGE = 2**18  # entities, from which Adam's moments and a wide space cost too much memory
ADAM_RATE = 0.03  # a higher one is meant for Adagrad
RELATIONS = 2048  # up to which all are scored for each sample

Values = dict[str, Any]

BY_DISTANCE: Values = {
    "model.initial_curvature": 0.5,
    "train.temperature": 1.0,
    "train.popularity": 0.75,
    "train.dropout": 0.2,
    "train.self_negative": 0.01,
    "train.negatives": 512,
}
BILINEAR: Values = {
    "train.loss": "softmax",
    "train.norm": "dura",
    "train.regularization": 0.03,
    "train.popularity": 0.6,
    "train.relation_lr": 0.02,
    "train.negatives": 1024,
}


def adapted(settings: Settings, dataset: Dataset, samples: int, given: Values) -> Settings:
    base = TASK_DEFAULTS.get(settings.task, {}) | {
        "task": settings.task,
        "model.spaces": _spaces(settings, dataset, given),
    }
    training = _training(settings_from((base | given).items()), dataset, samples, given)
    return settings_from((base | training | given).items())


def batch_size(samples: int) -> int:
    """About 64 steps an epoch."""
    return min(max(2 ** round(math.log2(samples / 64)), 256), 4096)


def decides_spaces(given: Values) -> bool:
    """Whether the user has said something about the spaces or the gate."""
    about_spaces = "model.spaces", "model.k", "model.score", "model.combine", "model.trunk", "model.gate"
    return any(key.startswith(about_spaces) for key in given)


def _spaces(settings: Settings, dataset: Dataset, given: Values) -> str:
    if settings.task == "text" or dataset.info.get("generated") or decides_spaces(given):
        return settings.model.spaces
    if settings.task == "rec":
        return "E200"
    dense = dataset.sizes["train"] >= DENSE * dataset.info.get("in_train", dataset.info)["entities"]
    return f"E{200 if dataset.entities >= LARGE else 400}:complex" if dense else "P200"


def _training(settings: Settings, dataset: Dataset, samples: int, given: Values) -> Values:
    """For the model in the settings. Gated ones keep the plain defaults, which are the fastest."""
    if settings.task == "text" or settings.model.gated:
        return {}
    if settings.task == "rec":  # more data needs less of a penalty
        scale = min(max(samples / 70_000, 1), 10) ** 0.3
        return {"train.lr": round(0.1 * scale, 2), "train.regularization": round(0.05 / scale, 3)}
    traits = [SCORE_TRAITS[space.score] for space in settings.model.signature]
    bilinear = all(trait.bilinear for trait in traits)
    if not (bilinear or all(trait.curved for trait in traits)):
        return {}
    too_fast = "train.lr" in given and settings.train.lr > ADAM_RATE
    optimizer = (
        settings.train.optimizer if "train.optimizer" in given or too_fast or dataset.entities >= LARGE else "adam"
    )
    rate = {"adam": 0.005, "adagrad": 0.07}.get(optimizer, settings.train.lr)
    if bilinear:
        asked = {"train.relation_loss": float(1 < dataset.relations <= RELATIONS)}
        found = BILINEAR | asked | {"train.lr": 2 * rate, "train.epochs": _epochs(samples, 5e6, 8, 30)}
    else:
        found = BY_DISTANCE | {"train.lr": rate, "train.epochs": _epochs(samples, 8e6, 10, 50)}
    return found | {"train.optimizer": optimizer}


def _epochs(samples: int, budget: float, least: int, most: int) -> int:
    return min(max(round(budget / samples), least), most)
