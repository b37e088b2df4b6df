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
    try:
        return pa.table(table)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise UserError(f"The data is not a table whose columns each have one type: {error}") from None


@contextmanager
def as_files(tables: Any) -> Iterator[Location]:
    """Anything that `pyarrow.table` takes, or a dict of those for train, valid and test, as scratch Parquet."""
    split = isinstance(tables, Mapping) and "train" in tables
    if split and (odd := set(tables) - set(SPLITS)):
        raise UserError(f"The splits are called {', '.join(SPLITS)}, and not {odd.pop()!r}.")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "tables").mkdir()
        for name, table in (
            {f"tables/{key}": rows for key, rows in tables.items()} if split else {"table": tables}
        ).items():
            try:
                pq.write_table(pa.table(table), Path(scratch, f"{name}.parquet"))
            except (pa.ArrowException, TypeError, ValueError) as error:
                raise UserError(
                    f"The data is not a path, or a table whose columns each have one type: {error}"
                ) from None
        system = fs.SubTreeFileSystem(scratch, fs.LocalFileSystem())
        yield Location(system, PurePosixPath("tables" if split else "table.parquet"), "in-memory ")
