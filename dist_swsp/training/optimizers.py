"""Row-sparse optimizers. They read and write only the rows that a step touched, and keep their state in the table."""

from collections.abc import Sequence

from torch import Tensor

from dist_swsp.parallel.table import Field, Table
from dist_swsp.settings import TrainSettings

BETAS = 0.9, 0.999
EPS = 1e-10  # gradients are means over the batch, so a rare row's is small


class Adagrad:
    """One accumulator per row: the sum of its mean squared gradients."""

    def __init__(self, table: Table, field: str) -> None:
        self.weights = table.arrays[field]
        self.squares = table.arrays[f"{field}.squares"] = table.zeros(1)

    def update(self, slots: Tensor, grad: Tensor, lr: float, step: int) -> None:
        squares = self.squares.index_select(0, slots) + grad.norm(dim=1, keepdim=True).square_() / grad.shape[1]
        self.squares.index_copy_(0, slots, squares)
        self.weights.index_add_(0, slots, grad.mul_(-lr / (squares.sqrt_() + EPS)))


class Adam:
    """As torch.optim.SparseAdam: a row's moments decay only when it is touched."""

    def __init__(self, table: Table, field: str) -> None:
        self.weights = table.arrays[field]
        self.means = table.arrays[f"{field}.means"] = table.zeros(self.weights.shape[1])
        self.squares = table.arrays[f"{field}.squares"] = table.zeros(self.weights.shape[1])

    def update(self, slots: Tensor, grad: Tensor, lr: float, step: int) -> None:
        means = self.means.index_select(0, slots).lerp_(grad, 1 - BETAS[0])
        squares = self.squares.index_select(0, slots).lerp_(grad.square_(), 1 - BETAS[1])
        self.means.index_copy_(0, slots, means)
        self.squares.index_copy_(0, slots, squares)
        size = lr * (1 - BETAS[1] ** step) ** 0.5 / (1 - BETAS[0] ** step)
        self.weights.index_add_(0, slots, means.div_(squares.sqrt_().add_(EPS)).mul_(-size))


def rule_for(field: Field, settings: TrainSettings) -> tuple[type[Adagrad | Adam], float]:
    """The optimizer and the learning rate of a field's role."""
    if field.role == "relation":
        return Adam, settings.relation_lr
    share = settings.space_lr_share if field.role == "residual" else 1.0
    return Adagrad if settings.optimizer == "adagrad" else Adam, settings.lr * share


def state_width(field: Field, settings: TrainSettings) -> int:
    """The numbers that its optimizer keeps for each row of a field."""
    return 1 if rule_for(field, settings)[0] is Adagrad else 2 * field.width


class TableOptimizer:
    def __init__(self, tables: Sequence[Table], settings: TrainSettings) -> None:
        self.rules: dict[Table, dict[str, tuple[Adagrad | Adam, float]]] = {table: {} for table in tables}
        for table, rules in self.rules.items():
            for name, field in table.fields.items():
                rule, lr = rule_for(field, settings)
                rules[name] = rule(table, name), lr

    def step(self, step: int, rate: float) -> None:
        """Make update number `step`, from 1, at a share `rate` of the learning rates. Collective."""
        for table, rules in self.rules.items():
            if touched := table.take_gradients():
                slots, gradients = touched
                for name, (rule, lr) in rules.items():
                    rule.update(slots, gradients[name], lr * rate, step)
