"""Sharded checkpoints of plain .npy files, which any layout can load and which run no code.

`step-N/<part>.<array>.<i>-of-<n>.npy` holds rows i, i + n, i + 2n, ... of one array of one part of a table.
"""

import io
import re
import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dist_swsp.core.errors import UserError
from dist_swsp.core.storage import read_versioned, scratch_name, sync, write_json
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.table import Part, Table

FORMAT = 2
STATE = r"\.(means|squares|exp_avg|exp_avg_sq)\b"  # in the names of the optimizer's arrays
BLOCK = 2**20  # numbers checked, written or loaded at a time
SYNC_EVERY = 64  # blocks; one wait for a whole large file would look like a stall


def steps(root: Path) -> list[int]:
    """List the steps of the complete checkpoints under `root`, oldest first."""
    return sorted(int(found[1]) for path in root.glob("step-*") if (found := re.fullmatch(r"step-(\d+)", path.name)))


def folder(root: Path, step: int) -> Path:
    return root / f"step-{step}"


def save(
    target: Path,
    tables: Sequence[Table],
    replicated: Mapping[str, Tensor],
    progress: Mapping[str, Any],
    group: Group,
    owner: str | None = None,
) -> None:
    """Write a checkpoint. All ranks must call it together, and each writes its own rows.

    The folder appears only when all have done so, and never with a NaN in it.
    If this step was saved before, the weights are the same, and only its `progress` is replaced. The `owner` is
    the id by which a run knows its own checkpoints.
    """
    state = {"format": FORMAT, "owner": owner, "progress": progress}
    if group.once(target.exists):
        group.once(lambda: write_json(target / "state.json", Checkpoint(target).state | {"progress": progress}))
        return

    def write_share() -> dict[str, int]:
        scratch.mkdir(parents=True, exist_ok=True)
        arrays = _share(tables, replicated if group.rank == 0 else {}, group.rank)
        return {name: _write(scratch / f"{name}.npy", values.detach(), group) for name, values in arrays}

    def finish() -> None:
        shards = {part.name: group.size for table in tables for part in table.parts}
        write_json(scratch / "state.json", state | {"shards": shards, "crc32": checksums})
        sync(scratch)
        sync(scratch.rename(target).parent)

    scratch = group.once(lambda: scratch_name(target))  # its own, in case ranks of a killed job are still writing
    try:
        checksums = {name: crc for share in group.each(write_share) for name, crc in share.items()}
        group.once(finish)
    except (UserError, OSError) as error:
        shutil.rmtree(scratch, ignore_errors=True)
        raise UserError(f"{target} could not be saved, and earlier checkpoints are intact: {error}") from None


class Checkpoint:
    """A stored checkpoint, which is read a block at a time."""

    def __init__(self, path: Path) -> None:
        self.path, self.state = path, read_versioned(path / "state.json", FORMAT)
        self.progress: dict[str, Any] = self.state["progress"]

    def verify(self, group: Group, only_weights: bool = False) -> None:
        """Check every file against its checksum, or all but the optimizer's state. All ranks share the work."""
        checked = [item for item in self.state["crc32"].items() if not (only_weights and re.search(STATE, item[0]))]

        def verify_share() -> None:
            for name, expected in checked[group.rank :: group.size]:
                path, found = self.path / f"{name}.npy", 0
                try:
                    with path.open("rb") as file:
                        while block := file.read(4 * BLOCK):
                            found = zlib.crc32(block, found)
                            group.tick()
                except OSError as error:
                    raise self._damage(path, error) from None
                if found != expected:
                    raise self._damage(path, "its checksum differs")

        group.each(verify_share)

    def load(self, tables: Sequence[Table], replicated: Mapping[str, Tensor]) -> None:
        """Fill this rank's rows of every array that the tables have, a block at a time."""
        self._load_replicated(replicated)
        for table in tables:
            for array in table.arrays:
                for part, values in table.shards(array):
                    held, step = part.held_by(table.group), max(BLOCK // values.shape[1], 1)
                    for start in range(0, len(held), step):
                        span = held[start : start + step]
                        rows = np.arange(span.start, span.stop, span.step)
                        values[start : start + step] = torch.from_numpy(self.rows(part, array, values.shape[1], rows))
                        table.group.tick()

    def attach(self, tables: Sequence[Table], replicated: Mapping[str, Tensor]) -> None:
        """Have one process's tables read rows from the files whenever they are looked up, and hold none."""
        self._load_replicated(replicated)
        for table in tables:
            table.read = partial(self._read, table)

    @torch.no_grad()
    def _load_replicated(self, replicated: Mapping[str, Tensor]) -> None:
        for name, values in replicated.items():
            values.copy_(torch.from_numpy(np.array(self._open(name, values.shape))))

    def _read(self, table: Table, field: str, ids: Tensor) -> Tensor:
        parts, rows = (index.cpu().numpy() for index in table.locate(ids))
        width = table.fields[field].width
        found = np.empty((len(ids), width), np.float32)
        for part, places in _grouped(parts):
            found[places] = self.rows(table.parts[part], field, width, rows[places])
        return torch.from_numpy(found).to(ids.device)

    def rows(self, part: Part, array: str, width: int, rows: np.ndarray) -> np.ndarray:
        """Read some rows of one array, from whichever shards hold them."""
        count, found = self.state["shards"][part.name], np.empty((len(rows), width), np.float32)
        for shard, places in _grouped(rows % count):
            stored = self._open(f"{part.name}.{array}.{shard}-of-{count}", (len(range(shard, part.rows, count)), width))
            found[places] = stored[rows[places] // count]
        return found

    def _open(self, name: str, shape: Sequence[int]) -> np.ndarray:
        """Map a file. Its pages leave this process's memory when the result is dropped."""
        path = self.path / f"{name}.npy"
        try:
            stored = np.load(path, mmap_mode="r")
        except (ValueError, OSError, EOFError) as error:
            raise self._damage(path, error) from None
        if stored.shape != tuple(shape):
            raise UserError(f"{path} has shape {stored.shape}, but the run's settings and data need {tuple(shape)}.")
        return stored

    def _damage(self, path: Path, cause: object) -> UserError:
        return UserError(f"{path} is missing or damaged ({cause}). Restore it, or remove {self.path} to use another.")


def _grouped(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Give each distinct key with the positions at which it occurs."""
    order = keys.argsort(kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


def _share(tables: Sequence[Table], replicated: Mapping[str, Tensor], rank: int) -> Iterator[tuple[str, Tensor]]:
    yield from replicated.items()
    for table in tables:
        for array in table.arrays:
            for part, values in table.shards(array):
                yield f"{part.name}.{array}.{rank}-of-{table.group.size}", values


def _write(path: Path, values: Tensor, group: Group) -> int:
    """Write an array in blocks, so that a GPU's share need not fit in the host's memory. Returns the file's CRC-32."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": tuple(values.shape)})
    checksum = zlib.crc32(header.getvalue())
    with path.open("wb") as file:
        file.write(header.getvalue())
        for count, block in enumerate(values.flatten().split(BLOCK), 1):
            numbers = block.cpu().numpy().astype("<f4", copy=False)
            if not np.isfinite(numbers).all():
                raise UserError(f"{path.stem} holds a NaN or an infinity.")
            file.write(numbers.data)
            checksum = zlib.crc32(numbers.data, checksum)
            if count % SYNC_EVERY == 0:
                sync(path)
            group.tick()
    sync(path)
    return checksum
