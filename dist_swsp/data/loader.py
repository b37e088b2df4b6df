"""Streams shuffled samples from Parquet shards in bounded memory, in an order that no layout changes.

An epoch's samples are cut into STREAMS contiguous runs. Each run is read window by window, in a random order and
shuffled within each window. Position p of the epoch is the next sample of stream p % STREAMS, so a batch mixes all of
them. A rank reads only the streams that it was dealt.
"""

from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import accumulate, count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import check_ids
from dist_swsp.ops import keyed
from dist_swsp.ops.compiler.jit import Array, kernel

STREAMS = 64
WINDOW = 16_384  # samples of one stream that are shuffled together


class Samples(NamedTuple):
    """One rank's share of a global batch."""

    records: Any  # an array [samples, columns], or a table if they are lines of text
    variants: np.ndarray  # which of its record's samples each one is, such as a triple's direction
    positions: np.ndarray  # in the global batch
    size: int  # of the global batch


class Records:
    """Random access to runs of rows in Parquet files with integer columns.

    Kernels check no bounds. `Dataset.shards` checks the footers against the vocabularies, and here each row group is
    checked against its footer.
    """

    def __init__(self, shards: Sequence[Path]) -> None:
        footers = {path: pq.read_metadata(path) for path in shards}
        self.groups = [(path, meta, i) for path, meta in footers.items() for i in range(meta.num_row_groups)]
        self.starts = [0, *accumulate(meta.row_group(i).num_rows for _, meta, i in self.groups)]
        self.width, self.window = self.groups[0][1].num_columns, WINDOW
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

    def body(self, rows: np.ndarray) -> Any:
        """Turn what `read` gave into the records themselves. Here those are the same, but lines of text differ."""
        return rows

    def join(self, first: Any, second: Any) -> Any:
        """Put two results of `body` end to end."""
        return np.concatenate([first, second])

    def _read_group(self, index: int) -> Any:
        return np.stack([column.to_numpy() for column in self._read_table(index).columns], axis=1)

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
            check_as_stated(name, table.column(index), footer.column(index))


def check_as_stated(name: str, ids: pa.ChunkedArray, footer: pq.ColumnChunkMetaData) -> None:
    """Raise ValueError unless a column's ids are within the range that its footer states."""
    stated = footer.statistics
    if not (stated and stated.has_min_max):
        raise ValueError(f"the footer gives no range for each {name}.")
    check_ids(name, ids, stated.min, stated.max)


class Loader:
    """Streams one rank's share of each batch.

    Each record gives `variants` samples. An epoch has each sample once, so its last batch may be short.
    """

    def __init__(
        self,
        shards: Sequence[Path],
        variants: int,
        batch_size: int,
        seed: int,
        rank: int = 0,
        ranks: int = 1,
        records: type[Records] = Records,
    ) -> None:
        self.records = records(shards)
        self.variants, self.batch_size, self.seed, self.window = variants, batch_size, seed, self.records.window
        self.samples = len(self.records) * variants
        self.steps_per_epoch = -(-self.samples // batch_size)
        self.streams = range(rank, STREAMS, ranks)
        self.bounds = [0, *accumulate(len(range(stream, self.samples, STREAMS)) for stream in range(STREAMS))]

    def sharing(self, step: int) -> int:
        """Return a number that is equal for batches of one size which give each rank as many samples."""
        return step % self.steps_per_epoch * self.batch_size % STREAMS * (len(self.streams) < STREAMS)

    def batches(self, step: int = 0) -> Generator[Samples]:
        """Give batches without end, skipping the first `step`. The next windows are read while the last are used."""
        windows = prefetched(self._rounds(step))
        epoch, reached, held, body = next(windows)
        for index in count(step):
            start = index % self.steps_per_epoch * self.batch_size
            stop = min(start + self.batch_size, self.samples)
            while (epoch, reached) < (index // self.steps_per_epoch, stop):
                epoch, reached, rows, more = next(windows)
                held, body = (
                    (np.concatenate([held, rows]), self.records.join(body, more)) if len(held) else (rows, more)
                )
            first, last = bisect_right(held[:, 0], start - 1), bisect_right(held[:, 0], stop - 1)
            yield Samples(body[first:last], held[first:last, 1], held[first:last, 0] - start, stop - start)
            held, body = held[last:], body[last:]

    def _rounds(self, step: int) -> Iterator[tuple[int, int, np.ndarray, Any]]:
        """Read one window of each stream at a time.

        Each round gives the epoch, the position reached, a row (position, variant) for each sample, and the records.
        """
        first_epoch, done = divmod(step, self.steps_per_epoch)
        span = STREAMS * self.window
        for epoch in count(first_epoch):
            skipped = done * self.batch_size // span if epoch == first_epoch else 0
            for turn in range(skipped, -(-self.samples // span)):
                depth = min(self.window, -(-self.samples // STREAMS) - turn * self.window)
                rows = np.empty((depth * len(self.streams), self.records.width + 2), np.int64)
                size = sum(self._fill(rows, column, epoch, stream, turn) for column, stream in enumerate(self.streams))
                rows = rows[:size]  # only the last streams are shorter
                yield epoch, min((turn + 1) * span, self.samples), rows[:, :2], self.records.body(rows[:, 2:])

    def _fill(self, rows: np.ndarray, column: int, epoch: int, stream: int, turn: int) -> int:
        """Put a stream's window in its places among the other streams', and count its samples."""
        begin, end = self.bounds[stream : stream + 2]
        window, whole = turn, (end - begin) // self.window
        if turn < whole:  # a last, shorter window stays last
            window = int(np.random.default_rng(keyed.key(self.seed, "windows", epoch, stream)).permutation(whole)[turn])
        start = begin + self.window * window
        size = min(self.window, end - start)
        if size <= 0:
            return 0
        shuffle = np.random.default_rng(keyed.key(self.seed, "samples", epoch, stream, turn)).permutation(size)
        first, skipped = divmod(start, self.variants)
        records = self.records.read(first, (start + size - 1) // self.variants + 1)
        position = turn * self.window * STREAMS + stream
        _deal(records, self.variants, skipped + shuffle, position, rows, column, len(self.streams))
        return size


@kernel
def _deal(records: Array, variants: int, samples: Array, position: int, rows: Array, first: int, gap: int) -> None:
    for i, sample in enumerate(samples):
        row, record = first + i * gap, sample // variants
        rows[row, 0], rows[row, 1] = position + i * STREAMS, sample - record * variants
        for column in range(records.shape[1]):
            rows[row, 2 + column] = records[record, column]


def prefetched[T](items: Iterator[T]) -> Iterator[T]:
    """Give the items of an endless iterator. A background thread makes each while the one before is in use."""
    with ThreadPoolExecutor(1, "prefetch") as pool:
        coming = pool.submit(items.__next__)
        while True:
            item, coming = coming.result(), pool.submit(items.__next__)
            yield item
