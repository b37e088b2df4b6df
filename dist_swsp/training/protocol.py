"""How a run's metrics were measured, for metrics.json."""

import logging
from pathlib import Path
from typing import Any

from dist_swsp.data.dataset import SPLITS, Dataset
from dist_swsp.data.earlier import inherit
from dist_swsp.run import Run

log = logging.getLogger(__name__)


def protocol(run: Run) -> dict[str, Any]:
    dataset, info = run.dataset, run.dataset.info
    found = {"split_by": "dist-swsp" if info["split_by_us"] else "user", "ties": "mean rank"}
    splits = {
        split: _ranking(dataset, split) | {key: info[key][split] for key in ("with_unseen", "also_in_train")}
        for split in SPLITS[1:]
        if dataset.measured[split]
    }
    if earlier := run.settings.train.warm_start:
        for split, seen in inherit(run.path, Path(earlier)).items():
            splits.get(split, {})["seen_by_warm_start"] = seen
            if seen:
                log.warning(
                    "%s was trained on %d of the %s %s, which flatters the metrics.", earlier, seen, split, dataset.noun
                )
    if dataset.task == "kg":
        return found | {"relations": dataset.settings.relations or "all"} | splits
    return found | splits


def _ranking(dataset: Dataset, split: str) -> dict[str, Any]:
    if split in dataset.supplied:
        return {
            "candidates": "supplied negatives",
            "hidden": [],
            "untrained_negatives": dataset.info["untrained_negatives"],
        }
    if dataset.task == "kg":
        candidates = "entities of the relation's types" if dataset.info.get("types") else "all entities"
        return {"candidates": candidates, "hidden": list(SPLITS)}
    if dataset.task == "rec":
        return {"candidates": "all items", "hidden": list(SPLITS[: SPLITS.index(split)])}
    if dataset.settings.single_targets:
        return {"candidates": f"{dataset.settings.ranked} in train", "hidden": [split]}
    return {"candidates": "the split's documents", "hidden": []}
