"""Lets tables in memory be read as files are."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.reading.location import Location


def as_table(table: Any) -> pa.Table:
    """Convert anything that `pyarrow.table` takes."""
    with _explained("a table"):
        return pa.table(table)


def write(table: Any, path: Path) -> None:
    """Write a table as a Parquet file."""
    with _explained("a path, or a table"):
        pq.write_table(pa.table(table), path)


@contextmanager
def as_files(tables: Any) -> Iterator[Location]:
    """Write a table, or a dict of tables for train, valid and test, as scratch Parquet, and yield its location."""
    split = isinstance(tables, Mapping) and "train" in tables
    if split and (odd := set(tables) - set(SPLITS)):
        raise UserError(f"The splits are called {', '.join(SPLITS)}, and not {odd.pop()!r}.")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "tables").mkdir()
        files = {f"tables/{name}": rows for name, rows in tables.items()} if split else {"table": tables}
        for name, table in files.items():
            write(table, Path(scratch, f"{name}.parquet"))
        system = fs.SubTreeFileSystem(scratch, fs.LocalFileSystem())
        yield Location(system, PurePosixPath("tables" if split else "table.parquet"), "in-memory ")


@contextmanager
def _explained(expected: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise UserError(f"The data is not {expected} whose columns each have one type: {error}") from None
