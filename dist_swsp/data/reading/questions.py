"""The files that come with questions: lists of names, tables of queries, and records to score."""

import csv
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.lines import read_lines
from dist_swsp.data.reading.location import Location
from dist_swsp.data.reading.reader import RecordFile, explained


def read_names(path: Path, encoding: str) -> dict[int, str]:
    """The lines that are not blank, by number, without the white space around them."""
    if path.suffix == ".parquet":
        raise UserError(f"{path} is Parquet, and should be text with one entry a line.")
    lines = chain.from_iterable(some.to_pylist() for some, _ in read_lines(Location.of_file(path), encoding))
    if not (found := {number: name for number, line in enumerate(lines, 1) if (name := line.strip())}):
        raise UserError(f"{path} is empty.")
    return found


def read_records(path: Path | Location, wanted: Columns) -> Iterator[list[tuple[str, ...]]]:
    """Blocks of them, from any table that training would read."""
    for block in RecordFile(Location.of_file(path), wanted):
        yield list(zip(*(block[role].to_pylist() for role in wanted.names), strict=True))


def read_table(path: Path, wanted: Columns) -> pa.Table | None:
    """Return a file of queries as a table if it is Parquet, or CSV or TSV under a header. An empty cell is null."""
    location, settings, endings = Location.of_file(path), wanted.settings, set(map(str.lower, path.suffixes))
    with explained(location, settings.encoding):
        if ".parquet" in endings:
            with location.open() as file:
                return pq.read_table(file)
        if not endings & {".csv", ".tsv"} or settings.header is False:
            return None
        with location.text(settings.encoding, newline="") as text:
            first = text.readline()
            delimiter = settings.delimiter or max("\t,;|", key=lambda mark: first.count(mark))
            delimiter = "," if ".csv" in endings and delimiter not in first else delimiter
            quoted = delimiter != "\t" if settings.quoted is None else settings.quoted
            quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
            reader = csv.reader(chain([first], text), delimiter=delimiter, quoting=quoting)
            rows = (cells for row in reader if any(cells := [cell.strip() for cell in row]))
            header = next(rows, [])
            titled = any(wanted.place(header, role) is not None for role in wanted.names) and "?" not in header
            if not (titled or settings.header):
                return None
            columns: list[list[str | None]] = [[] for _ in header]
            for row in rows:
                if len(row) != len(header):
                    raise UserError(f"{path}, line {reader.line_num}: expected {len(header)} columns, not {len(row)}.")
                for column, cell in zip(columns, row, strict=True):
                    column.append(None if cell in ("", "?") else cell)
    return pa.table(columns, header)


def read_column(table: pa.Table, wanted: Columns, role: str) -> list[Any] | None:
    """Return the cells of a role's column in a table of queries, if it has one."""
    if wanted.inherited or not (chosen := wanted.settings.columns):
        place = wanted.place(table.column_names, role)
    else:
        column = dict(zip(wanted.names, chosen, strict=False)).get(role)
        places = {label: i for i, title in enumerate(table.column_names) for label in (title, i + 1)}
        place = None if column is None else places.get(column)
    if place is None:
        return None
    cells = table.column(place).to_pylist()  # pandas holds integers as floats where some are missing
    return [
        int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell for cell in cells
    ]
