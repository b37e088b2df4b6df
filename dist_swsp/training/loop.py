"""The training loop: steps, validation, early stopping and checkpoints."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from dist_swsp import checkpoint
from dist_swsp.data import graph
from dist_swsp.data.loader import Loader
from dist_swsp.errors import UserError
from dist_swsp.parallel.engine_settings import EngineSettings
from dist_swsp.parallel.group import Group
from dist_swsp.ranking.evaluation import evaluate
from dist_swsp.run import Run
from dist_swsp.training.dashboard import Dashboard
from dist_swsp.training.learner import Learner

log = logging.getLogger(__name__)


@dataclass
class Progress:
    """How far a fit has come. It is the same on all ranks, but for the times, and is saved in each checkpoint."""

    step: int = 0
    samples: int = 0
    loss: float = 0.0
    seconds: float = 0.0  # in steps and in loading their data
    validation_seconds: float = 0.0
    best_step: int = 0
    best_mrr: float = 0.0
    stale: int = 0  # validations since the best
    finished: bool = False


class Fit:
    """Trains a new model on some splits, or continues from the newest checkpoint under `root`.

    With `share`, it repeats that share of a full run's schedule and does not validate: that is a refit.
    """

    def __init__(
        self,
        run: Run,
        root: Path,
        splits: Sequence[str],
        group: Group,
        engine_settings: EngineSettings,
        share: float | None = None,
    ) -> None:
        self.run, self.root, self.group, self.settings = run, root, group, run.settings.train
        assert self.settings.batch_size, "a run's settings are resolved"
        shards = group.once(lambda: run.dataset.shards(splits))
        self.loader = Loader(
            shards, graph.DIRECTIONS, self.settings.batch_size, run.settings.seed, group.rank, group.size
        )
        self.planned = self.settings.max_steps or self.settings.epochs * self.loader.steps_per_epoch
        self.last = self.planned if share is None else max(round(share * self.planned), 1)
        self.validates = share is None and run.dataset.sizes["valid"] > 0
        epochs = self.settings.valid_every or min(max(self.planned // self.loader.steps_per_epoch // 10, 1), 10)
        self.valid_every = epochs * self.loader.steps_per_epoch
        self.learner = Learner(run.new_model(group), self.settings, engine_settings)
        self.model, self.progress = self.learner.model, Progress()
        for step in group.once(lambda: checkpoint.steps(root))[-1:]:
            source = checkpoint.folder(root, step)
            group.each(lambda source=source: checkpoint.load(source, self.model.tables, self.learner.replicated()))  # type: ignore[misc]
            self.progress = Progress(**checkpoint.read_state(source)["progress"])

    def train(self, dashboard: Dashboard) -> None:
        progress, settings = self.progress, self.settings
        batches = self.loader.batches(progress.step)
        bar = tqdm(total=self.last, initial=progress.step, unit="step", disable=bool(self.group.rank) or None)
        worst = torch.zeros((), device=self.group.device)  # NaN once any loss was not finite; read only now and then
        with closing(batches), bar, logging_redirect_tqdm([logging.getLogger("dist_swsp")]):
            started = time.perf_counter()
            while not progress.finished:
                rate = 1 - progress.step / self.planned if settings.decay else 1.0
                progress.step += 1
                batch = graph.to_batch(
                    next(batches), progress.step, self.run.dataset.entities, self.run.settings, self.group.device
                )
                outcome = self.learner.backward(batch)
                self.learner.update(progress.step, rate)
                dashboard.add(batch, outcome)
                worst += outcome.loss.detach() * 0
                progress.samples += batch.size
                progress.finished = progress.step >= self.last
                bar.update()
                validate = self._due(self.valid_every) or progress.finished
                save = self._due(settings.checkpoint_every) or progress.finished
                if validate or save or self._due(settings.log_every):
                    self._check(worst)
                    progress.loss = outcome.loss.item()
                    progress.seconds += time.perf_counter() - started
                    dashboard.write_training(progress.step, rate, progress.seconds)
                    bar.set_postfix_str(self._status(), refresh=False)
                    if validate:
                        save |= self._validate(dashboard)
                    if save:
                        self._save()
                    started = time.perf_counter()

    def _due(self, every: int | None) -> bool:
        return every is not None and self.progress.step % every == 0

    def _status(self) -> str:
        progress = self.progress
        epoch, speed = progress.step / self.loader.steps_per_epoch, progress.samples / progress.seconds
        return f"epoch {epoch:.4g}, loss {progress.loss:.4f}, {speed:,.0f} samples/s"

    def _check(self, worst: torch.Tensor) -> None:
        if worst.isnan():
            saved = checkpoint.steps(self.root)
            kept = f"{checkpoint.folder(self.root, saved[-1])} is the last good checkpoint. " if saved else ""
            raise UserError(
                f"The loss became NaN or infinite by step {self.progress.step}. {kept}"
                "Try a lower train.lr, train.relation_lr or model.init_scale."
            )

    def _validate(self, dashboard: Dashboard) -> bool:
        """Report on the model and decide on an early stop. True if that calls for a checkpoint."""
        progress, started = self.progress, time.perf_counter()
        dashboard.write_routes(progress.step)
        if not self.validates:
            log.info("step %d: %s", progress.step, self._status())
            return False
        metrics = evaluate(self.model, self.run.dataset, "valid", self.settings.valid_samples, self.run.settings.seed)
        dashboard.write_metrics("valid", metrics, progress.step)
        dashboard.bytes_before = self.group.bytes_sent
        log.info("step %d: %s, validation MRR %.4f", progress.step, self._status(), metrics["mrr"])
        progress.validation_seconds += time.perf_counter() - started
        progress.stale += 1
        if metrics["mrr"] >= progress.best_mrr:
            progress.best_step, progress.best_mrr, progress.stale = progress.step, metrics["mrr"], 0
        if progress.stale >= self.settings.patience and not (self.settings.max_steps or progress.finished):
            log.info("Stopping early: the best validation was at step %d.", progress.best_step)
            progress.finished = True
        return progress.finished or not progress.stale

    def _save(self) -> None:
        target, state = checkpoint.folder(self.root, self.progress.step), {"progress": asdict(self.progress)}
        checkpoint.save(target, self.model.tables, self.learner.replicated(), state, self.group)
        self.group.once(self._prune)

    def _prune(self) -> None:
        for step in checkpoint.steps(self.root)[: -self.settings.keep_checkpoints]:
            if step != self.progress.best_step:
                checkpoint.remove(checkpoint.folder(self.root, step))
