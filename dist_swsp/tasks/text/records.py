"""Reads shards of examples, whose rows are lists."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dist_swsp.data.shards import WINDOW, Records, check_as_stated
from dist_swsp.tasks.text import examples


class ExampleRecords(Records):
    """Gives the loader row numbers to shuffle, and fetches the examples of a batch by those numbers."""

    def __init__(self, shards: Sequence[Path]) -> None:
        super().__init__(shards)
        self.width, self.window = 1, min(WINDOW, 2 * int(np.diff(self.starts).max()))

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return the numbers of a range of rows, which stand for the rows until `body` fetches them."""
        return np.arange(start, stop)[:, None]

    def body(self, rows: np.ndarray) -> pa.Table:
        """Fetch the examples with these row numbers, reading only the row groups that hold them."""
        starts, numbers = np.array(self.starts), rows[:, 0]
        group = starts.searchsorted(numbers, side="right") - 1
        needed = np.bincount(group, minlength=len(self.groups)) > 0
        unread = (np.diff(starts) * ~needed).cumsum()
        tables = [self.group(index) for index in np.flatnonzero(needed).tolist() or [0]]
        return pa.concat_tables(tables).take(numbers - unread[group])

    def join(self, first: pa.Table, second: pa.Table) -> pa.Table:
        return pa.concat_tables([first, second])

    def _read_group(self, index: int) -> pa.Table:
        return self._read_table(index)

    def _check(self, table: pa.Table, footer: pq.RowGroupMetaData) -> None:
        examples.check(table)
        check_as_stated("feature", pc.list_flatten(table["features"]), footer.column(0))
