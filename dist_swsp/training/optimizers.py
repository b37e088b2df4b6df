"""Row-sparse optimizers. They read and write only the rows that a step touched, and keep their state in the table."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dist_swsp.config.settings import TrainSettings
from dist_swsp.ops import updates
from dist_swsp.ops.updates import Size, Touched
from dist_swsp.parallel.table import Field, Table


class StepSizes(NamedTuple):
    """The factors on the learning rates in one step. Two of them correct for moments that start at zero."""

    plain: Size
    rmsprop: Size
    adam: Size
    spaces: Size  # a further factor for the spaces' own rows, beside a trunk


class Rule(NamedTuple):
    """How one field of a table is updated."""

    update: Callable[..., None]
    state: dict[str, int]  # the width of each array that it keeps beside the field
    lr: float
    max_norm: float | None

    def apply(self, weights: Tensor, state: Iterable[Tensor], touched: Touched, grads: list[Tensor], lr: Size) -> None:
        """Update the touched rows and their optimizer state in place, and clip the rows' norms."""
        self.update(weights, *state, touched, grads, lr)
        if self.max_norm:
            updates.clip(weights, touched.rows.keys, self.max_norm)


def rule_for(field: Field, settings: TrainSettings) -> Rule:
    """Choose a field's optimizer and learning rate by its role. Relation fields never use Adagrad or SGD."""
    share = settings.space_lr_share if field.role == "residual" else 1.0
    lr = settings.relation_lr if field.role == "relation" else settings.lr * share
    name, max_norm = settings.optimizer, settings.max_norm
    if field.role == "relation":
        name, max_norm = "rmsprop" if name == "rmsprop" else "adam", None
    if name == "rmsprop":
        return Rule(updates.rmsprop, {"squares": field.width}, lr, max_norm)
    if name == "adam":
        return Rule(updates.adam, {"means": field.width, "squares": field.width}, lr, max_norm)
    return Rule(updates.sgd, {}, lr, max_norm) if name == "sgd" else Rule(updates.adagrad, {"squares": 1}, lr, max_norm)


def state_width(field: Field, settings: TrainSettings) -> int:
    """Count the numbers that a field's optimizer keeps for each row."""
    return sum(rule_for(field, settings).state.values())


def step_sizes(step: int, rate: float, spaces: float = 1.0) -> StepSizes:
    """Return the step sizes of update `step`, counted from 1, at a share `rate` of the learning rates."""
    for_squares = rate * (1 - updates.BETAS[1] ** step) ** 0.5
    return StepSizes(rate, for_squares, for_squares / (1 - updates.BETAS[0] ** step), spaces)


class TableOptimizer:
    """Updates the touched rows of all tables, each field by its rule."""

    def __init__(self, tables: Sequence[Table], settings: TrainSettings) -> None:
        self.rules = {table: {name: rule_for(f, settings) for name, f in table.fields.items()} for table in tables}
        self.learning: dict[Table, Tensor] = {}  # if some rows are frozen: a column that is 0 for those, and else 1
        for table, rules in self.rules.items():
            for name, rule in rules.items():
                table.arrays |= {f"{name}.{kept}": table.zeros(width) for kept, width in rule.state.items()}

    def step(self, sizes: StepSizes, void: Tensor | None = None) -> None:
        """Apply the tables' gradients. All ranks must call it together.

        If `void` is true, only the spare rows change.
        """
        corrected: dict[object, Size] = {updates.rmsprop: sizes.rmsprop, updates.adam: sizes.adam}
        for table, rules in self.rules.items():
            slots, gradients = table.take_gradients()
            if not len(slots):
                continue
            slots = slots if void is None else slots.masked_fill(void, table.spare)
            touched = Touched.of(slots, table.slots)
            rows = touched.rows.keys
            if table in self.learning:  # so that frozen rows gather no optimizer state
                gradients = {name: [torch.cat(rows) * self.learning[table][slots]] for name, rows in gradients.items()}
            for name, rule in rules.items():
                weights, state = table.arrays[name], (table.arrays[f"{name}.{kept}"] for kept in rule.state)
                before = weights[rows] if table in self.learning else None
                size = rule.lr * corrected.get(rule.update, sizes.plain)
                size = size * sizes.spaces if table.fields[name].role == "residual" else size
                rule.apply(weights, state, touched, gradients[name], size)
                if before is not None:  # momentum and clipping move even a row with no gradient
                    weights.index_copy_(0, rows, torch.where(self.learning[table][rows] > 0, weights[rows], before))

    def warm_up(self) -> None:
        """Run every rule on dummy rows, so that its kernels are compiled before training starts."""
        for table, rules in self.rules.items():
            for rule in rules.values():
                arrays = torch.zeros(2 + len(rule.state), 2, 1, dtype=torch.float32, device=table.group.device)
                weights, grad, *state = arrays
                rule.apply(weights, state, Touched.of(torch.arange(2, device=grad.device), 2), [grad], 0.0)


class DenseAdam(torch.optim.Optimizer):
    """Adam for the gate, which treats each parameter as one row of a table. Torch's own Adam is slow to call."""

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})
        self.step_size: Size = 0.0  # with the bias correction; set before each step
        self.void: Tensor | None = None  # if it is true, a step changes nothing
        self.whole = {}  # for each parameter, the `Touched` that stands for its one row
        for parameter in self.param_groups[0]["params"]:
            self.whole[parameter] = Touched.of(parameter.new_zeros(1, dtype=torch.int64), 1)
            self.state[parameter] = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.param_groups.append(self.defaults | param_group)  # torch's own imports its compiler, for a second

    def step(self, closure: Any = None) -> Any:
        for parameter, touched in self.whole.items():
            arrays = parameter.data, *self.state[parameter].values(), parameter.grad
            weights, means, squares, grad = (values.view(1, -1) for values in arrays)
            before = [] if self.void is None else [(now, now.clone(), self.void) for now in (weights, means, squares)]
            updates.adam(weights, means, squares, touched, [grad], self.defaults["lr"] * self.step_size)
            for now, old, void in before:
                now.copy_(torch.where(void, old, now))
