"""Makes one training step: forward and backward on the DeepSpeed engine, then the row updates."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

from dist_swsp.config.engine import EngineSettings
from dist_swsp.config.settings import TrainSettings
from dist_swsp.core.batch import Batch, to_device
from dist_swsp.model.gate import Routing, imbalance
from dist_swsp.model.losses import loss_named
from dist_swsp.model.switch import Scores, SwitchSpaces
from dist_swsp.ops import backend, updates
from dist_swsp.parallel import engine
from dist_swsp.training.optimizers import DenseAdam, TableOptimizer, step_sizes
from dist_swsp.training.recording import Recording

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """What a step reports to the training loop and the dashboard."""

    loss: Tensor  # of the global batch, with the balance term
    balance: Tensor  # before its weight
    routing: Routing  # of this rank's samples
    ranks_BK: Tensor

    def detach(self) -> "Outcome":
        return Outcome(self.loss.detach(), self.balance.detach(), self.routing.detach(), self.ranks_BK)


def objective(scores: Scores, batch: Batch, model: SwitchSpaces, settings: TrainSettings) -> Outcome:
    """Compute the global loss, whose gradient on a rank is that of its samples. All ranks must call it together."""
    routing, group, criterion = scores.routing, model.group, loss_named(settings.loss)
    target_B, negatives_BC = scores.target_B, scores.negatives_BC
    if settings.scale != 1 and "scale" in criterion.reads:
        target_B, negatives_BC = settings.scale * target_B, settings.scale * negatives_BC
    if batch.log_odds:
        target_B, negatives_BC = target_B - batch.log_odds[0], negatives_BC - batch.log_odds[1]
    losses_B = criterion(target_B, negatives_BC, batch.valid, settings)
    if scores.self_score_B is not None and batch.irreflexive is not None:
        weights_B = settings.self_negative * batch.irreflexive.float()
        losses_B = losses_B + weights_B * criterion.of_self(scores.target_B, scores.self_score_B)
    loss = (losses_B if batch.weights is None else losses_B * batch.weights).sum()
    if settings.regularization or batch.asks_relations:
        loss = loss + sum(penalty(settings) for penalty in scores.penalties)
    loss = loss / batch.size
    if not model.gated:
        return Outcome(group.sum(loss), loss.new_zeros(()), routing, scores.ranks_BK)
    balance = imbalance(group.sum(routing.totals_2N)).sum()
    return Outcome(group.sum(loss).add(balance, alpha=settings.balance), balance, routing, scores.ranks_BK)


class Learner:
    """A model with its engine and its optimizers. All ranks must call the methods that run a step together."""

    def __init__(self, model: SwitchSpaces, settings: TrainSettings, engine_settings: EngineSettings) -> None:
        self.model, self.settings, group = model, settings, model.group
        self.rows = TableOptimizer(model.tables, settings)
        self.dense = DenseAdam(model.parameters(), settings.gate_lr)
        self.step_sizes = torch.zeros(2, dtype=torch.float32, device=group.device)
        reduces = group.size > 1 and not group.outboxes  # with shared memory, `backward` sums the gradients instead
        self.engine = engine.initialize(model, self.dense, engine_settings, reduces)
        self.reports = engine_settings.reports
        self.compiled = self.recorded = False
        self.recordings: dict[int, Recording[Outcome]] = {}  # by batch size: the usual one, and an epoch's last
        self.compile_seconds = 0.0

    def prepare(self, batch: Batch, compiled: bool, recorded: bool) -> None:
        """Compile all that a step needs, and learn nothing. A GPU can use torch.compile, and record a CUDA graph."""
        self.compiled, self.recorded = compiled, recorded and self.can_record(batch)
        if not self._recording(batch):
            with self._timing_compilation():
                self._warm_up(batch)
        if compiled and self.model.group.max(not self.compiled)[0]:  # a step takes as long as its slowest rank
            self.compiled = False

    def can_record(self, batch: Batch) -> bool:
        """Whether the step has fixed shapes, which a CUDA graph needs. Several ranks, stacks or bags vary them."""
        return self.model.group.alone and len(self.model.stacks) == 1 and batch.of_single_ids and not self.reports

    def step(self, batch: Batch, number: int, rate: float) -> Outcome:
        """Make step `number`, counted from 1, at a share `rate` of the learning rates."""
        if recording := self._recording(batch):
            self.step_sizes.copy_(to_device(np.array(step_sizes(number, rate), np.float32), self.step_sizes.device))
            return recording(batch)
        outcome = self.backward(batch)
        self.update(number, rate)
        return outcome

    @torch.enable_grad()
    def backward(self, batch: Batch) -> Outcome:
        """Run the forward and the backward pass, and leave the gradients for `update`."""
        with backend.compiling(self.compiled):
            outcome = objective(self.engine(batch), batch, self.model, self.settings)
            self.compiled = backend.is_compiling()
        if self.model.gated:  # else the engine has nothing that learns
            self.engine.backward(outcome.loss, scale_wrt_gas=False)
            for parameter in self.model.parameters() if self.model.group.outboxes else []:
                parameter.grad = self.model.group.sum(cast(Tensor, parameter.grad))
        else:
            outcome.loss.backward()
        return outcome.detach()

    def update(self, number: int, rate: float) -> None:
        """Apply the gradients of step `number`, at a share `rate` of the learning rates."""
        self._apply(*step_sizes(number, rate))

    def replicated(self) -> dict[str, Tensor]:
        """Return the parameters that every rank has, and their optimizer state, by name."""
        parameters = dict(self.model.named_parameters())
        state = {f"{name}.{key}": value for name, p in parameters.items() for key, value in self.dense.state[p].items()}
        return {**parameters, **state}

    def _apply(self, plain: updates.Size, corrected: updates.Size) -> None:
        if self.model.gated:
            self.dense.step_size = corrected
            self.engine.step()
        self.rows.step(plain, corrected)

    def _recording(self, batch: Batch) -> Recording[Outcome] | None:
        """Return the CUDA graph for batches of this size, recording it if needed, or None if steps are not recorded."""
        if self.recorded and batch.size not in self.recordings:
            try:
                with self._timing_compilation():
                    self.recordings[batch.size] = Recording(self._whole_step, self._warm_up, batch)
            except RuntimeError as error:
                log.warning("The step could not be compiled or recorded, so it will be slower: %s", error)
                self.compiled = self.recorded = False
                self._discard_gradients()
        return self.recordings.get(batch.size)

    @contextmanager
    def _timing_compilation(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.compile_seconds += time.perf_counter() - started

    def _whole_step(self, batch: Batch) -> Outcome:
        outcome = self.backward(batch)
        self._apply(*self.step_sizes)
        return outcome

    def _warm_up(self, batch: Batch) -> None:
        self.backward(batch)
        self._discard_gradients()
        self.rows.warm_up()

    def _discard_gradients(self) -> None:
        self.model.zero_grad()
        for table in self.model.tables:
            table.take_gradients()
