"""Estimates what each rank will hold and send, before anything is allocated. It assumes that routing is even."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import torch
from tabulate import tabulate

from dist_swsp.config.settings import Settings, TrainSettings
from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import Dataset
from dist_swsp.data.sampling import count_negatives
from dist_swsp.model.losses import loss_named
from dist_swsp.model.paper_gate import PaperGate
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.room import grown
from dist_swsp.parallel.table import Table
from dist_swsp.tasks.problem import Problem
from dist_swsp.tasks.registry import problem_for
from dist_swsp.training.optimizers import state_width

FLOAT = 4  # bytes
MESSAGE_COPIES = 4  # of the rows that a rank fetches, and then of their gradients
# How many float32 copies of its scores and of its vectors a step holds for each sample in a space, and what the
# loader and the ranker take besides. These round up what was measured on a CPU.
SCORE_COPIES, VECTOR_COPIES, BUFFERS = 20, 24, 2**27
GATE_COPIES = 18  # of a query in each space: three vectors, each read, joined and convolved, with their gradients
GATE_WEIGHT_COPIES = 6  # the weights, their two moments, their gradient, and the pieces that make it
SHAPES_ONLY = torch.device("meta")  # its tensors take no memory


@dataclass(frozen=True)
class Share:
    """The memory and the traffic of one rank."""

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
    draws = bool(settings.model.grown and problem.focus and settings.data.single_targets)
    negatives = count_negatives(problem.candidates, settings)
    shares = [_share(model, settings.train, negatives, draws, rank) for rank in range(ranks)]
    more = problem.extra_memory(model, samples) + problem.feature_memory(model, samples)
    if isinstance(model.gate, PaperGate):  # the paper's gates read every space
        more += FLOAT * samples * GATE_COPIES * sum(space.dim for space in model.spaces)
    return [replace(share, working=share.working + more) for share in shares]


def product_flops(problem: Problem) -> float:
    """Count the operations in a sample's matrix products. Each is made once forwards and twice backwards.

    With a focus, all negatives are scored once more, and only those that were drawn have a backward pass.
    """
    model = problem.new_model(Group(device=SHAPES_ONLY))
    active = (model.n if model.router.by_pair else model.k) * sum(space.dim for space in model.spaces) / model.n
    negatives = count_negatives(problem.candidates, problem.settings)
    passes = negatives + 3 * problem.focus if problem.focus else 3 * negatives
    return 2 * (active * passes + 3 * model.gate.work * model.gated)


def _share(model: SwitchSpaces, settings: TrainSettings, negatives: int, draws: bool, rank: int) -> Share:
    """`draws` says whether the spaces read only the negatives that their samples draw."""
    assert settings.batch_size, "the settings are resolved"
    k, ranks, trunk = model.n if model.router.by_pair else model.k, model.group.size, model.trunk
    local, relations = settings.batch_size / ranks, model.n_relations
    scored = local * k / model.n  # in each space

    def fetched(table: Table, rows: float) -> float:
        """Count the numbers that travel for some rows drawn evenly from a table: each row once, with padding."""
        mean = -table.rows * math.expm1(-rows / max(table.rows, 1)) / ranks  # distinct rows from one owner
        fullest = math.ceil(mean + math.sqrt(mean))  # it sets the capacity of all messages
        return ranks * min(grown(0, fullest), table.slots) * table.width

    numbers = fetched(trunk.table, 2 * local + negatives + min(relations, local) * trunk.gated)
    score_copies = SCORE_COPIES if model.router.by_pair else 2
    floats = local * (negatives * score_copies * k + trunk.width * 4 + model.n * SCORE_COPIES)
    for stack in model.stacks:
        spaces = len(stack.ids)
        read = scored * settings.focus if draws else negatives  # by each space
        copies = VECTOR_COPIES + 3 * settings.focus  # a GPU gathers the drawn negatives
        numbers += fetched(stack.entities, spaces * (2 * scored + read)) + fetched(stack.relations, spaces * scored)
        floats += spaces * (scored * (SCORE_COPIES * negatives + copies * stack.dim) + 8 * read * stack.dim)
    floats += MESSAGE_COPIES * numbers * (ranks > 1)
    sent = 2 * FLOAT * numbers * (ranks - 1) / ranks  # rows, and their gradients

    stored = sum(
        len(range(rank, part.rows, ranks))
        * sum(field.width + state_width(field, settings) for field in table.fields.values())
        for table in model.tables
        for part in table.parts
    )
    gate = FLOAT * GATE_WEIGHT_COPIES * max(sum(weights.numel() for weights in model.parameters()), model.gate.work)
    return Share(FLOAT * stored, round(FLOAT * floats) + gate + BUFFERS, round(sent), gate)


def describe(settings: Settings, shares: list[Share]) -> str:
    """Return the plan as the table that `--dry-run` prints."""
    rows: list[tuple[str, ...]] = [("rank", "    tables", "   working", "    memory", "sent per step")]
    rows += [(str(rank), *map(size, (s.tables, s.working, s.memory, s.sent))) for rank, s in enumerate(shares)]
    # The headings are an ordinary row, so that their spaces set the columns' widths.
    table = tabulate(rows, tablefmt="plain", colalign=["right"] * 5, disable_numparse=True, preserve_whitespace=True)
    checkpoint = size(sum(share.tables for share in shares))
    return (
        f"{table}\nEach rank holds an equal share of every table, with its optimizer state."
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
            changes += ["set train.optimizer=adagrad"] * (settings.train.optimizer in ("adam", "rmsprop"))
        raise UserError(
            f"This job needs {size(tables[where])} for tables and about {size(working[where])} to work in on {where}, "
            f"which has {size(free[where])} free. To fit, {', or '.join(changes)}. Try it with --dry-run --ranks N."
        )


def size(count: float) -> str:
    """Format a number of bytes, as in "1.5 GiB"."""
    power = min(max(int(count).bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
