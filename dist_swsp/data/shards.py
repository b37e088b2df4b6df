"""Reads the records in Parquet shards, and checks them as they are read."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import VALUES, check_ids

WINDOW = 16_384  # samples of one of the loader's streams that are shuffled together


class Records:
    """Random access to runs of rows in Parquet files with integer columns, which `VALUES` may follow.

    Kernels check no bounds. `Dataset.shards` checks the footers against the vocabularies, and here each row group is
    checked against its footer.
    """

    def __init__(self, shards: Sequence[Path]) -> None:
        footers = {path: pq.read_metadata(path) for path in shards}
        self.groups = [(path, meta, i) for path, meta in footers.items() for i in range(meta.num_row_groups)]
        self.starts = [0, *accumulate(meta.row_group(i).num_rows for _, meta, i in self.groups)]
        self.width, self.window = len(set(self.groups[0][1].schema.names) - set(VALUES)), WINDOW
        self.group = lru_cache(maxsize=16)(self._read_group)  # a small dataset's streams share their row groups

    def __len__(self) -> int:
        return self.starts[-1]

    def read(self, start: int, stop: int) -> np.ndarray:
        """Read the rows from `start` up to `stop`."""
        first, last = bisect_right(self.starts, start) - 1, bisect_right(self.starts, stop - 1) - 1
        rows = np.concatenate([self.group(index) for index in range(first, last + 1)])
        return rows[start - self.starts[first] : stop - self.starts[first]]

    def blocks(self) -> Iterator[np.ndarray]:
        """Give all rows in order, a row group at a time."""
        return map(self._read_group, range(len(self.groups)))

    def values(self, name: str) -> np.ndarray | None:
        """Read a whole column of weights or times, or return None unless every shard has it."""
        if any(name not in footer.schema.names for _, footer, _ in self.groups):
            return None
        return np.concatenate([self._read_table(index)[name].to_numpy() for index in range(len(self.groups))])

    def body(self, rows: np.ndarray) -> Any:
        """Turn what `read` gave into the records themselves. Here those are the same, but lines of text differ."""
        return rows

    def join(self, first: Any, second: Any) -> Any:
        """Put two results of `body` end to end."""
        return np.concatenate([first, second])

    def _read_group(self, index: int) -> Any:
        return np.stack([column.to_numpy() for column in self._read_table(index).columns[: self.width]], axis=1)

    def _read_table(self, index: int) -> pa.Table:
        path, footer, group = self.groups[index]
        try:
            with pq.ParquetFile(path, metadata=footer, page_checksum_verification=True) as file:
                table = file.read_row_group(group, use_threads=False)
            if len(table) != footer.row_group(group).num_rows:
                raise ValueError("a row group does not have as many rows as the footer says.")
            self._check(table, footer.row_group(group))
        except (pa.ArrowException, OSError, ValueError) as error:
            raise UserError(f"{path} is damaged: {error}") from None
        return table

    def _check(self, table: pa.Table, footer: pq.RowGroupMetaData) -> None:
        for index, name in enumerate(table.column_names):
            if name not in VALUES:
                check_as_stated(name, table.column(index), footer.column(index))


class WeightedRecords(Records):
    """Gives each record one more column, with the bits of its weight. `weights_of` reads them."""

    def __init__(self, shards: Sequence[Path]) -> None:
        super().__init__(shards)
        self.width += 1

    def _read_group(self, index: int) -> Any:
        *ids, weights = (column.to_numpy() for column in self._read_table(index).columns[: self.width])
        return np.stack([*ids, weights.view(np.int32)], axis=1)


def weights_of(records: np.ndarray) -> np.ndarray:
    """Return the weights of some rows of `WeightedRecords`."""
    return records[:, -1].astype(np.int32).view(np.float32)


def check_as_stated(name: str, ids: pa.ChunkedArray, footer: pq.ColumnChunkMetaData) -> None:
    """Raise ValueError unless a column's ids are within the range that its footer states."""
    stated = footer.statistics
    if not (stated and stated.has_min_max):
        raise ValueError(f"the footer gives no range for each {name}.")
    check_ids(name, ids, stated.min, stated.max)
