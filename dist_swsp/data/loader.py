"""Streams shuffled samples from Parquet shards in bounded memory, in an order that no layout changes.

An epoch's samples are cut into STREAMS contiguous runs. Each run is read window by window, in a random order and
shuffled within each window. Position p of the epoch is the next sample of stream p % STREAMS, so a batch mixes all of
them. A rank reads only the streams that it was dealt.
"""

from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dist_swsp.data.shards import Records
from dist_swsp.ops import keyed
from dist_swsp.ops.compiler.jit import Array, kernel

STREAMS = 64


class Samples(NamedTuple):
    """One rank's share of a global batch."""

    records: Any  # an array [samples, columns], or a table if they are lines of text
    variants: np.ndarray  # which of its record's samples each one is, such as a triple's direction
    positions: np.ndarray  # in the global batch
    size: int  # of the global batch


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
