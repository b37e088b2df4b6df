"""A whole training job: data, run folder, fit, metrics and refit."""

import logging
import math
import time
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

from dist_swsp import checkpoint
from dist_swsp.data import sources
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.graph import DIRECTIONS
from dist_swsp.parallel import engine
from dist_swsp.parallel.engine_settings import EngineSettings
from dist_swsp.parallel.group import Group
from dist_swsp.ranking.evaluation import evaluate
from dist_swsp.run import Run
from dist_swsp.settings import Settings
from dist_swsp.storage import require_free, write_json
from dist_swsp.training.dashboard import Dashboard
from dist_swsp.training.loop import Fit

log = logging.getLogger(__name__)


def train(settings: Settings, engine_settings: EngineSettings, data: Path | None, out: Path | None) -> Run | None:
    """Train, measure and store a model. Every rank calls this; the first gets the finished run."""
    with engine.joined() as group:
        if group.rank:
            logging.getLogger("dist_swsp").setLevel(logging.WARNING)
        batch_size = engine_settings.batch_size(settings.train.batch_size, group.size)
        run = Run(group.once(lambda: _create(settings, batch_size, data, out)))
        board = engine_settings.tensorboard.folder(run.path) if engine_settings.tensorboard.enabled else None
        metrics, share = _fit_and_measure(run, group, engine_settings, board)
        group.once(lambda: write_json(run.metrics, metrics))
        held_out = run.dataset.info["split_by_us"] and run.dataset.sizes["valid"] + run.dataset.sizes["test"]
        if held_out and run.settings.train.refit and not run.settings.train.max_steps:
            log.info("Refitting on all triples. That model answers queries; the metrics are those of the first.")
            metrics["refit"] = _refit(run, group, engine_settings, board and board / "refit", share)
            group.once(lambda: write_json(run.metrics, metrics))
        return None if group.rank else run


def _create(settings: Settings, batch_size: int | None, data: Path | None, out: Path | None) -> Path:
    if out is None:
        stamp = time.strftime("%Y%m%d-%H%M%S")
        out = next(path for n in count(1) if not (path := Path("runs", f"{stamp}-{n}")).exists())
    require_free(out)
    dataset = sources.resolve(data, settings)
    log.info("%s", dataset.summary())
    if not dataset.sizes["valid"]:
        log.info("There are no validation triples, so training runs to its end and keeps the last model.")
    resolved = settings.model_copy(deep=True)
    resolved.train.batch_size = batch_size or default_batch_size(DIRECTIONS * dataset.sizes["train"])
    resolved.train.refit &= data is not None  # no one waits for answers about the generated graph
    Run.create(out, resolved, dataset)
    log.info("Writing to %s", out)
    return out


def default_batch_size(samples: int) -> int:
    """About 64 steps an epoch."""
    return min(max(2 ** round(math.log2(samples / 64)), 256), 4096)


def _fit_and_measure(
    run: Run, group: Group, engine_settings: EngineSettings, board: Path | None
) -> tuple[dict[str, Any], float]:
    """The metrics, and the share of the planned steps that gave the best model."""
    fit = Fit(run, run.checkpoints, ["train"], group, engine_settings)
    progress, model, resumed_from = fit.progress, fit.model, fit.progress.step
    with closing(Dashboard(board, model, run.dataset, progress.step, progress.seconds)) as dashboard:
        fit.train(dashboard)
        kept = progress.best_step or progress.step
        if kept != progress.step:
            group.each(lambda: checkpoint.load(run.measured(), model.tables, fit.learner.replicated()))
        metrics: dict[str, Any] = {
            "train": {
                "loss": progress.loss,
                "steps": progress.step,
                "best_step": kept,
                "resumed_from": resumed_from,
                "seconds": progress.seconds,
                "samples_per_s": progress.samples / progress.seconds,
                "validation_seconds": progress.validation_seconds,
                "parameters_per_rank": group.each(model.parameter_count),
            }
        }
        for split in SPLITS[1:]:
            if run.dataset.sizes[split]:
                metrics[split] = evaluate(model, run.dataset, split)
        dashboard.write_metrics("test", metrics.get("test", {}), kept)
    return metrics, kept / fit.planned


def _refit(run: Run, group: Group, engine_settings: EngineSettings, board: Path | None, share: float) -> dict[str, Any]:
    fit = Fit(run, run.refit, SPLITS, group, engine_settings, share)
    with closing(Dashboard(board, fit.model, run.dataset, fit.progress.step, fit.progress.seconds)) as dashboard:
        fit.train(dashboard)
    return {"loss": fit.progress.loss, "steps": fit.progress.step, "seconds": fit.progress.seconds}
