"""How a run's metrics were measured, for metrics.json."""

import logging
from typing import Any

from dist_swsp.data.dataset import SPLITS, Dataset
from dist_swsp.run import Run

log = logging.getLogger(__name__)


def protocol(run: Run) -> dict[str, Any]:
    dataset, info = run.dataset, run.dataset.info
    found = {"split_by": "dist-swsp" if info["split_by_us"] else "user", "ties": "mean rank"}
    splits = {
        split: _ranking(dataset, split) | {key: info[key][split] for key in ("with_unseen", "also_in_train")}
        for split in SPLITS[1:]
        if dataset.measured[split] or split in run.origin.get("splits", {})
    }
    if run.origin:
        for split, about in splits.items():
            about["seen_by_warm_start"] = seen = run.origin["splits"].get(split, {}).get("seen", 0)
            if seen:
                message = "The earlier model may have seen %d of the %d %s %s, so those are not measured."
                log.warning(message, seen, dataset.sizes[split], split, dataset.noun)
        doubt = run.origin["doubt"] or info.get("doubt")
        if doubt or (info["split_by_us"] and not dataset.holds_out):
            found["not_measured"] = doubt or "Too little of the data is new to the earlier model to hold any out."
            log.warning("%s Train without a warm start to measure on all of the data.", found["not_measured"])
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
