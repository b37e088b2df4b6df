"""The training loop: steps, validation, early stopping and checkpoints."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from itertools import chain

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from dist_swsp import checkpoint
from dist_swsp.batch import Batch
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.loader import Loader, Samples
from dist_swsp.errors import UserError
from dist_swsp.parallel.engine_settings import EngineSettings
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.interrupts import Stopped
from dist_swsp.run import Run, new_model
from dist_swsp.storage import remove_folder
from dist_swsp.tasks import task_for
from dist_swsp.training.dashboard import Dashboard
from dist_swsp.training.learner import Learner
from dist_swsp.training.warm import WarmStart

log = logging.getLogger(__name__)

WORTH_COMPILING = 2 * 10**8  # samples in a run on a GPU


@dataclass
class Progress:
    """How far a fit has come. It is the same on all ranks, but for the times, and is saved in each checkpoint."""

    step: int = 0  # also decides the position in the data, the negatives and the noise
    samples: int = 0
    loss: float = 0.0
    seconds: float = 0.0  # in steps and in loading their data
    data_seconds: float = 0.0  # the part of those spent waiting for the loader
    compile_seconds: float = 0.0
    validation_seconds: float = 0.0
    validated_step: int = 0
    best_step: int = 0
    best_mrr: float = 0.0  # or whichever metric the task is judged by
    stale: int = 0  # validations since the best
    finished: bool = False


class Fit:
    """Trains a new model on the train split, or continues from the newest checkpoint.

    With `refit_to`, it trains on all splits for as many epochs as the first fit took to reach that step.
    """

    def __init__(self, run: Run, group: Group, engine_settings: EngineSettings, refit_to: int = 0) -> None:
        self.run, self.group, self.settings = run, group, run.settings.train
        assert self.settings.batch_size and self.settings.valid_every, "a run's settings are resolved"
        self.root, splits = (run.refit, SPLITS) if refit_to else (run.checkpoints, SPLITS[:1])
        self.task = task_for(run.settings, run.dataset, splits)
        shards = group.once(lambda: run.dataset.shards(splits))
        self.loader = Loader(
            shards, self.task.variants, self.settings.batch_size, run.settings.seed, group.rank, group.size
        )
        self.last = self.settings.steps(self.loader.samples)
        self.decay_steps = max(self.last, self.settings.epochs * self.loader.steps_per_epoch)
        if refit_to:
            self.last = round(
                self.last * refit_to / self.settings.steps(self.task.variants * run.dataset.sizes["train"])
            )
        self.validates = not refit_to and run.dataset.measured["valid"] > 0
        self.valid_every = self.settings.valid_every * self.loader.steps_per_epoch

        self.model, saved = new_model(run.settings, run.dataset, group), group.once(lambda: run.newest(self.root))
        group.each(self.model.allocate if saved else self.model.initialise)
        self.learner, self.progress = Learner(self.model, self.settings, engine_settings), Progress()
        if self.settings.freeze or (self.settings.warm_start and not saved):
            group.each(lambda: WarmStart(run, bool(refit_to)).apply(self.learner, bool(saved)), patient=True)
        if saved:
            log.info("Resuming from %s", saved.path)
            group.each(lambda: saved.load(self.model.tables, self.learner.replicated()))
            self.progress = Progress(**saved.progress)
            if self.progress.best_step not in [0, *group.once(lambda: checkpoint.steps(self.root))]:
                self.progress.best_step, self.progress.best_mrr, self.progress.stale = 0, 0.0, 0  # it was removed
        board = engine_settings.tensorboard.folder(run.path, "refit" if refit_to else "")
        self.dashboard = Dashboard(board, self.model, run.dataset, self.progress.step, self.progress.seconds)
        self.saved_at = time.monotonic()

    def close(self) -> None:
        self.dashboard.close()

    def train(self) -> None:
        """Collective. A request to stop is honoured after the step or in the validation, and saves first."""
        batches = self.loader.batches(self.progress.step)
        bar = tqdm(total=self.last, initial=self.progress.step, unit="step", disable=bool(self.group.rank) or None)
        with closing(batches), bar, logging_redirect_tqdm([logging.getLogger("dist_swsp")]):
            try:
                if self.progress.step:  # it may owe the validation of the step that it was stopped at
                    self._attend(save=False)
                prepared = batches if self.progress.finished else self._prepare(batches)
                while not self.progress.finished:
                    self._attend(save=self._steps(prepared, bar))
            except Stopped as stop:
                self._save()
                advice = f"Step {self.progress.step} is saved; add --resume --out {self.run.path} to continue."
                raise Stopped(stop.number, advice) from None

    def _prepare(self, batches: Iterator[Samples]) -> Iterator[Samples]:
        """Compile the step on the first batch, and hand that back."""
        progress, settings, started = self.progress, self.settings, time.perf_counter()
        first, loaded, gpu = next(batches), time.perf_counter(), self.group.device.type == "cuda"
        long = self.last * self.loader.batch_size >= WORTH_COMPILING
        compiled = long if settings.compile is None else settings.compile
        self.learner.prepare(self._batch(first, progress.step + 1), gpu and compiled, gpu and settings.cuda_graph)
        progress.seconds += loaded - started
        progress.data_seconds += loaded - started
        self._note_compiling()
        self.dashboard.skip_traffic()
        return chain([first], batches)

    def _note_compiling(self) -> float:
        seconds, self.learner.compile_seconds = self.learner.compile_seconds, 0.0
        self.progress.compile_seconds += seconds
        return seconds

    def _batch(self, samples: Samples, step: int) -> Batch:
        return self.task.batch(samples, step, self.group.device)

    def _steps(self, batches: Iterator[Samples], bar: tqdm) -> bool:
        """Train until there is something to attend to. True if the time for a checkpoint has come."""
        progress, settings, started = self.progress, self.settings, time.perf_counter()
        while True:
            rate = 1 - progress.step / self.decay_steps if settings.decay else 1.0
            progress.step += 1
            asked = time.perf_counter()
            samples = next(batches)
            progress.data_seconds += time.perf_counter() - asked
            batch = self._batch(samples, progress.step)
            outcome = self.learner.step(batch, progress.step, rate)
            self.dashboard.add(batch, outcome)
            progress.samples += batch.size
            bar.update()
            overdue = time.monotonic() - self.saved_at > 60 * settings.checkpoint_minutes
            stop, late = self.group.max(self.group.interrupts.received, overdue)
            if stop or late or self._due(settings.log_every, self.valid_every, settings.checkpoint_every):
                break
        if not math.isfinite(self.dashboard.mean_loss()):
            raise UserError(self._divergence())
        progress.loss = outcome.loss.item()
        progress.seconds += time.perf_counter() - started - self._note_compiling()
        self.dashboard.write_training(progress.step, rate, progress.seconds, outcome.routing)
        bar.set_postfix_str(self._status(), refresh=False)
        if stop:
            raise Stopped(stop)
        return bool(late)

    def _attend(self, save: bool) -> None:
        progress = self.progress
        if self._due(self.valid_every) and progress.validated_step < progress.step:
            self._validate()
        tired = progress.stale >= self.settings.patience and not self.settings.max_steps
        progress.finished = tired or progress.step >= self.last
        if tired and progress.step < self.last:
            log.info("Stopping early: the best validation was at step %d.", progress.best_step)
        if save or tired or progress.best_step == progress.step or self._due(self.settings.checkpoint_every):
            self._save()

    def _due(self, *periods: int | None) -> bool:
        """Everything is due at the last step."""
        step = self.progress.step
        return step >= self.last or any(period and step % period == 0 for period in periods)

    def _validate(self) -> None:
        progress, started, status = self.progress, time.perf_counter(), self._status()
        self.dashboard.write_routes(progress.step)
        if self.validates:
            known = "train", "valid"  # the test split must have no say in which model is kept
            metrics = self.task.evaluate(self.model, "valid", self.settings.valid_samples, known)
            score = metrics[self.task.metric]
            self.dashboard.write_metrics("valid", metrics, progress.step)
            status += f", validation {self.task.metric.upper()} {score:.4f}"
            progress.validation_seconds += time.perf_counter() - started
            progress.stale = 0 if score > progress.best_mrr else progress.stale + 1
            if score >= progress.best_mrr:  # of equals, the longer trained
                progress.best_step, progress.best_mrr = progress.step, score
        progress.validated_step = progress.step
        log.info("step %d: %s", progress.step, status)

    def _save(self) -> None:
        target = checkpoint.folder(self.root, self.progress.step)
        arrays = self.model.tables, self.learner.replicated()
        checkpoint.save(target, *arrays, asdict(self.progress), self.group, self.run.id)
        self.group.once(self._prune)
        self.saved_at = time.monotonic()

    def _prune(self) -> None:
        """Keep the newest checkpoints, and the best model that each of them knows."""
        steps = checkpoint.steps(self.root)
        kept = steps[-self.settings.keep_checkpoints :]
        best = [self.run.checkpoint(self.root, step).progress["best_step"] for step in kept]
        for step in set(steps).difference(kept, best):
            remove_folder(self.run.checkpoint(self.root, step).path)

    def _status(self) -> str:
        progress = self.progress
        epoch, speed = progress.step / self.loader.steps_per_epoch, progress.samples / progress.seconds
        return f"epoch {epoch:.4g}, loss {progress.loss:.4f}, {speed:,.0f} samples/s"

    def _divergence(self) -> str:
        saved = self.run.newest(self.root)
        kept = f"{saved.path} is the last good checkpoint. " if saved else ""
        return (
            f"The loss became NaN or infinite by step {self.progress.step}. {kept}"
            "Try a lower train.lr, train.relation_lr or model.init_scale."
        )
