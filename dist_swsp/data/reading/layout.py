"""Works out from a table's first lines where its records are: separator, quoting, header and columns."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from statistics import median_low

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.location import Location


@dataclass(frozen=True)
class Layout:
    delimiter: str
    quoted: bool
    width: int
    skip: int  # lines before the data
    header: list[str] | None
    columns: list[int]  # of each role
    blank: list[int]  # columns that were left out only because they looked empty


def detect(path: Location, lines: list[str], wanted: Columns) -> Layout:
    settings, needed = wanted.settings, len(wanted.names)
    delimiter = settings.delimiter or _delimiter([line for line in lines if line.strip()], wanted)
    gap, delimiter = len(delimiter), delimiter[0]  # `::` is read as `:` around a blank column
    quoted = (delimiter != "\t" or _quotes_a_column(lines)) if settings.quoted is None else settings.quoted
    rows = {number: row for number, line in enumerate(lines, 1) if any(row := _cells(line, delimiter, quoted))}
    rows = rows or {1: [""] * needed}
    # Titles and notes above a header have fewer cells.
    usual = max(needed, min(3, median_low(sum(map(bool, row)) for row in rows.values())))
    titled = (item for item in rows.items() if sum(map(bool, item[1])) >= usual or wanted.titled(item[1]))
    number, first = next(titled, next(iter(rows.items())))
    if len(first) < needed:
        wanted.require_task(path, first)
        raise UserError(
            f"{path}, line {number}: expected {wanted}, but found {len(first)} column(s). "
            "If they are separated by an unusual character, set data.delimiter."
        )
    below = [row[::gap] for later, row in rows.items() if later > number and row != first]
    cells = first[::gap]
    named = _is_header(cells, below, wanted)
    filled = [i for i in range(len(cells)) if any(row[i] for row in [cells, *below] if len(row) == len(cells))]
    columns = [gap * i for i in wanted.find(path, cells, filled, named)]
    chosen = settings.columns or (named and wanted.titled(cells))
    blank = [i for i in range(len(first)) if i % gap or not (chosen or i // gap in filled)]
    return Layout(delimiter, quoted, len(first), number if named else 0, first if named else None, columns, blank)


def _is_header(first: list[str], below: list[list[str]], wanted: Columns) -> bool:
    settings = wanted.settings
    if settings.header is not None:
        return settings.header
    chosen = [*(settings.columns or []), *(column for _, column in settings.extra_columns.values())]
    if any(isinstance(column, str) for column in chosen) or {settings.rating_column, settings.time_column} & {*first}:
        return True
    columns = wanted.titled(first)  # a relation or an item that later rows use is data, whatever it is called
    return bool(columns and all(row[columns[1] : columns[1] + 1] != [first[columns[1]]] for row in below))


def _cells(line: str, delimiter: str, quoted: bool) -> list[str]:
    reader = csv.reader([line], delimiter=delimiter, quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE)
    return [cell.strip() for cell in next(reader, [])]


def _delimiter(lines: list[str], wanted: Columns) -> str:
    """Tab if it is common, else the separator that cuts most lines into one number of columns, else space."""

    def fit(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(_cells(line, delimiter, True)) for line in lines)
        return max((n for width, n in widths.items() if width >= len(wanted.names)), default=0), len(lines) - widths[1]

    if 2 * sum("\t" in line for line in lines) >= len(lines):
        return "\t"
    if (
        2 * sum(bool(re.fullmatch(r"[^:,;]+(::[^:]+)+", line)) for line in lines) > len(lines)
        and "user" in wanted.names
    ):
        return "::"  # as in MovieLens; in a graph it is part of names such as Gene::123
    best = max(",;|", key=fit)
    return best if fit(best)[0] >= max(fit(" ")[0], 1) or fit(best)[1] == len(lines) else " "


def _quotes_a_column(lines: list[str]) -> bool:
    """Whether a tab-separated file encloses nearly every cell of some column in quotes, as R does."""
    rows = [line.split("\t") for line in lines if line.strip()]
    enclosed = Counter(i for row in rows for i, cell in enumerate(row) if re.fullmatch(r'\s*".*"\s*', cell))
    return len(rows) > 1 and max(enclosed.values(), default=0) >= 0.9 * len(rows)
