"""What preparing a dataset takes in every task. DuckDB does the work on disk, so the data need not fit in memory."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection

from dist_swsp.config.settings import Settings
from dist_swsp.data.dataset import SPLITS, Dataset
from dist_swsp.data.seen import Seen

ROW_GROUP = 8192  # records; the loader reads whole groups
SHARD = 1024  # row groups


@dataclass(frozen=True)
class Preparation:
    """A dataset in the making, as a task's `prepare` is given it."""

    sources: Mapping[str, Sequence[Any]]  # the readers of each split's files
    settings: Settings
    splitting: bool  # whether valid and test are to be held out of train
    earlier: Seen | None  # what a warm start's weights have seen, which must then stay in train
    folder: Path  # to write to
    db: DuckDBPyConnection

    @property
    def added(self) -> Dataset | None:
        """The earlier dataset, if its records are to be included."""
        return self.earlier.dataset if self.earlier and self.settings.train.earlier_data == "add" else None


def joined_splits(added: Dataset) -> dict[str, int]:
    """Give each split of an added dataset the number of the split that it joins. Only a user's split is kept."""
    return {name: 0 if added.facts.split_by_us else number for number, name in enumerate(SPLITS) if added.sizes[name]}


def write_shards(folder: Path, blocks: Iterable[pa.RecordBatch], prefix: str = "part") -> None:
    """Write each block as a row group."""
    folder.mkdir(exist_ok=True)
    for (shard, schema), some in groupby(enumerate(blocks), lambda item: (item[0] // SHARD, item[1].schema)):
        path, lists = folder / f"{prefix}-{shard:05}.parquet", pa.types.is_nested(schema[0].type)
        with pq.ParquetWriter(path, schema, use_dictionary=lists, write_page_checksum=True) as writer:
            for _, block in some:
                writer.write_batch(block)
