"""Cleans and checks the cells of raw rows, and so turns them into names. Names are always strings."""

from collections.abc import Iterable
from decimal import Decimal
from functools import reduce
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.dialect import Dialect
from dist_swsp.data.reading.lines import Where, refuse
from dist_swsp.data.reading.location import Location
from dist_swsp.data.reading.table import Rows, Table

MAX_NAME = 100_000  # characters
TOO_WIDE = "there are more columns than in the first lines"


def from_typed(
    path: Location, table: Table, rows: Rows, places: dict[str, int], wanted: Columns, true: pa.Array | None = None
) -> pa.Table:
    """Return a column of names for each role or list in `places`, from cells that have types of their own.

    `true` is a mask of the rows to keep, if not all are kept.
    """
    names = {}
    for role, place in places.items():
        column = rows.columns[place]
        if role in (*wanted.names, *wanted.lists) and pa.types.is_floating(
            getattr(column.type, "value_type", column.type)
        ):
            title = table.first_row[place]
            raise UserError(f"{path}: column {title!r} holds floating-point numbers. Save names as text.")
        is_list = role in wanted.lists
        if pa.types.is_nested(column.type) and not is_list:
            raise UserError(f"{path}: {table.name_of(place)} holds lists or objects. Give each row one {role}.")
        names[role] = column.cast(pa.list_(pa.string())) if is_list else as_text(column).fill_null("")
    _require_filled(names, pa.scalar(True), rows.where, wanted)
    return pa.table(names) if true is None else pa.table(names).filter(true)


def as_text(column: pa.Array) -> pa.Array:
    """Return typed cells as people write them: a UUID in its 36 characters, and a decimal without trailing zeros."""
    if _is_uuid(column):
        coded = getattr(column, "storage", column).dictionary_encode()
        return pa.array([str(UUID(bytes=raw)) for raw in coded.dictionary.to_pylist()], pa.string()).take(coded.indices)
    if pa.types.is_decimal(column.type):
        coded = column.dictionary_encode()
        return pa.array(map(_plain_decimal, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)
    return column.cast(pa.string())


def from_text(
    dialect: Dialect, table: Table, rows: Rows, places: dict[str, int], wanted: Columns, true: pa.Array | None = None
) -> pa.Table:
    """Return a column of names for each role, from delimited text. Blank rows and repeated headers are dropped."""
    cells, kept = _trimmed(rows)
    if table.has_header:  # files that were joined repeat it
        compared = places.values() if table.has_titles else range(len(cells))
        kept = pc.and_(kept, _any(pc.not_equal(cells[i], table.first_row[i]) for i in compared))
    kept = kept if true is None else pc.and_(kept, true)
    names = {role: cells[place] for role, place in places.items()}
    _require_filled(names, kept, rows.where, wanted)
    by_order = not (wanted.settings.columns or (table.has_header and wanted.titled(table.first_row)))
    quoting_guessed = wanted.settings.quoted is None
    for place, column in enumerate(cells):
        if by_order and place in table.unplaced:  # a stray delimiter cut a name short
            refuse(pc.not_equal(column, ""), rows.where, TOO_WIDE)
        elif place in places.values():
            refuse(pc.greater(pc.utf8_length(column), MAX_NAME), rows.where, f"over {MAX_NAME:,} characters")
            if dialect.quoted:
                problem = "a quote is not closed, or a name has a line break"
                refuse(pc.match_substring_regex(column, "[\r\n]"), rows.where, problem)
        elif dialect.quoted and quoting_guessed:
            problem = "a quote is not closed before the next row. If that text is one cell, set data.quoted=true"
            refuse(_holds_a_row(column, dialect, len(cells)), rows.where, problem)
    if quoting_guessed and not dialect.quoted:
        names = {role: unquote(column) for role, column in names.items()}
    return pa.table(names).filter(kept)


def of_queries(table: Table, rows: Rows) -> pa.Table:
    """Return all columns under their titles. In text, blank rows are dropped, and an empty cell or a `?` is null."""
    if not table.dialect:
        typed = rows.columns.values()
        return pa.table(
            [as_text(c) if _is_uuid(c) or pa.types.is_decimal(c.type) else c for c in typed], table.first_row
        )
    cells, kept = _trimmed(rows)
    cells = [pc.if_else(pc.is_in(column, pa.array(["", "?"])), None, column) for column in cells]
    return pa.table(cells, table.first_row).filter(kept)


def _is_uuid(column: pa.Array) -> bool:
    """Tell whether a column is marked as UUIDs, or has 16 bytes in each cell that are not text."""
    if column.type != pa.binary(16):
        return getattr(column.type, "extension_name", "") == "arrow.uuid"
    return not all(raw.isascii() and raw.decode().isprintable() for raw in column.drop_null()[:100].to_pylist())


def _plain_decimal(number: Decimal) -> str:
    written = f"{number:f}"
    return written.rstrip("0").rstrip(".") if "." in written else written


def _trimmed(rows: Rows) -> tuple[list[pa.Array], pa.Array]:
    """Return the columns without the white space around their cells, and a mask of the rows that are not blank."""
    cells = [pc.utf8_trim_whitespace(column) for column in rows.columns.values()]
    return cells, _any(pc.not_equal(column, "") for column in cells)


def _any(masks: Iterable[pa.Array]) -> pa.Array:
    return reduce(pc.or_, masks)


def _require_filled(names: dict[str, pa.Array], kept: pa.Array, where: Where, wanted: Columns) -> None:
    for role in wanted.roles:
        if role not in wanted.optional:
            refuse(pc.and_(kept, pc.equal(names[role], "")), where, f"the {role} is empty")


def _holds_a_row(column: pa.Array, dialect: Dialect, width: int) -> pa.Array:
    """Return a mask of the cells that hold what looks like a whole row, which a stray quote let them swallow."""
    mark, count = f"\\x{ord(dialect.delimiter[0]):02x}", (width - 1) * len(dialect.delimiter)
    return pc.match_substring_regex(column, rf"\n([^{mark}\n]*{mark}){{{count}}}[^{mark}\n]*(\n|$)")


def unquote(names: pa.Array) -> pa.Array:
    """Undo the quotes that spreadsheets put around a tab-separated name with a comma or a quote. Others are text."""
    if not pc.any(pc.starts_with(names, '"')).as_py():
        return names
    needed = pc.match_substring_regex(names, r'^"([^"]|"")*(,|"")([^"]|"")*"$')
    return pc.if_else(needed, pc.replace_substring(pc.utf8_slice_codeunits(names, 1, -1), '""', '"'), names)
