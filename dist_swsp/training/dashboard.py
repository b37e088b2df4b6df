"""Writes what TensorBoard shows. Steps only add to counters on the device, which the ranks sum for each point."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from dist_swsp.core.batch import Batch
from dist_swsp.model.gate import Routing
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ops.rows import joined
from dist_swsp.tasks.problem import Problem
from dist_swsp.training.learner import Outcome

PENDING = 2**15  # samples


class Dashboard:
    """Counts losses, loads and traffic, and writes them to TensorBoard if it has a folder.

    All ranks must call the `write` methods together.
    """

    def __init__(self, folder: Path | None, model: SwitchSpaces, problem: Problem, step: int, seconds: float) -> None:
        self.model, self.problem, self.group = model, problem, model.group
        self.writer = None
        if folder and self.group.rank == 0:
            from torch.utils.tensorboard import SummaryWriter  # slow to import

            self.writer = SummaryWriter(folder, purge_step=step + 1)  # hides what a killed run wrote after `step`
        self.labels = [f"{index}_{space}" for index, space in enumerate(model.spaces)]
        self.routes_RN = torch.zeros(model.n_relations, model.n, dtype=torch.int64, device=self.group.device)
        self.totals = torch.zeros(model.n + self.group.size + 2, dtype=torch.float64)  # for the summary
        self.pending: list[tuple[Tensor, ...]] = []
        self._restart(seconds)

    def add(self, batch: Batch, outcome: Outcome) -> None:
        """Count one training step."""
        routing = outcome.routing
        self.pending.append(
            (batch.relations, routing.spaces_BK, outcome.ranks_BK, routing.totals_2N, outcome.loss, outcome.balance)
        )
        self.steps += 1
        self.samples += batch.size
        # A CPU counts many small steps together, which is faster. A GPU's next step may overwrite this one's outcome.
        if not batch.relations.is_cpu or len(self.pending) * batch.size >= PENDING:
            self._count()

    def mean_loss(self) -> float:
        """Return the mean loss of the steps since the last point was written."""
        self._count()
        return self.losses[0].item() / self.steps

    def _count(self) -> None:
        if not self.pending:
            return
        columns, self.pending = list(zip(*self.pending, strict=True)), []
        relations, spaces_BK, ranks_BK = map(joined, columns[:3])
        totals_2N, *losses = (torch.stack(column).sum(0) for column in columns[3:])
        ones = self.routes_RN.new_ones(spaces_BK.numel())
        self.routes_RN.view(-1).scatter_add_(0, spaces_BK.add(relations[:, None], alpha=self.model.n).flatten(), ones)
        self.loads.view(-1).scatter_add_(0, spaces_BK.add(ranks_BK, alpha=self.model.n).flatten(), ones)
        self.importance_N += totals_2N[0]
        self.losses += torch.stack(losses)

    @torch.no_grad()
    def write_training(self, step: int, rate: float, seconds: float, last: Routing) -> None:
        """Write the means since the last call, and the entropy of the `last` routing. `seconds` is the time so far."""
        self._count()
        sent = self.losses.new_tensor([self.group.bytes_sent - self.bytes_before])
        entropy = torch.stack([torch.special.entr(last.probabilities()).sum(), sent.new_tensor(len(last.spaces_BK))])
        counters = [self.loads.sum(0).float(), self.importance_N, self.loads.sum(1).float(), entropy, sent]
        load, importance, by_rank, entropy, sent = self.group.sum(torch.cat(counters)).split(list(map(len, counters)))
        self.totals += torch.cat([load, by_rank, sent, sent.new_tensor([self.steps])]).cpu()
        points = {
            "train/loss": self.losses[0] / self.steps,
            "train/balance_loss": self.losses[1] / self.steps,
            "train/learning_rate_share": rate,
            "train/samples_per_s": self.samples / (seconds - self.seconds_before),
            "train/bytes_exchanged_per_step": sent / self.steps,
            "balance/max_to_mean_per_space": _max_to_mean(load),
            "balance/max_to_mean_per_rank": _max_to_mean(by_rank),
            "balance/gate_entropy": entropy[0] / entropy[1],
        }
        for space, (label, curvature) in enumerate(zip(self.labels, self.model.curvatures(), strict=True)):
            points[f"load/{label}"] = load[space] / load.sum()
            points[f"importance/{label}"] = importance[space] / importance.sum()
            points[f"curvature/{label}"] = curvature
        self._write(points, step)
        self._restart(seconds)

    def write_metrics(self, split: str, metrics: Mapping[str, float], step: int) -> None:
        self._write({f"{split}/{name}": value for name, value in metrics.items() if name != "queries"}, step)
        self.skip_traffic()

    def skip_traffic(self) -> None:
        """Leave the bytes sent since the last point out of the steps' traffic, as after an evaluation."""
        self.bytes_before = self.group.bytes_sent

    def write_routes(self, step: int) -> None:
        """Draw which spaces each relation's samples went to since the last picture."""
        routes_RN = self.group.sum(self.routes_RN).cpu()
        if self.writer and self.model.gated and self.problem.relation_vocabulary and routes_RN.any():
            from dist_swsp.training.pictures import draw_routes  # matplotlib is slow to import

            picture = draw_routes(routes_RN.float().numpy(), self.problem, self.labels, self.model.k)
            self.writer.add_image("routing/relation_to_space", picture, step, dataformats="HWC")
        self.routes_RN.zero_()

    def summary(self) -> dict[str, float]:
        """Return the balance and the traffic of all the steps that this job made."""
        load, by_rank, sent, steps = self.totals.split([self.model.n, self.group.size, 1, 1])
        figures = {
            "max_to_mean_per_space": _max_to_mean(load),
            "max_to_mean_per_rank": _max_to_mean(by_rank),
            "bytes_exchanged_per_step": sent / steps,
        }
        return {name: float(value) for name, value in figures.items()} if steps else {}

    def close(self) -> None:
        if self.writer:
            self.writer.close()

    def _write(self, points: Mapping[str, Tensor | float], step: int) -> None:
        if self.writer:
            for name, value in points.items():
                self.writer.add_scalar(name, float(value), step)

    def _restart(self, seconds: float) -> None:
        self.loads = self.routes_RN.new_zeros(self.group.size, self.model.n)  # samples by rank and space
        sums = torch.zeros(self.model.n + 2, dtype=torch.float32, device=self.group.device)
        self.importance_N, self.losses = sums.split([self.model.n, 2])
        self.steps = self.samples = 0
        self.seconds_before, self.bytes_before = seconds, self.group.bytes_sent


def _max_to_mean(loads: Tensor) -> Tensor:
    return loads.max() / loads.mean()
