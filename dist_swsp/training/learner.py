"""One training step: forward and backward on the DeepSpeed engine, then the row updates."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dist_swsp.batch import Batch
from dist_swsp.model.gate import Routing, imbalance
from dist_swsp.model.losses import sample_losses
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.parallel import engine
from dist_swsp.parallel.engine_settings import EngineSettings
from dist_swsp.settings import TrainSettings
from dist_swsp.training.optimizers import TableOptimizer


@dataclass(frozen=True)
class Outcome:
    loss: Tensor  # of the global batch, with the balance term
    balance: Tensor  # before its weight
    routing: Routing  # of this rank's samples


def objective(scores: Tensor, routing: Routing, batch: Batch, model: SwitchSpaces, settings: TrainSettings) -> Outcome:
    """The global loss. Its gradient on each rank is that of the rank's own samples. Collective."""
    terms = [sample_losses(scores, batch.valid, settings).sum()[None] / batch.size]
    if model.gated:
        terms += [routing.importance()] + ([] if routing.load_N is None else [routing.load_N])
    totals = model.group.sum(torch.cat(terms))
    balance = imbalance(totals[1:].view(-1, model.n)).sum() if model.gated else totals.new_zeros(())
    return Outcome(totals[0] + settings.balance * balance, balance, routing)


class Learner:
    """A model with its engine and its optimizers."""

    def __init__(self, model: SwitchSpaces, settings: TrainSettings, engine_settings: EngineSettings) -> None:
        self.model, self.settings = model, settings
        self.rows = TableOptimizer(model.tables, settings)
        self.dense = torch.optim.Adam(model.parameters(), lr=settings.gate_lr)
        for parameter in model.parameters():  # Adam would make these at its first step, too late to load them
            moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
            self.dense.state[parameter] = {"step": torch.tensor(0.0), **moments}
        self.engine = engine.initialize(model, self.dense, engine_settings)

    def backward(self, batch: Batch) -> Outcome:
        scores, routing = self.engine(batch)
        outcome = objective(scores, routing, batch, self.model, self.settings)
        self.engine.backward(outcome.loss)
        return outcome

    def update(self, step: int, rate: float) -> None:
        """Make update number `step`, from 1, at a share `rate` of the learning rates."""
        self.dense.param_groups[0]["lr"] = self.settings.gate_lr * rate
        self.engine.step()
        self.rows.step(step, rate)

    def replicated(self) -> dict[str, Tensor]:
        """The engine's parameters and their optimizer state, by name."""
        parameters = dict(self.model.named_parameters())
        state = {f"{name}.{key}": value for name, p in parameters.items() for key, value in self.dense.state[p].items()}
        return {**parameters, **state}
