"""Sharded checkpoints of plain .npy files, which any layout can load and which run no code.

`step-N/<part>.<array>.<i>-of-<n>.npy` holds rows i, i + n, i + 2n, ... of one array of one part of a table.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dist_swsp.errors import UserError
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.table import Table
from dist_swsp.storage import read_versioned, write_json

FORMAT = 1
BLOCK = 2**20  # numbers checked or loaded at a time


def steps(root: Path) -> list[int]:
    """The steps of the complete checkpoints under `root`, oldest first."""
    return sorted(int(found[1]) for path in root.glob("step-*") if (found := re.fullmatch(r"step-(\d+)", path.name)))


def folder(root: Path, step: int) -> Path:
    return root / f"step-{step}"


def read_state(source: Path) -> dict[str, Any]:
    return read_versioned(source / "state.json", FORMAT)


def save(
    target: Path, tables: Sequence[Table], replicated: Mapping[str, Tensor], state: Mapping[str, Any], group: Group
) -> None:
    """Each rank writes its rows. The folder appears only when all have, and never with a NaN in it. Collective."""
    scratch = target.with_name(f".{target.name}.partial")

    def write_share() -> None:
        for name, values in _share(tables, replicated if group.rank == 0 else {}, group.rank):
            if not all(block.isfinite().all() for block in values.flatten().split(BLOCK)):
                raise UserError(f"{name} holds a NaN or an infinity, so {target.name} was not saved.")
            with (scratch / f"{name}.npy").open("wb") as file:
                np.save(file, values.detach().cpu().numpy())
                file.flush()
                os.fsync(file.fileno())

    def start() -> None:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)

    def finish() -> None:
        shards = {part.name: len(part.owners) for table in tables for part in table.parts}
        write_json(scratch / "state.json", {"format": FORMAT, **state, "shards": shards})
        scratch.rename(target)

    group.once(start)
    try:
        group.each(write_share)
        group.once(finish)
    except (UserError, OSError):
        shutil.rmtree(scratch, ignore_errors=True)
        raise


def remove(target: Path) -> None:
    """Delete a checkpoint, first taking away the name that says it is complete."""
    shutil.rmtree(target.rename(target.with_name(f".{target.name}.partial")))


@torch.no_grad()
def load(source: Path, tables: Sequence[Table], replicated: Mapping[str, Tensor]) -> None:
    """Fill this rank's rows of every array that the tables have, a block at a time."""
    shards = read_state(source)["shards"]
    for name, values in replicated.items():
        values.copy_(torch.from_numpy(np.array(_open(source / f"{name}.npy", values.shape))))
    for table in tables:
        for array in table.arrays:
            for part, values in table.shards(array):
                held, count, width = part.held_by(table.group.rank), shards[part.name], values.shape[1]
                step = max(BLOCK // width, 1)
                for start in range(0, len(held), step):
                    span = held[start : start + step]
                    rows = np.arange(span.start, span.stop, span.step)
                    block = np.empty((len(rows), width), np.float32)
                    for index in np.unique(rows % count):
                        path = source / f"{part.name}.{array}.{index}-of-{count}.npy"
                        here = rows % count == index
                        block[here] = _open(path, (len(range(index, part.rows, count)), width))[rows[here] // count]
                    values[start : start + step] = torch.from_numpy(block)


def _share(tables: Sequence[Table], replicated: Mapping[str, Tensor], rank: int) -> Iterator[tuple[str, Tensor]]:
    yield from replicated.items()
    for table in tables:
        for array in table.arrays:
            for part, values in table.shards(array):
                yield f"{part.name}.{array}.{part.owners.index(rank)}-of-{len(part.owners)}", values


def _open(path: Path, shape: Sequence[int]) -> np.ndarray:
    """Map a file. Its pages leave this process's memory when the result is dropped."""
    try:
        stored = np.load(path, mmap_mode="r")
    except (ValueError, OSError, EOFError) as error:
        raise UserError(f"The checkpoint file {path} is missing or damaged: {error}") from None
    if stored.shape != tuple(shape):
        raise UserError(f"{path} has shape {stored.shape}, but the run's settings and data need {tuple(shape)}.")
    return stored
