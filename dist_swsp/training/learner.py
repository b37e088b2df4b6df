"""Makes one training step: forward and backward on the DeepSpeed engine, then the row updates."""

import logging
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import gt
from typing import cast

import numpy as np
import torch
from torch import Tensor

from dist_swsp.config.engine import EngineSettings
from dist_swsp.config.settings import TrainSettings
from dist_swsp.core.batch import Batch, to_device
from dist_swsp.model.gate import Routing
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ops import backend
from dist_swsp.parallel import engine
from dist_swsp.parallel.room import grown
from dist_swsp.training.objective import objective
from dist_swsp.training.optimizers import DenseAdam, StepSizes, TableOptimizer, step_sizes
from dist_swsp.training.reads import DeviceReads
from dist_swsp.training.recording import CaptureError, Recording

log = logging.getLogger(__name__)


TRIAL = 8  # samples on each rank in the step whose reads from the device are counted
RECORDINGS = 8  # shapes of batches that get a CUDA graph


@dataclass(frozen=True)
class Outcome:
    """What a step reports to the training loop and the dashboard."""

    loss: Tensor  # of the global batch, with the balance term
    balance: Tensor  # before its weight
    routing: Routing  # of this rank's samples
    padding: Tensor | float  # the share of the rows sent to this rank that it did not need
    bytes_sent: int = 0
    collectives: int = 0  # or 0 if the step was not an ordinary one, but measured its messages


