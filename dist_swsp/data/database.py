"""The DuckDB database in which data is prepared and compared, and the SQL that every task uses."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

lazy import duckdb
lazy from duckdb import DuckDBPyConnection, DuckDBPyRelation

MEMORY = "2GiB"


@contextmanager
def database(folder: Path | None = None) -> Iterator[DuckDBPyConnection]:
    """Open an empty database, whose files are deleted at the end. They are in `folder`, if one is given."""
    with (
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        duckdb.connect(Path(scratch, "work.duckdb").absolute(), config={"memory_limit": MEMORY}) as db,
    ):
        db.execute("SET preserve_insertion_order = false")
        # In a notebook without ipywidgets the bar is off, and DuckDB refuses even to switch it off again.
        if count(db, "SELECT current_setting('enable_progress_bar')"):
            db.execute("SET enable_progress_bar = false")
        yield db


def count(db: DuckDBPyConnection, query: str, parameters: object = None) -> int:
    """Run a query that gives one number, or one truth value."""
    return db.execute(query, parameters).fetchall()[0][0]


def parquet(db: DuckDBPyConnection, *paths: Path) -> DuckDBPyRelation:
    """Read these very files. DuckDB's own reader would take a path such as `runs/m[1]` for a pattern."""
    from pyarrow import dataset, fs  # slow to import, and seldom needed

    files = [str(path.absolute()) for path in paths]
    return db.from_arrow(dataset.dataset(files, format="parquet", filesystem=fs.LocalFileSystem()))
