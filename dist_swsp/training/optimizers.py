"""Row-sparse optimizers. They read and write only the rows that a step touched, and keep their state in the table."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dist_swsp.ops import updates
from dist_swsp.parallel.table import Field, Table
from dist_swsp.settings import TrainSettings


class Rule(NamedTuple):
    update: Callable[..., None]
    state: dict[str, int]  # the width of each array that it keeps beside the field
    lr: float


def rule_for(field: Field, settings: TrainSettings) -> Rule:
    share = settings.space_lr_share if field.role == "residual" else 1.0
    lr = settings.relation_lr if field.role == "relation" else settings.lr * share
    if field.role == "relation" or settings.optimizer == "adam":
        return Rule(updates.adam, {"means": field.width, "squares": field.width}, lr)
    return Rule(updates.adagrad, {"squares": 1}, lr)


def state_width(field: Field, settings: TrainSettings) -> int:
    """The numbers that its optimizer keeps for each row of a field."""
    return sum(rule_for(field, settings).state.values())


def pace(step: int, rate: float) -> tuple[float, float]:
    """The share of the learning rates at update number `step`, from 1, without and with Adam's bias correction."""
    return rate, rate * (1 - updates.BETAS[1] ** step) ** 0.5 / (1 - updates.BETAS[0] ** step)


class TableOptimizer:
    def __init__(self, tables: Sequence[Table], settings: TrainSettings) -> None:
        self.rules = {table: {name: rule_for(f, settings) for name, f in table.fields.items()} for table in tables}
        for table, rules in self.rules.items():
            for name, rule in rules.items():
                table.arrays |= {f"{name}.{kept}": table.zeros(width) for kept, width in rule.state.items()}

    def step(self, plain: updates.Size, corrected: updates.Size) -> None:
        """At the `pace` of this step. Collective."""
        for table, rules in self.rules.items():
            slots, gradients = table.take_gradients()
            if not len(slots):
                continue
            touched = updates.Touched.of(slots, sum(table.held))
            for name, rule in rules.items():
                state = (table.arrays[f"{name}.{kept}"] for kept in rule.state)
                size = rule.lr * (corrected if rule.update is updates.adam else plain)
                rule.update(table.arrays[name], *state, touched, gradients[name], size)


class DenseAdam(torch.optim.Optimizer):
    """For the engine's parameters: the same rule, on each as one row. Torch's own Adam is slow to call."""

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})
        self.pace: updates.Size = 0.0  # with the bias correction; set before each step
        self.whole = {
            p: updates.Touched.of(p.new_zeros(1, dtype=torch.int64), 1) for p in self.param_groups[0]["params"]
        }
        for parameter in self.whole:
            self.state[parameter] = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.param_groups.append(self.defaults | param_group)  # torch's own imports its compiler, for a second

    def step(self, closure: Any = None) -> Any:
        for parameter, touched in self.whole.items():
            arrays = parameter.data, *self.state[parameter].values(), parameter.grad
            weights, means, squares, grad = (values.view(1, -1) for values in arrays)
            updates.adam(weights, means, squares, touched, [grad], self.defaults["lr"] * self.pace)
