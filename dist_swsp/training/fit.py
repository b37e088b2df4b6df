"""Trains one model of a run, with validation, early stopping and checkpoints."""

import logging
import time
from dataclasses import asdict

from dist_swsp.config.engine import EngineSettings
from dist_swsp.core.storage import remove_folder
from dist_swsp.data.dataset import SPLITS
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.interrupts import Stopped
from dist_swsp.runs import checkpoint
from dist_swsp.runs.run import Run
from dist_swsp.training.learner import Learner
from dist_swsp.training.loop import Loop, Progress
from dist_swsp.training.warm import WarmStart

log = logging.getLogger(__name__)

PATIENCE = 3  # validations, unless train.patience is given


class Fit(Loop):
    """Trains a new model on the train split, or continues from the newest checkpoint.

    With `refit_to`, it trains on all splits for as many epochs as the first fit took to reach that step.
    """

    def __init__(self, run: Run, group: Group, engine_settings: EngineSettings, refit_to: int = 0) -> None:
        self.run, settings = run, run.settings.train
        assert settings.batch_size, "a run's settings are resolved"
        self.root, splits = (run.refit, SPLITS) if refit_to else (run.checkpoints, SPLITS[:1])
        problem, saved = run.problem(splits), group.once(lambda: run.newest(self.root))
        group.once(lambda: run.dataset.shards(splits))  # so that a damaged one ends all ranks together
        loader, model = problem.loader(splits, settings.batch_size, group.rank, group.size), problem.new_model(group)
        group.each(model.allocate if saved else model.initialise)
        learner, progress = Learner(model, settings, engine_settings), Progress(**saved.progress if saved else {})
        if settings.freeze or (settings.warm_start and not saved):
            group.each(lambda: WarmStart(run, bool(refit_to)).apply(learner, bool(saved)), patient=True)
        if saved:
            log.info("Resuming from %s", saved.path)
            group.each(lambda: saved.load(model.tables, learner.replicated()))
            if progress.best_step not in [0, *group.once(lambda: checkpoint.steps(self.root))]:
                progress.best_step, progress.best_mrr, progress.stale = 0, 0.0, 0  # it was removed
        super().__init__(
            problem, learner, loader, progress, engine_settings.tensorboard.folder(run.path, "refit" * bool(refit_to))
        )
        if refit_to:
            self.last = round(self.last * refit_to / settings.steps(run.dataset.samples))
        self.validates = not refit_to and run.dataset.measured["valid"] > 0
        self.deadline = time.monotonic() + 60 * settings.checkpoint_minutes

    def train(self) -> None:
        """Train to the end. A request to stop is honoured after the step or during validation, and saves first."""
        try:
            if self.progress.step:  # it may owe the validation of the step that it was stopped at
                self.attend(late=False)
            super().train()
        except Stopped as stop:
            self._save()
            advice = f"Step {self.progress.step} is saved; add --resume --out {self.run.path} to continue."
            raise Stopped(stop.number, advice) from None

    def attend(self, late: bool) -> None:
        progress = self.progress
        if self.due(self.valid_every) and progress.validated_step < progress.step:
            self._validate()
        stalled = progress.stale >= (self.settings.patience or PATIENCE) and not self.settings.max_steps
        progress.finished = stalled or progress.step >= self.last
        if stalled and progress.step < self.last:
            log.info("Stopping early: the best validation was at step %d.", progress.best_step)
        if late or stalled or progress.best_step == progress.step or self.due(self.settings.checkpoint_every):
            self._save()

    def divergence(self) -> str:
        saved = self.run.newest(self.root)
        kept = f"{saved.path} is the last good checkpoint. " if saved else ""
        return (
            f"The loss became NaN or infinite by step {self.progress.step}. {kept}"
            "Try a lower train.lr, train.relation_lr or model.init_scale."
        )

    def _validate(self) -> None:
        progress, started, status = self.progress, time.perf_counter(), self.status()
        self.dashboard.write_routes(progress.step)
        if self.validates:
            known = "train", "valid"  # the test split must have no say in which model is kept
            metrics = self.problem.evaluate(self.model, "valid", self.settings.valid_samples, known)
            score = metrics[self.problem.metric]
            self.dashboard.write_metrics("valid", metrics, progress.step)
            status += f", validation {self.problem.metric.upper()} {score:.4f}"
            progress.validation_seconds += time.perf_counter() - started
            hopeful = score + self._noise(metrics["queries"]) > progress.best_mrr or progress.step < progress.grows_at
            progress.stale = 0 if hopeful else progress.stale + 1
            if score >= progress.best_mrr:  # of equals, the longer trained
                progress.best_step, progress.best_mrr = progress.step, score
        progress.validated_step = progress.step
        log.info("step %d: %s", progress.step, status)

    def _noise(self, queries: float) -> float:
        """Return how far a validation may fall below the best, and not count towards an early stop.

        Much of the gain comes as the learning rates near zero, so by default a plateau is no reason to stop. The margin
        is the most that the standard error of a mean of numbers from 0 to 1 can be.
        """
        if self.settings.patience or not self.settings.decay:
            return 0.0
        best = min(self.progress.best_mrr, 1)  # rounding can take a perfect MAP past 1
        return (best * (1 - best) / queries) ** 0.5

    def _save(self) -> None:
        target = checkpoint.folder(self.root, self.progress.step)
        arrays = self.model.tables, self.learner.replicated()
        checkpoint.save(target, *arrays, asdict(self.progress), self.group, self.run.id)
        self.group.once(self._prune)
        self.deadline = time.monotonic() + 60 * self.settings.checkpoint_minutes

    def _prune(self) -> None:
        """Keep the newest checkpoints, and the best model that each of them knows."""
        steps = checkpoint.steps(self.root)
        kept = steps[-self.settings.keep_checkpoints :]
        best = [self.run.checkpoint(self.root, step).progress["best_step"] for step in kept]
        for step in set(steps).difference(kept, best):
            remove_folder(self.run.checkpoint(self.root, step).path)
