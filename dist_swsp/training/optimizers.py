"""Row-sparse optimizers. They read and write only the rows that a step touched, and keep their state in the table."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dist_swsp.parallel.table import Table
from dist_swsp.settings import TrainSettings

BETAS = 0.9, 0.999
EPS = 1e-10  # gradients are means over the batch, so a rare row's is small


class Adagrad:
    """One accumulator per row: the sum of its mean squared gradients."""

    def __init__(self, table: Table, field: str) -> None:
        self.weights = table.arrays[field]
        self.squares = table.arrays[f"{field}.squares"] = self.weights.new_zeros(len(self.weights), 1)

    def update(self, slots: Tensor, grad: Tensor, lr: float, step: int) -> None:
        squares = self.squares.index_select(0, slots) + grad.norm(dim=1, keepdim=True).square_() / grad.shape[1]
        self.squares.index_copy_(0, slots, squares)
        self.weights.index_add_(0, slots, grad.mul_(-lr / (squares.sqrt_() + EPS)))


class Adam:
    """As torch.optim.SparseAdam: a row's moments decay only when it is touched."""

    def __init__(self, table: Table, field: str) -> None:
        self.weights = table.arrays[field]
        self.means = table.arrays[f"{field}.means"] = torch.zeros_like(self.weights)
        self.squares = table.arrays[f"{field}.squares"] = torch.zeros_like(self.weights)

    def update(self, slots: Tensor, grad: Tensor, lr: float, step: int) -> None:
        means = self.means.index_select(0, slots).lerp_(grad, 1 - BETAS[0])
        squares = self.squares.index_select(0, slots).lerp_(grad.square_(), 1 - BETAS[1])
        self.means.index_copy_(0, slots, means)
        self.squares.index_copy_(0, slots, squares)
        size = lr * (1 - BETAS[1] ** step) ** 0.5 / (1 - BETAS[0] ** step)
        self.weights.index_add_(0, slots, means.div_(squares.sqrt_().add_(EPS)).mul_(-size))


class TableOptimizer:
    """Gives each field of each table the optimizer and the rate of its role."""

    def __init__(self, tables: Sequence[Table], settings: TrainSettings) -> None:
        entity = Adagrad if settings.optimizer == "adagrad" else Adam
        roles: dict[str, tuple[type[Adagrad | Adam], float]] = {
            "entity": (entity, settings.lr),
            "residual": (entity, settings.lr * settings.space_lr_share),
            "relation": (Adam, settings.relation_lr),
        }
        self.rules = {
            table: {name: (roles[f.role][0](table, name), roles[f.role][1]) for name, f in table.fields.items()}
            for table in tables
        }

    def step(self, step: int, rate: float) -> None:
        """Make update number `step`, from 1, at a share `rate` of the learning rates. Collective."""
        for table, rules in self.rules.items():
            if touched := table.take_gradients():
                slots, gradients = touched
                for name, (rule, lr) in rules.items():
                    rule.update(slots, gradients[name], lr * rate, step)
