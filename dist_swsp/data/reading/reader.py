"""Reads a table in any format, a block at a time: opens it, chooses its columns and cleans its cells."""

from collections.abc import Collection, Iterator
from itertools import chain

import pyarrow as pa

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading import cells, delimited, edges, layouts
from dist_swsp.data.reading.columns import Columns, column_numbers
from dist_swsp.data.reading.formats import is_table, open_table
from dist_swsp.data.reading.location import Location, explained
from dist_swsp.data.reading.meaning import Meaning
from dist_swsp.data.reading.roles import has_role, is_index, is_numbered
from dist_swsp.data.reading.table import Table
from dist_swsp.data.reading.values import distinct

# The roles of the spare columns that are read.
TELLING = "relation", "rating", "weight", "negated", "truth", "perhaps truth", "qualifier", "action"


class TableFile:
    """Holds a file and the columns that are wanted from it. Once it is read, it also says what was understood."""

    def __init__(self, path: Location, wanted: Columns) -> None:
        self.path, self.wanted, self.settings = path, wanted, wanted.settings
        self.companions: list[Location] = []  # other files that it reads
        self.titles: list[str] | None = None  # the header's title for each role, if there is a header
        self.header_unsure = False  # whether nothing but a guess says that the first row is data
        self.literals = 0  # how many triples were left out for a literal or a triple term
        self.notes: list[str] = []  # whole sentences about this file, for the summary
        self.places: dict[str, int] = {}  # the column of each role
        self.by_order = False  # whether nothing but their order says what the columns are
        self.layout = ""  # which column became what, for the summary
        self.ignored: list[str] = []  # the other columns
        self.example: dict[str, str] = {}  # the first record

    def choose(self, table: Table) -> list[int]:
        """Return the position of each role's column, and note what was chosen."""
        self._find(table)
        self._explain(table)
        return list(self.places.values())

    def _find(self, table: Table) -> Columns:
        """Find the column of each role, and return the roles that the table has."""
        titles, unplaced = table.first_row, {*table.unplaced, self._truth_column(table)}
        in_order = [place for place in range(len(titles)) if place not in unplaced]
        named = [place for place in in_order if not (table.has_header and is_index(titles[place]))]
        in_order = named if len(named) >= min(2, len(self.wanted.names)) else in_order
        wanted, in_order = edges.columns_for(self.path, table, self.wanted, in_order)
        self.places = dict(zip(wanted.roles, wanted.find(self.path, titles, in_order, table.has_titles), strict=True))
        self.by_order = not (
            self.settings.columns or (table.has_titles and wanted.titled(titles)) or titles == [*wanted.names]
        )
        self.header_unsure = bool(table.dialect) and not table.has_header and self.settings.header is None
        return wanted

    def _truth_column(self, table: Table) -> int | None:
        chosen = self.settings.truth_column
        return column_numbers(table.first_row).get(chosen) if chosen else None

    def _explain(self, table: Table, marks: Collection[int] = ()) -> None:
        """Note the titles that were read, and what the summary says of them. `marks` say which rows are true."""
        titles, places, roles = table.first_row, self.places, self.wanted.roles
        self.titles = [titles[places[role]] if role in places else "" for role in roles] if table.has_header else None
        shown = *roles, *self.wanted.if_present, *self.wanted.lists
        parts = [f"{table.name_of(places[role])} as the {role}" for role in shown if role in places]
        self.layout = table.layout or ", ".join(parts + [f"{table.name_of(i)} as true or false" for i in marks])
        if self.wanted.only_relation and "relation" not in places:
            self.layout += f"; every edge has the relation {self.wanted.only_relation!r}"
        spare = [i for i in range(len(titles)) if i not in (*places.values(), *marks)]
        self.ignored = [table.name_of(i) for i in spare if titles[i] or i not in table.unplaced]


class RecordFile(TableFile):
    """Yields Arrow tables of names, with a column for each role and for each wanted list that the file has."""

    has_truth_column = False  # after iterating: whether a column marked its rows as true or false

    def __iter__(self) -> Iterator[pa.Table]:
        path, self.literals = self.path, 0
        with explained(path, self.settings.encoding):
            if not (table := open_table(path, self.wanted, layouts.open_records)):
                return
            wanted = self._find(table)
            self._find_lists(table)
            present = wanted.present(table.first_row, table.has_titles)
            needed = *self.places.values(), *present.values(), *self._telling_columns(table)
            blocks = table.read(list(dict.fromkeys(needed)))
            if not (first := next(blocks, None)):
                self._explain(table)
                return
            self.places = edges.settled(path, table, self.wanted, self.places, first)
            wanted = wanted if "relation" in self.places else wanted.without_relation()
            meaning = Meaning(path, table, wanted, self.places.values(), first)
            signs = (place for place in present.values() if _are_signs(first.columns[place]))
            taken = *self.places.values(), *meaning.marks, *signs
            self.places |= {role: place for role, place in present.items() if place not in taken}
            self._explain(table, meaning.marks)
            for rows in chain([first], blocks):
                self.literals += rows.left_out
                true = meaning.true_rows(rows)
                if table.dialect:
                    yield self._completed(cells.from_text(table.dialect, table, rows, self.places, wanted, true))
                else:
                    yield self._completed(cells.from_typed(path, table, rows, self.places, wanted, true))
            meaning.question()
            self.notes += meaning.sentences()
            if self.header_unsure and is_numbered(table.first_row) and table.dialect and table.dialect.delimiter != " ":
                self.notes.append(
                    f"The first row of {path.path.name}, {' '.join(table.first_row)}, is read as data. "
                    "If it is the header that pandas writes, set data.header=true."
                )
            self.has_truth_column = bool(meaning.marks)

    def _find_lists(self, table: Table) -> None:
        for name in (name for name in self.wanted.lists if table.has_header and name in table.first_row):
            if table.dialect:
                raise UserError(
                    f"{self.path}: the lists of {name} can be read only from Parquet, or a table in memory."
                )
            self.places[name] = table.first_row.index(name)

    def _telling_columns(self, table: Table) -> list[int]:
        """Return the columns of training data that may hold the relation, or change what a row means."""
        read_all = not table.has_titles or (self.wanted.only_relation and "relation" not in self.places)
        titles, chosen = table.first_row if self.wanted.training else [], self._truth_column(table)
        return [i for i, title in enumerate(titles) if read_all or i == chosen or has_role(title, *TELLING)]

    def _completed(self, block: pa.Table) -> pa.Table:
        """Give the rows of an edge list their relation, and keep the first record as the example."""
        if self.wanted.only_relation and "relation" not in self.places:
            block = block.add_column(1, "relation", pa.repeat(self.wanted.only_relation, len(block)))
        if len(block) and not self.example:
            self.example = {role: block[role][0].as_py() for role in self.wanted.roles}
        return block


def _are_signs(column: pa.Array) -> bool:
    """Tell whether a column starts with only 1 and -1, which say what kind of edge a row is and not how strong."""
    return distinct(column[:10_000]) == {"1", "-1"}


def read_queries(path: Location, wanted: Columns) -> pa.Table | None:
    """Return a whole table of queries under its own titles, or None if the file has no titles and so holds lines."""
    with explained(path, wanted.settings.encoding):
        is_titled = is_table(path) or delimited.starts_with_titles(path, wanted)
        table = open_table(path, wanted, delimited.open_queries) if is_titled else None
        if not (table and table.has_header):
            return None
        blocks = [cells.of_queries(table, rows) for rows in table.read(range(len(table.first_row)))]
    return pa.concat_tables(blocks) if blocks else pa.table([[] for _ in table.first_row], table.first_row)
