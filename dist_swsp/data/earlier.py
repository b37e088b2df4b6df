"""What a warm start's run and its forerunners were trained on. Text is known by its lines' digests."""

from collections.abc import Sequence
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection

from dist_swsp.data.dataset import COLUMNS, SPLITS, Dataset
from dist_swsp.data.queries import MEMORY, count
from dist_swsp.storage import new_file

INHERITED = "inherited.parquet"  # in a run: the records that only those before it had in train


def load(db: DuckDBPyConnection, run: Path) -> None:
    """Make the view `earlier`."""
    records = _named(db, Dataset(run / "data"), SPLITS[:1])
    if (run / INHERITED).exists():
        records = records.union(db.read_parquet(str(run / INHERITED), hive_partitioning=False))
    records.create_view("earlier")


def inherit(run: Path, earlier: Path) -> dict[str, int]:
    """Keep the list for later runs. Returns how many records of each held-out split are on it."""
    dataset, found = Dataset(run / "data"), {}
    with new_file(run / INHERITED) as path, duckdb.connect(config={"memory_limit": MEMORY}) as db:
        db.execute("SET temp_directory = ?", [f"{path}.spill"])
        load(db, earlier)
        _named(db, dataset, SPLITS[:1]).create_view("train")
        for split in filter(dataset.sizes.get, SPLITS[1:]):
            _named(db, dataset, [split]).create_view(split)
            found[split] = count(db, f"SELECT count(*) FROM (FROM {split} INTERSECT FROM earlier)")
        db.sql("FROM earlier EXCEPT FROM train").write_parquet(str(path))
    return found


def _named(db: DuckDBPyConnection, dataset: Dataset, splits: Sequence[str]) -> duckdb.DuckDBPyRelation:
    records = db.read_parquet([str(shard) for shard in dataset.shards(splits)], hive_partitioning=False)
    if dataset.task == "text":
        return records.select("digest")
    columns, records = COLUMNS[dataset.task], records.set_alias("ids")
    for column, vocabulary in columns.items():
        names = db.read_parquet(str(dataset.path / f"{vocabulary}.parquet"), hive_partitioning=False)
        records = records.join(names.set_alias(f"{column}s"), f'ids."{column}" = {column}s.id')
    return records.select(", ".join(f'{column}s.name AS "{column}"' for column in columns))