class Learner:
    """A model with its engine and its optimizers. All ranks must call the methods that run a step together.

    An ordinary step reads nothing from the device, so its messages have fixed capacities. If one overflows, that step
    and all later ones are void: they change nothing. `settle` tells how many must be made again.
    """

    def __init__(self, model: SwitchSpaces, settings: TrainSettings, engine_settings: EngineSettings) -> None:
        self.model, self.settings, self.group, self.room = model, settings, model.group, model.exchange.room
        self.rows = TableOptimizer(model.tables, settings)
        self.dense = DenseAdam(model.parameters(), settings.gate_lr)
        self.engine = engine.initialize(model, self.dense, engine_settings)
        self.reports = engine_settings.reports
        # One copy from the host brings the step sizes, whether the bags did not fit, and whether there is an alarm.
        self.inputs = torch.zeros(len(StepSizes._fields) + 2, dtype=torch.float32, device=self.group.device)
        *sizes, self.too_full, self.alarm = self.inputs
        self.sizes = StepSizes(*sizes)
        # Since the last `settle`, over all ranks: the void steps, and the alarms.
        self.troubles = torch.zeros(2, dtype=torch.float32, device=self.group.device)
        self.grows_at = 0  # the step from which the spaces' own rows learn
        self.compiled = self.recorded = False
        self.recordings: dict[Hashable, Recording[Outcome]] = {}
        self.members = [0, 0, 0]  # the capacities of a recorded batch's bags
        self.compile_seconds, self.device_reads = 0.0, 0

    def prepare(self, batch: Batch, compiled: bool, recorded: bool) -> None:
        """Measure and compile all that a step needs, and learn nothing.

        A GPU can use torch.compile, and record the step as a CUDA graph.
        """
        with self._timing_compilation():
            self.compiled = compiled
            self._warm_up(batch)
            compiled, self.compiled, self.room.measuring = self.compiled, False, False
            trial = batch.first(TRIAL)
            with backend.kernels(False), DeviceReads() as reads:  # the code of a GPU, on any device
                self._warm_up(trial)
        # A step takes as long as its slowest rank, so all compile or none does.
        self.device_reads, failed = self.group.max(reads.count, not compiled)
        self.compiled, self.recorded = not failed, recorded and not self.reports
        self._fit_bags(batch)
        self.troubles.zero_()

    def step(self, batch: Batch, number: int, rate: float, alarm: bool = False, shape: Hashable = 0) -> Outcome:
        """Make step `number`, counted from 1, at a share `rate` of the learning rates.

        An `alarm` on any rank makes `is_troubled` true on all. `shape` must be the same on all ranks, and tell apart
        any batches of one size that are shared out differently among them.
        """
        sizes, measuring = self._sizes(number, rate), self.room.measuring
        if measuring or self.group.size == 1:
            self._fit_bags(batch)
        recording = None if measuring else self._recording(batch, shape)
        if recording or not self.group.alone:
            too_full = bool(recording) and any(map(gt, batch.members, self.members, strict=True))
            self.inputs.copy_(to_device(np.array([*sizes, too_full, alarm], np.float32), self.inputs.device))
        update = partial(self.update, number, rate)
        outcome = recording(batch.padded(self.members)) if recording else self._whole_step(batch, update)
        self.room.measuring = False
        return replace(outcome, collectives=0) if measuring else outcome

    def is_troubled(self) -> bool:
        """Tell whether there has been a void step or an alarm since `settle`. It waits for the device."""
        return bool(self.troubles.any())

    def settle(self) -> int:
        """Return how many of the last steps were void. If any were, the next step makes more room."""
        void = 0 if self.group.alone else int(self.troubles[0])
        self.troubles.zero_()
        if void:
            self.room.measuring, self.recordings = True, {}
        return void

    @torch.enable_grad()
    def backward(self, batch: Batch) -> Outcome:
        """Run the forward and the backward pass, and leave the gradients for `update`."""
        with backend.compiling(self.compiled):
            scores = self.engine(batch)
            loss, balance = objective(scores, batch, self.model, self.settings)
            self.compiled = backend.is_compiling()
        if self.model.gated:  # else the engine has nothing that learns
            self.engine.backward(loss, scale_wrt_gas=False)
        elif loss.requires_grad:  # else this rank has no samples
            loss.backward()
        total = loss.detach() if self.group.alone else self._sum_over_ranks(loss.detach())
        return Outcome(total, balance, scores.routing.detach(), self.model.exchange.padding())

    def update(self, number: int, rate: float) -> None:
        """Apply the gradients of step `number`, at a share `rate` of the learning rates."""
        self._apply(self._sizes(number, rate))

    def replicated(self) -> dict[str, Tensor]:
        """Return the parameters that every rank has, and their optimizer state, by name."""
        parameters = dict(self.model.named_parameters())
        state = {f"{name}.{key}": value for name, p in parameters.items() for key, value in self.dense.state[p].items()}
        return {**parameters, **state}

    def _sizes(self, number: int, rate: float) -> StepSizes:
        return step_sizes(number, rate, float(number >= self.grows_at))

    def _sum_over_ranks(self, loss: Tensor) -> Tensor:
        """Sum the loss, the gate's gradients and the troubles in one collective, and return the loss."""
        gradients = [cast(Tensor, p.grad) for p in self.model.parameters()] if self.model.gated else []
        own = torch.stack([loss, self.too_full + self.room.overflows, self.alarm])
        parts = [own, *(gradient.flatten() for gradient in gradients)]
        (loss, overflows, alarms), *sums = self.group.sum(torch.cat(parts)).split(list(map(len, parts)))
        for gradient, total in zip(gradients, sums, strict=True):
            gradient.copy_(total.view_as(gradient))
        self.troubles += torch.stack([(overflows + self.troubles[0]).sign(), alarms])
        return loss

    def _apply(self, sizes: StepSizes) -> None:
        void = None if self.group.alone else self.troubles[0] > 0
        if self.model.gated:
            self.dense.step_size, self.dense.void = sizes.adam, void
            self.engine.step()
        self.rows.step(sizes, void)

    def _fit_bags(self, batch: Batch) -> None:
        """Make the recorded bags large enough for this batch on every rank."""
        if self.recorded and any(map(gt, needed := self.group.max(*batch.members), self.members, strict=True)):
            self.members, self.recordings = list(map(grown, self.members, needed, strict=True)), {}

    def _recording(self, batch: Batch, shape: Hashable) -> Recording[Outcome] | None:
        """Return the CUDA graph for batches like this one, if steps are recorded. All ranks record theirs together."""
        key = batch.size, len(batch.negatives), shape
        if self.recorded and key not in self.recordings and len(self.recordings) < RECORDINGS:
            troubles = self.troubles.clone()  # the warm-ups add to them
            try:
                with self._timing_compilation():
                    self.recordings[key] = Recording(self._recorded_step, self._warm_up, batch.padded(self.members))
            except RuntimeError as error:
                if self.group.size > 1 and not isinstance(error, CaptureError):  # the others wait in a warm-up
                    raise
                log.warning("The step could not be compiled or recorded, so it will be slower: %s", error)
                self.model.exchange.forget()
                self._discard_gradients()
            self.troubles.copy_(troubles)
            if self.group.max(key not in self.recordings)[0]:
                self.compiled, self.recorded, self.recordings = False, False, {}
        return self.recordings.get(key)

    @contextmanager
    def _timing_compilation(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.compile_seconds += time.perf_counter() - started

    def _whole_step(self, batch: Batch, update: Callable[[], None]) -> Outcome:
        sent, collectives = self.group.bytes_sent, self.group.collectives
        outcome = self.backward(batch)
        update()
        return replace(
            outcome, bytes_sent=self.group.bytes_sent - sent, collectives=self.group.collectives - collectives
        )

    def _recorded_step(self, batch: Batch) -> Outcome:
        """Make a step that takes its step sizes from the device, where a replay finds the current ones."""
        return self._whole_step(batch, lambda: self._apply(self.sizes))

    def _warm_up(self, batch: Batch) -> None:
        self.backward(batch)
        self._discard_gradients()
        self.rows.warm_up()

    def _discard_gradients(self) -> None:
        self.model.zero_grad()
        for table in self.model.tables:
            table.take_gradients()
