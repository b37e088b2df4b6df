"""SQL that every task's preparation uses."""

from collections.abc import Sequence

from duckdb import DuckDBPyConnection

from dist_swsp.data.dataset import COLUMNS, Dataset

# Ids depend only on the names and on which of them train has.
VOCABULARY = """
CREATE TABLE {table} AS
SELECT (row_number() OVER (ORDER BY unseen, name) - 1)::INTEGER AS id, name, unseen
FROM (SELECT name, min(split) > 0 AS unseen FROM ({names}) GROUP BY name)
"""


def count(db: DuckDBPyConnection, query: str, parameters: object = None) -> int:
    return db.execute(query, parameters).fetchall()[0][0]


def load_named(db: DuckDBPyConnection, table: str, dataset: Dataset, splits: Sequence[str]) -> None:
    """Make a view of a prepared dataset's records by name, or of its lines' digests."""
    records = db.read_parquet([str(shard) for shard in dataset.shards(splits)], hive_partitioning=False)
    if dataset.task == "text":
        records.filter('NOT "window"').select("digest").create_view(table)
        return
    columns, records = COLUMNS[dataset.task], records.set_alias("ids")
    for column, vocabulary in columns.items():
        names = db.read_parquet(str(dataset.path / f"{vocabulary}.parquet"), hive_partitioning=False)
        records = records.join(names.set_alias(f"{column}s"), f'ids."{column}" = {column}s.id')
    records.select(", ".join(f'{column}s.name AS "{column}"' for column in columns)).create_view(table)
