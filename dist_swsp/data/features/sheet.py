"""Reads a whole table of features, in any format that the reader knows."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from dist_swsp.config.settings import DataSettings
from dist_swsp.core.errors import UserError, suggest
from dist_swsp.data.reading import delimited
from dist_swsp.data.reading.cells import as_text, unquote
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.formats import open_table
from dist_swsp.data.reading.lines import Numbered, refuse
from dist_swsp.data.reading.location import Location, explained
from dist_swsp.data.reading.roles import find_title, has_role, is_index
from dist_swsp.data.reading.table import Rows, Table
from dist_swsp.data.reading.values import as_number

MISSING = pa.array(["", "na", "n/a", "nan", "null", "none", "\\n"])
TITLE = r"[^\W\d][\w :.()/-]{0,39}"


@dataclass(frozen=True)
class Sheet:
    """A table with a row for each name. A cell is a text or a list, and is null if it is missing."""

    path: Location
    titles: list[str]  # of all columns, such as "column 2" if there is no header
    key: str  # the title of the column of names
    names: pa.Array
    columns: dict[str, pa.Array]  # the others


@dataclass(frozen=True)
class Expected(Columns):
    """What is known of a table before it is read, which helps to tell a header from a first row of data."""

    titles: Collection[str] = ()  # that a setting or an earlier table has
    known: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))  # the names in the data

    def is_header(self, first: list[str], below: Sequence[list[str]] = ()) -> bool:
        if set(first) & set(self.titles):
            return True
        if self.count_known(pa.array(first[:1])):
            return False
        columns = [[cell for row in below for cell in row[i : i + 1] if cell] for i in range(len(first))]
        fresh = [(cell, cells) for cell, cells in zip(first, columns, strict=True) if cell and cell not in cells]
        words = [(cell, cells) for cell, cells in fresh if re.fullmatch(TITLE, cell)]
        if any(has_role(cell, "entity", "item", "user") or is_index(cell) for cell, _ in words):
            return True
        if first == [str(i) for i in range(len(first))] or (not first[0] and len(fresh) == len(first) - 1):
            return True  # as pandas writes it
        heads_numbers = any(len(cells) > 2 and None not in map(as_number, cells) for _, cells in words)
        return heads_numbers or (len(self.known) > 0 and len(words) == len(first))

    def count_known(self, names: pa.Array) -> int:
        """Count the names in the data that are among these."""
        return pc.is_in(self.known, names.cast(self.known.type)).true_count


def read_sheet(path: Location, expected: Expected, key: str | None = None, usual_key: str = "") -> Sheet:
    """Read a table. Its names are in the column `key` or `usual_key`, in one titled as an id, or else in the first."""
    with explained(path, expected.settings.encoding):
        table = open_table(path, expected, _open_text)
        blocks = [_cleaned(table, rows) for rows in table.read(range(len(table.first_row)))] if table else []
    if not table or not any(len(rows.columns[0]) for rows in blocks):
        raise UserError(f"{path} has no rows of features.")
    titles = [cell.strip() * table.has_titles or f"column {i + 1}" for i, cell in enumerate(table.first_row)]
    if repeated := [title for title in titles if titles.count(title) > 1]:
        raise UserError(f"{path} has two columns titled {repeated[0]!r}. Rename one.")
    columns = {title: _joined([rows.columns[i] for rows in blocks]) for i, title in enumerate(titles)}
    spare = [title for title, cell in zip(titles, table.first_row, strict=True) if table.has_header and is_index(cell)]
    key = key or usual_key * (usual_key in titles)
    key = titled(path, titles, key) if key else _likeliest_key(columns, spare, expected)
    kept = pa.concat_arrays([_rows_to_keep(table, rows, titles.index(key)) for rows in blocks])
    names = columns.pop(key).filter(kept)
    counted = pc.value_counts(names)
    for found in counted.filter(pc.greater(counted.field("counts"), 1))[:1].to_pylist():
        raise UserError(
            f"{path}: {found['values']!r} has {found['counts']} rows in {shown(key)}. Give each name one row, "
            "with several values in a cell written as in red|blue."
        )
    others = {title: _without_missing(cells.filter(kept)) for title, cells in columns.items() if title not in spare}
    return Sheet(path, titles, key, names, others)


def titled(path: Location, titles: Sequence[str], column: str) -> str:
    """Return the title of a column that a setting names by its title or by its number from 1."""
    if column in titles:
        return column
    if column.isdecimal() and 0 < int(column) <= len(titles):
        return titles[int(column) - 1]
    raise UserError(f"{path} has no column {column!r}.{suggest(column, titles)}")


def shown(title: str) -> str:
    """Name a column in a sentence."""
    return title if re.fullmatch(r"column \d+", title) else repr(title[:40])


def reading(encoding: str) -> DataSettings:
    """Return the settings that a table of features is read with. Its layout is its own, and not that of the data."""
    return DataSettings.model_validate({"encoding": encoding})


def _open_text(path: Location, expected: Columns) -> Table | None:
    """Open delimited text. MovieLens's `::` needs a way of its own, since its titles hold single colons."""
    if path.ending != ".dat":
        return delimited.open_names(path, expected)
    with path.text(expected.settings.encoding) as text:
        rows = {number: line.split("::") for number, line in enumerate(text, 1) if line.strip()}
    if len(widths := set(map(len, rows.values()))) != 1 or 1 in widths:
        return delimited.open_names(path, expected)
    columns = dict(enumerate(map(pa.array, zip(*rows.values(), strict=True))))
    return Table([""] * len(columns), False, lambda _: iter([Rows(columns, Numbered(str(path), "line", list(rows)))]))


