"""Estimates what each rank will hold and send, before anything is allocated. It assumes that routing is even."""

from collections import Counter
from dataclasses import dataclass, replace

import torch
from tabulate import tabulate

from dist_swsp.config.settings import Settings, TrainSettings
from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import Dataset
from dist_swsp.data.sampling import count_negatives
from dist_swsp.model.losses import loss_named
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.table import Table
from dist_swsp.tasks.problem import Problem
from dist_swsp.tasks.registry import problem_for
from dist_swsp.training.optimizers import state_width

FLOAT, ID = 4, 8  # bytes
# How many float32 copies of its scores and of its vectors a step holds for each sample in a space, and what the
# loader and the ranker take besides. These round up what was measured on a CPU.
SCORE_COPIES, VECTOR_COPIES, BUFFERS = 20, 24, 2**27
GATE_COPIES = 18  # of a query in each space: three vectors, each read, joined and convolved, with their gradients
GATE_WEIGHT_COPIES = 6  # the weights, their two moments, their gradient, and the pieces that make it
SHAPES_ONLY = torch.device("meta")  # its tensors take no memory


@dataclass(frozen=True)
class Share:
    """The memory and the traffic of one rank."""

    spaces: dict[int, int]  # each space that the rank holds, and the number of ranks that share it
    tables: int  # bytes, with their optimizer state
    working: int  # bytes
    sent: int  # bytes per step
    gate: int  # the working bytes that its copy of the gate takes

    @property
    def memory(self) -> int:
        return self.tables + self.working


def plan(settings: Settings, dataset: Dataset, ranks: int) -> list[Share]:
    """Estimate each rank's memory and traffic for a job on this many ranks."""
    problem = problem_for(settings, dataset)
    model, samples = problem.new_model(Group(size=ranks, device=SHAPES_ONLY)), (settings.train.batch_size or 0) // ranks
    shares = [_share(model, settings.train, count_negatives(problem.candidates, settings), r) for r in range(ranks)]
    more = problem.extra_memory(model, samples)
    if model.gated and not model.trunk.gated:  # the paper's gates read every space
        more += FLOAT * samples * GATE_COPIES * sum(space.dim for space in model.spaces)
    return [replace(share, working=share.working + more) for share in shares]


def product_flops(problem: Problem) -> float:
    """Count the operations in a sample's matrix products. Each is made once forwards and twice backwards."""
    model = problem.new_model(Group(device=SHAPES_ONLY))
    active = (model.n if model.router.by_pair else model.k) * sum(space.dim for space in model.spaces) / model.n
    return 6 * (active * count_negatives(problem.candidates, problem.settings) + model.gate.work * model.gated)


def _share(model: SwitchSpaces, settings: TrainSettings, negatives: int, rank: int) -> Share:
    def lookup_bytes(table: Table, rows: float, owners: int) -> float:
        """Ids and gradients go to other owners, and as many rows are served to them."""
        return rows * (owners - 1) / owners * (ID + 2 * FLOAT * table.width)

    assert settings.batch_size, "the settings are resolved"
    k = model.n if model.router.by_pair else model.k
    ranks, pairs = model.group.size, settings.batch_size * k  # of a sample and a space
    local, relations, trunk = settings.batch_size / ranks, model.n_relations, model.trunk
    spaces = {space: len(owners) for space, owners in enumerate(model.owners) if rank in owners}
    scored = {space: pairs / model.n / owners for space, owners in spaces.items()}

    carried = FLOAT * (2 * trunk.width * bool(model.settings.trunk) + 1 + negatives)  # bases and scores
    leaving = local * k * (1 - sum(scored.values()) / pairs)
    sent = leaving * (4 * ID + carried) + sum(scored.values()) * (ranks - 1) / ranks * carried
    if trunk.table.fields:
        sent += lookup_bytes(trunk.table, 2 * local + negatives + min(relations, local) * trunk.gated, ranks)
    score_copies = SCORE_COPIES if model.router.by_pair else 2
    floats = local * (negatives * score_copies * k + trunk.width * 4 + model.n * SCORE_COPIES)
    for stack in model.stacks:
        for space in set(stack.ids) & set(spaces):
            sent += lookup_bytes(stack.entities, 2 * scored[space] + negatives, spaces[space])
            sent += lookup_bytes(stack.relations, min(relations, scored[space]), spaces[space])
            floats += scored[space] * (SCORE_COPIES * negatives + VECTOR_COPIES * stack.dim) + 8 * negatives * stack.dim

    stored = sum(
        len(part.held_by(rank)) * sum(field.width + state_width(field, settings) for field in table.fields.values())
        for table in model.tables
        for part in table.parts
    )
    gate = FLOAT * GATE_WEIGHT_COPIES * max(sum(weights.numel() for weights in model.parameters()), model.gate.work)
    return Share(spaces, FLOAT * stored, round(FLOAT * floats) + gate + BUFFERS, round(sent), gate)


def describe(settings: Settings, shares: list[Share]) -> str:
    """Return the plan as the table that `--dry-run` prints."""
    names = settings.model.signature
    rows: list[tuple[str, ...]] = [("rank", "    tables", "   working", "    memory", "sent per step", "spaces")]
    for rank, share in enumerate(shares):
        spaces = [f"{i}_{names[i]}" + (f"/{owners}" if owners > 1 else "") for i, owners in share.spaces.items()]
        rows.append((str(rank), *map(size, (share.tables, share.working, share.memory, share.sent)), " ".join(spaces)))
    # The headings are an ordinary row, so that their spaces set the columns' widths.
    table = tabulate(rows, tablefmt="plain", colalign=["right"] * 5, disable_numparse=True, preserve_whitespace=True)
    checkpoint = size(sum(share.tables for share in shares))
    return (
        f"{table}\nTables include optimizer state and an equal share of the trunk. /n marks a space split over n ranks."
        f"\nThe batch is {settings.train.batch_size:,} samples, and a checkpoint takes {checkpoint}."
    )


def require_fit(settings: Settings, shares: list[Share], memories: list[tuple[str, int]]) -> None:
    """Raise a UserError with advice if the plan does not fit. `memories` has each rank's device and its free bytes."""
    tables, working, free = Counter[str](), Counter[str](), dict(memories)
    for share, (where, _) in zip(shares, memories, strict=True):
        tables[where] += share.tables
        working[where] += share.working
    for where in free:
        if tables[where] + working[where] <= free[where]:
            continue
        if shares[0].gate > min(free[where], (tables[where] + working[where]) / 2):
            changes = [f"shrink the gate ({size(shares[0].gate)} on every rank) with fewer or smaller model.spaces"]
            changes += ["set model.gate_input=query"] * (settings.model.gate_input in ("spaces", "pair"))
        elif working[where] > tables[where]:
            scored = "train.loss" if loss_named(settings.train.loss).exhaustive else "train.negatives"
            changes = ["lower train.batch_size", f"change {scored}"]
        else:
            needed = -(-tables.total() // max(free[where] - working[where], free[where] // 2))
            changes = [f"use at least {needed} such hosts or devices", "choose fewer or smaller model.spaces"]
            changes += ["set train.optimizer=adagrad"] * (settings.train.optimizer == "adam")
        raise UserError(
            f"This job needs {size(tables[where])} for tables and about {size(working[where])} to work in on {where}, "
            f"which has {size(free[where])} free. To fit, {', or '.join(changes)}. Try it with --dry-run --ranks N."
        )


def size(count: float) -> str:
    """Format a number of bytes, as in "1.5 GiB"."""
    power = min(max(int(count).bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
