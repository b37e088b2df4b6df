"""SQL that every task's preparation uses."""

from pathlib import Path

from duckdb import DuckDBPyConnection, DuckDBPyRelation
from pyarrow import dataset, fs

MEMORY = "2GiB"

# Ids depend only on the names and on which of them train has.
VOCABULARY = """
CREATE TABLE {table} AS
SELECT (row_number() OVER (ORDER BY unseen, name) - 1)::INTEGER AS id, name, unseen
FROM (SELECT name, min(split) > 0 AS unseen FROM ({names}) GROUP BY name)
"""


def count(db: DuckDBPyConnection, query: str, parameters: object = None) -> int:
    return db.execute(query, parameters).fetchall()[0][0]


def parquet(db: DuckDBPyConnection, *paths: Path) -> DuckDBPyRelation:
    """Read these very files. DuckDB's own reader would take a path such as `runs/m[1]` for a pattern."""
    files = [str(path.absolute()) for path in paths]
    return db.from_arrow(dataset.dataset(files, format="parquet", filesystem=fs.LocalFileSystem()))