def _cleaned(table: Table, rows: Rows) -> Rows:
    """Turn single values into trimmed text, which is null if it is empty. Lists stay, and other objects go."""

    def cleaned(cells: pa.Array) -> pa.Array:
        inner = getattr(cells.type, "value_type", None) if pa.types.is_nested(cells.type) else None
        if inner is not None and not pa.types.is_nested(inner):
            return cells.cast(pa.large_list(pa.float32() if pa.types.is_floating(inner) else pa.string()))
        if pa.types.is_nested(cells.type) or cells.type in (pa.binary(), pa.large_binary()):
            return pa.nulls(len(cells), pa.large_string())
        texts = pc.utf8_trim_whitespace(as_text(cells))
        texts = unquote(texts) if table.dialect and not table.dialect.quoted else texts
        return pc.if_else(pc.equal(texts, ""), None, texts).cast(pa.large_string())

    return rows._replace(columns={i: cleaned(cells) for i, cells in rows.columns.items()})


def _joined(pieces: list[pa.Array]) -> pa.Array:
    """Join a column's blocks. In JSON Lines only some may have lists, and then a lone value is a list of one."""
    if lists := [piece.type for piece in pieces if pa.types.is_nested(piece.type)]:
        pieces = [
            piece if piece.type == lists[0] else pa.array([cell and [cell] for cell in piece.to_pylist()], lists[0])
            for piece in pieces
        ]
    return pa.concat_arrays(pieces)


def _likeliest_key(columns: dict[str, pa.Array], spare: list[str], expected: Expected) -> str:
    """Of the columns that are titled as ids and the first, return the one that has the most names of the data."""
    titles = [title for title in columns if title not in spare] or spare
    places = [find_title(titles, role) for role in (expected.names[0], "entity")]
    keys = [titles[place] for place in (*places, 0) if place is not None]
    keys = [title for title in keys if not pa.types.is_nested(columns[title].type)] or keys
    counts = [0 if pa.types.is_nested(columns[key].type) else expected.count_known(columns[key]) for key in keys]
    return next(key for key, count in zip(keys, counts, strict=True) if count == max(counts))


def _rows_to_keep(table: Table, rows: Rows, place: int) -> pa.Array:
    """Return a mask of the rows that are neither blank nor a repeated header, and refuse one without a name."""
    names, filled = rows.columns[place], pa.repeat(False, len(rows.columns[place]))
    for cells in rows.columns.values():
        filled = pc.or_(filled, cells.is_valid())
    if pa.types.is_nested(names.type):
        refuse(filled, rows.where, f"{table.name_of(place)} should hold a name, and not a list")
    refuse(pc.and_(filled, names.is_null()), rows.where, f"the name in {table.name_of(place)} is empty")
    is_header = table.dialect and table.has_titles
    return pc.not_equal(names, table.first_row[place]).fill_null(False) if is_header else filled


def _without_missing(cells: pa.Array) -> pa.Array:
    if pa.types.is_nested(cells.type):
        return cells
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), MISSING.cast(cells.type)), None, cells)
