"""A whole training job: fit, metrics and refit. Each stage is skipped if an earlier job finished it."""

import gc
import json
import logging
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import psutil
import torch

from dist_swsp.config.engine import EngineSettings
from dist_swsp.core.storage import write_json
from dist_swsp.data.dataset import SPLITS
from dist_swsp.evidence.store import Fitted
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.interrupts import Stopped
from dist_swsp.runs.run import Run
from dist_swsp.training import evidence
from dist_swsp.training.fit import Fit
from dist_swsp.training.request import Request
from dist_swsp.training.start import claimed

log = logging.getLogger(__name__)


@torch.inference_mode(False)  # whatever mode a Python caller is in
def train(request: Request, group: Group) -> tuple[Run, dict[str, Any]]:
    """Train, measure and store a model, and return the run and its metrics. All ranks must call it together."""
    with claimed(request, group) as run, _advising(run):
        metrics = group.once(lambda: json.loads(run.metrics.read_bytes()) if run.metrics.exists() else None)
        if metrics:
            log.info("%s is already trained and measured.", run.path)
        else:
            metrics = _fit_and_measure(run, group, request.engine)
            group.once(lambda: write_json(run.metrics, metrics))
        if run.wants_refit() and "refit" not in metrics:
            log.info("Refitting on all the data. That model answers queries; the metrics are those of the first.")
            gc.collect()  # the engine's reference cycles would keep the first model's tables
            metrics["refit"] = _refit(run, group, request.engine, metrics["train"]["best_step"])
            group.once(lambda: write_json(run.metrics, metrics))
        if run.settings.train.freeze and "refit" not in metrics and any(split in metrics for split in SPLITS[1:]):
            log.info("Without a refit, the frozen rows are those of the earlier run's measured model.")
        return run, metrics


@contextmanager
def _advising(run: Run) -> Iterator[None]:
    """Say how to continue if the job is stopped between its fits, as a fit itself does."""
    try:
        yield
    except Stopped as stop:
        if "--resume" in stop.message:
            raise
        raise Stopped(stop.number, f"The model is saved; add --resume --out {run.path} to continue.") from None


def _fit_and_measure(run: Run, group: Group, engine_settings: EngineSettings) -> dict[str, Any]:
    if not run.dataset.measured["valid"]:
        log.info("There is nothing to validate on, so training runs to its end and keeps the last model.")
    method = group.once(lambda: _protocol(run), patient=True)
    idle = psutil.Process().memory_info().rss
    with closing(Fit(run, group, engine_settings)) as fit, group.interrupts.deferred():
        progress, model, resumed_from = fit.progress, fit.model, fit.progress.step
        fit.train()
        kept = progress.best_step or progress.step

        def reload() -> None:
            group.each(lambda: run.measured().load(model.tables, fit.learner.replicated()))

        if kept != progress.step:
            reload()
        evidence.fit(run, model, reload, engine_settings)
        started, splits = time.perf_counter(), [split for split in SPLITS[1:] if run.dataset.measured[split]]
        measured = {s: fit.problem.evaluate(model, s, evidence=run.open_evidence(split=s)) for s in splits}
        ranking_seconds = time.perf_counter() - started
        popular = {split: row for split in splits[-1:] if (row := fit.problem.baseline(split))}
        fit.dashboard.write_metrics("test", measured.get("test", {}), kept)
        report = {
            "loss": progress.loss,
            "steps": progress.step,
            "best_step": kept,
            "resumed_from": resumed_from,
            "seconds": progress.seconds,
            "samples_per_s": progress.samples / progress.seconds,
            "data_seconds": progress.data_seconds,
            "compile_seconds": progress.compile_seconds,
            "validation_seconds": progress.validation_seconds,
            "final_ranking_seconds": ranking_seconds,
            "parameters_per_rank": group.each(model.parameter_count),
            "peak_bytes_per_rank": group.each(lambda: _peak_memory(group.device, idle)),
            **fit.dashboard.summary(),
        }
        group.check()
    found: dict[str, Any] = {"train": report, **measured, "protocol": method, "popularity": popular}
    found["embeddings"] = {split: metrics.embeddings for split, metrics in measured.items()}
    found["evidence"] = Fitted.read(run.gate, run.id).about
    for split, metrics in measured.items():
        for name, rows in metrics.groups.items():
            found.setdefault(name, {})[split] = rows
    return found


def _refit(run: Run, group: Group, engine_settings: EngineSettings, best_step: int) -> dict[str, Any]:
    evidence.count(run, group, refit=True)
    with closing(Fit(run, group, engine_settings, best_step)) as fit, group.interrupts.deferred():
        fit.train()
        group.check()
    return {"loss": fit.progress.loss, "steps": fit.progress.step, "seconds": fit.progress.seconds}


def _peak_memory(device: torch.device, idle: int) -> int:
    """Return the most bytes that this process has held on its GPU, or else on the host above its `idle` level."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "linux":  # its getrusage would start from the launcher's peak
        return max(1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) - idle, 0)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - idle


def _protocol(run: Run) -> dict[str, Any]:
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
