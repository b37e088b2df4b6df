"""The one training loop. It makes steps, and a subclass decides what happens between them."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from tqdm.contrib.logging import logging_redirect_tqdm

from dist_swsp.core.batch import Batch
from dist_swsp.core.errors import UserError
from dist_swsp.core.progress import Bar
from dist_swsp.data.loader import Loader, Samples
from dist_swsp.parallel.interrupts import Stopped
from dist_swsp.tasks.problem import Problem
from dist_swsp.training.dashboard import Dashboard
from dist_swsp.training.learner import Learner, Outcome

log = logging.getLogger(__name__)

WORTH_COMPILING = 2 * 10**8  # samples in a run on a GPU
GROWTH = 0.25  # the share of a run in which a grown model learns as one space, while its clusters settle
SETTLE_EVERY = 50  # steps, after which the ranks look for void steps and for a request to stop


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
    best_mrr: float = 0.0  # or whichever metric the task is judged by. Checkpoints store it under this name
    stale: int = 0  # validations since the best
    finished: bool = False
    grows_at: int = 0  # the step from which a grown model's own rows learn


class Loop(ABC):
    """Trains a problem's model on batches from a loader. All ranks must use it together."""

    def __init__(
        self, problem: Problem, learner: Learner, loader: Loader, progress: Progress, board: Path | None
    ) -> None:
        """`board` is the folder for TensorBoard's events, if any are wanted."""
        self.problem, self.learner, self.loader, self.progress = problem, learner, loader, progress
        self.model, self.group, self.settings = learner.model, learner.model.group, problem.settings.train
        self.last = self.settings.steps(loader.samples)  # the step at which it ends, unless it stops early
        self.decay_steps: float = max(self.last, self.settings.epochs * loader.steps_per_epoch)
        if self.model.settings.grown and not progress.step and not self.settings.warm_start:
            progress.grows_at = round(GROWTH * self.decay_steps)
        learner.grows_at = progress.grows_at
        self.valid_every = (self.settings.valid_every or 1) * loader.steps_per_epoch
        self.deadline = math.inf  # on time.monotonic's clock. `attend` is called after the step that passes it
        self.again: list[Samples] = []  # of void steps, the earliest last
        self.mean_loss = 0.0  # since `attend` was last called
        self.dashboard = Dashboard(board, self.model, problem, progress.step, progress.seconds)

    @abstractmethod
    def attend(self, late: bool) -> None:
        """Validate, save, or set `progress.finished`. It is called when any of those is due.

        `late` says that the deadline has passed.
        """

    @abstractmethod
    def divergence(self) -> str:
        """Return the error message for a loss that is no longer finite."""

    def close(self) -> None:
        self.dashboard.close()

    def train(self) -> None:
        """Make steps until `attend` says that training is finished. A request to stop ends it after the step."""
        batches = self.loader.batches(self.progress.step)
        bar = Bar(total=self.last, initial=self.progress.step, unit="step", disable=bool(self.group.rank) or None)
        with closing(batches), bar, logging_redirect_tqdm([logging.getLogger("dist_swsp")], Bar):
            prepared = batches if self.progress.finished else self._prepare(batches)
            while not self.progress.finished:
                self.attend(self._steps(prepared, bar))
        self.learner.recordings.clear()  # the final ranking may need their memory

    def due(self, *periods: int | None) -> bool:
        """Tell whether this step is a multiple of any of the periods, or is the last."""
        step = self.progress.step
        return step >= self.last or any(period and step % period == 0 for period in periods)

    def status(self) -> str:
        """Describe the progress, for the log and the progress bar."""
        progress = self.progress
        epoch, speed = progress.step / self.loader.steps_per_epoch, progress.samples / progress.seconds
        return f"epoch {epoch:.4g}, loss {progress.loss:.4f}, {speed:,.0f} samples/s"

    def _prepare(self, batches: Iterator[Samples]) -> Iterator[Samples]:
        """Compile the step on the first batch, and return all the batches, including that one."""
        progress, settings, started = self.progress, self.settings, time.perf_counter()
        first, loaded, gpu = next(batches), time.perf_counter(), self.group.device.type == "cuda"
        long = self.last * self.loader.batch_size >= WORTH_COMPILING
        compiled = long if settings.compile is None else settings.compile
        fixed = gpu and not self.learner.model.composition  # the number of features differs between steps
        self.learner.prepare(self._batch(first, progress.step + 1), fixed and compiled, fixed and settings.cuda_graph)
        progress.seconds += loaded - started
        progress.data_seconds += loaded - started
        self._note_compiling()
        self.dashboard.device_reads = self.learner.device_reads
        return chain([first], batches)

    def _note_compiling(self) -> float:
        seconds, self.learner.compile_seconds = self.learner.compile_seconds, 0.0
        self.progress.compile_seconds += seconds
        return seconds

    def _batch(self, samples: Samples, step: int) -> Batch:
        return self.problem.batch(samples, step, self.group.device)

    def _load(self, batches: Iterator[Samples]) -> Samples:
        started, samples = time.perf_counter(), next(batches)
        self.progress.data_seconds += time.perf_counter() - started
        return samples

    def _alarm(self) -> bool:
        """Tell whether this rank has been asked to stop, or has passed the deadline."""
        return bool(self.group.interrupts.received) or time.monotonic() > self.deadline

    def _rate(self, done: int) -> float:
        """Return the share of the learning rates after some steps."""
        return 1 - done / self.decay_steps if self.settings.decay else 1.0

    def _step(self, samples: Samples) -> tuple[Batch, Outcome]:
        progress = self.progress
        rate, shape = self._rate(progress.step), self.loader.sharing(progress.step)
        progress.step += 1
        progress.samples += samples.size
        batch = self._batch(samples, progress.step)
        return batch, self.learner.step(batch, progress.step, rate, self._alarm(), shape)

    def _go_back(self, void: list[Samples]) -> None:
        """Arrange to make the last steps again, since they changed nothing."""
        self.again += reversed(void)
        self.progress.step -= len(void)
        self.progress.samples -= sum(samples.size for samples in void)
        self.dashboard.replayed += len(void)

    def _steps(self, batches: Iterator[Samples], bar: Bar) -> bool:
        """Train until a log, a validation or a checkpoint is due. Return whether the deadline has passed."""
        progress, settings, started = self.progress, self.settings, time.perf_counter()
        unsettled: list[Samples] = []  # of the steps that may turn out to be void
        while True:
            unsettled.append(self.again.pop() if self.again else self._load(batches))
            batch, outcome = self._step(unsettled[-1])
            due = self.due(settings.log_every, self.valid_every, settings.checkpoint_every)
            # A CPU can look for trouble after every step. On a GPU, the host would have to wait.
            looks = due or self.due(SETTLE_EVERY) or (self.group.size == 1 and self._alarm())
            looks = looks or (batch.valid.is_cpu and not self.group.alone and self.learner.is_troubled())
            if looks and (void := self.learner.settle()):
                self._go_back(unsettled[-void:])
                unsettled = []
                continue
            self.dashboard.add(batch, outcome)
            bar.update(progress.step - bar.n)
            if looks:
                stop, late = self.group.max(self.group.interrupts.received, time.monotonic() > self.deadline)
                if stop or late or due:
                    break
                unsettled = []
        self.mean_loss = self.dashboard.mean_loss()
        if not math.isfinite(self.mean_loss):
            raise UserError(self.divergence())
        progress.loss = outcome.loss.item()
        progress.seconds += time.perf_counter() - started - self._note_compiling()
        self.dashboard.write_training(progress.step, self._rate(progress.step - 1), progress.seconds, outcome.routing)
        bar.set_postfix_str(self.status(), refresh=False)
        if stop:
            raise Stopped(stop)
        return bool(late)
