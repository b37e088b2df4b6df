"""Reads a table in any format, a block at a time: opens it, chooses its columns and cleans its cells."""

from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading import cells, delimited
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.formats import is_table, open_table
from dist_swsp.data.reading.location import Location, explained
from dist_swsp.data.reading.table import Table


class TableFile:
    """Holds a file and the columns that are wanted from it. Once it is read, it also says what was understood."""

    def __init__(self, path: Location, wanted: Columns) -> None:
        self.path, self.wanted, self.settings = path, wanted, wanted.settings
        self.companions: list[Location] = []  # other files that it reads
        self.titles: list[str] | None = None  # the header's title for each role, if there is a header
        self.header_unsure = False  # whether nothing but a guess says that the first row is data
        self.literals = 0  # how many triples were left out for their literals
        self.notes: list[str] = []  # whole sentences about this file, for the summary

    def choose(self, table: Table) -> list[int]:
        """Return the position of each role's column, and note their titles."""
        in_order = [place for place in range(len(table.first_row)) if place not in table.unplaced]
        positions = self.wanted.find(self.path, table.first_row, in_order, table.has_header)
        self.titles = [table.first_row[place] for place in positions] if table.has_header else None
        self.header_unsure = bool(table.dialect) and not table.has_header and self.settings.header is None
        return positions


class RecordFile(TableFile):
    """Yields Arrow tables of names, with a column for each role and for each wanted list that the file has."""

    def __iter__(self) -> Iterator[pa.Table]:
        path, wanted, self.literals = self.path, self.wanted, 0
        with explained(path, self.settings.encoding):
            if not (table := open_table(path, wanted, delimited.open_names)):
                return
            places = dict(zip(wanted.roles, self.choose(table), strict=True))
            for name in (name for name in wanted.lists if table.has_header and name in table.first_row):
                if table.dialect:
                    raise UserError(f"{path}: the lists of {name} can be read only from Parquet, or a table in memory.")
                places[name] = table.first_row.index(name)
            for rows in table.read(list(places.values())):
                self.literals += rows.left_out
                if table.dialect:
                    yield cells.from_text(table.dialect, table, rows, places, wanted)
                else:
                    yield cells.from_typed(path, table, rows, places, wanted)


def describe(sources: Mapping[str, Iterable[object]]) -> list[str]:
    """Return the summary's sentences about the files of all splits, once they have been read."""
    files = [file for some in sources.values() for file in some if isinstance(file, TableFile)]
    return list(dict.fromkeys(note for file in files for note in file.notes))


def read_queries(path: Location, wanted: Columns) -> pa.Table | None:
    """Return a whole table of queries under its own titles, or None if the file has no titles and so holds lines."""
    with explained(path, wanted.settings.encoding):
        table = open_table(path, wanted, delimited.open_queries) if is_table(path) else None
        if not (table and table.has_header):
            return None
        blocks = [cells.of_queries(table, rows) for rows in table.read(range(len(table.first_row)))]
    return pa.concat_tables(blocks) if blocks else pa.table([[] for _ in table.first_row], table.first_row)
