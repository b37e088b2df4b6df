"""A bundle's tables, which are .npy files of shape [parts, rows, width]. A part is, for example, one space's vectors.

A quantised table holds int8. Each of its rows is multiplied by a number from `<name>.scales.npy`.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import batched, pairwise
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np

from dist_swsp.core.errors import UserError
from dist_swsp.core.scoring import Lists

GATHERED = 2**18  # numbers of the lists' members that are read at a time
LEVELS = 127  # on each side of zero


@dataclass(frozen=True)
class Rows:
    """One part of a table, mapped from its file."""

    values: np.ndarray
    scales: np.ndarray | None

    def take(self, index: np.ndarray | slice) -> np.ndarray:
        """Return some rows as float32. The result may be a read-only view of the file."""
        if self.scales is None:
            return self.values[index]
        rows = self.values[index].astype(np.float32)
        rows *= self.scales[index]
        return rows

    def pooled(self, lists: Lists) -> np.ndarray:
        """Return each list's weighted sum of rows. Lists of one length are summed together, by matrix products."""
        if lists.offsets is None or lists.weights is None:
            return self.take(lists.ids)
        weights = lists.weights.astype(np.float32, copy=False)
        weights = weights if self.scales is None else weights * self.scales[lists.ids, 0]
        sums, most = np.zeros((len(lists), self.values.shape[1]), np.float32), max(GATHERED // self.values.shape[1], 1)
        for length, alike in grouped(np.diff(lists.offsets)):
            for members in batched(range(length), most, strict=False):
                for start in range(0, len(alike), count := most // len(members)):
                    some = alike[start : start + count]
                    places = lists.offsets[some, None] + np.arange(members[0], members[-1] + 1)
                    rows = self.values.take(lists.ids[places], axis=0).astype(np.float32, copy=False)
                    sums[some] += (weights[places][:, None] @ rows)[:, 0]
        return sums


@dataclass(frozen=True)
class Table:
    """A stored table."""

    values: np.ndarray
    scales: np.ndarray | None

    @classmethod
    def open(cls, folder: Path, name: str, shape: Sequence[int], quantised: bool) -> Self:
        """Map a table's files, and check that they have this shape."""
        values, *scales = (_mapped(*file) for file in _files(folder, name, shape, quantised))
        return cls(values, scales[0] if scales else None)

    def part(self, number: int) -> Rows:
        return Rows(self.values[number], None if self.scales is None else self.scales[number])


def write_table(folder: Path, name: str, shape: Sequence[int], quantised: bool, blocks: Iterable[np.ndarray]) -> None:
    """Write a table from blocks of its rows, which go through one part after another."""
    with ExitStack() as stack:
        files = [stack.enter_context(_created(*file)) for file in _files(folder, name, shape, quantised)]
        for rows in blocks:
            if not np.isfinite(rows).all():
                raise UserError(f"The model's table {name} holds a NaN or an infinity, so it cannot be exported.")
            for file, values in zip(files, _quantised(rows) if quantised else [rows.astype("<f4")], strict=True):
                file.write(values.tobytes())


def grouped(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct key, none of which is negative, with the places at which it occurs."""
    order = keys.argsort(kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1)).tolist()
    for start, stop in pairwise([*starts, len(keys)]):
        yield int(keys[order[start]]), order[start:stop]


def _quantised(rows: np.ndarray) -> list[np.ndarray]:
    scales = np.maximum(abs(rows).max(1, keepdims=True) / LEVELS, np.finfo(np.float32).tiny)
    return [np.rint(rows / scales).astype(np.int8), scales.astype("<f4")]


def _files(folder: Path, name: str, shape: Sequence[int], quantised: bool) -> list[tuple[Path, tuple[int, ...], str]]:
    """List the path, the shape and the type of each file of a table."""
    values = folder / f"{name}.npy", tuple(shape), "|i1" if quantised else "<f4"
    return [values, (folder / f"{name}.scales.npy", (*shape[:2], 1), "<f4")] if quantised else [values]


@contextmanager
def _created(path: Path, shape: tuple[int, ...], dtype: str) -> Iterator[BinaryIO]:
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
        yield file


def _mapped(path: Path, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    try:
        stored = np.load(path, mmap_mode="r")
        if (stored.shape, stored.dtype) != (shape, dtype):
            raise ValueError(f"it holds {stored.dtype} {stored.shape}, not {np.dtype(dtype)} {shape}")
    except (ValueError, OSError, EOFError) as error:
        raise UserError(f"{path} is missing or damaged ({error}). Export the bundle again.") from None
    return np.asarray(stored)  # a plain array is quicker to index than a memmap
