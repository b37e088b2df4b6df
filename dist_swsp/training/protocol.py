"""How a run's metrics were measured, for metrics.json."""

import logging
from typing import Any

from dist_swsp.data.dataset import SPLITS
from dist_swsp.runs.run import Run

log = logging.getLogger(__name__)


def protocol(run: Run) -> dict[str, Any]:
    """Describe the candidates, the filter and the leaks of each held-out split, and warn of what is not measured."""
    dataset, facts, problem = run.dataset, run.dataset.facts, run.problem()
    found = {"split_by": "dist-swsp" if facts.split_by_us else "user", "ties": "mean rank"}
    splits = {
        split: problem.protocol(split)
        | {"with_unseen": facts.with_unseen[split], "also_in_train": facts.also_in_train[split]}
        for split in SPLITS[1:]
        if dataset.measured[split] or split in run.origin.get("splits", {})
    }
    if run.origin:
        for split, about in splits.items():
            about["seen_by_warm_start"] = seen = run.origin["splits"].get(split, {}).get("seen", 0)
            if seen:
                message = "The earlier model may have seen %d of the %d %s %s, so those are not measured."
                log.warning(message, seen, dataset.sizes[split], split, dataset.noun)
        doubt = run.origin["doubt"] or facts.doubt
        if doubt or (facts.split_by_us and not dataset.holds_out):
            found["not_measured"] = doubt or "Too little of the data is new to the earlier model to hold any out."
            log.warning("%s Train without a warm start to measure on all of the data.", found["not_measured"])
    return found | problem.overall_protocol() | splits
