"""Saves the sheet of an .xlsx workbook as scratch text, so that it is read by the same rules as delimited text."""

import csv
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading.archives import Allowance, Scratch
from dist_swsp.data.reading.location import Location

EXACT = 10**15  # a spreadsheet keeps every digit of a whole number below this


def as_csv(path: Location) -> Location:
    """Return a UTF-8 file of comma-separated values, which messages call by the workbook's name."""
    rows, saved = _sheet(path), Location.in_scratch(Scratch(str(path), "sheet.csv"))
    width = max(map(len, rows), default=0)
    with Path(saved.path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(row + [""] * (width - len(row)) for row in rows)
    return saved


def as_lines(path: Location) -> Location:
    """Return a UTF-8 file with one line for each row, in which tabs separate the cells."""
    rows, saved = _sheet(path), Location.in_scratch(Scratch(str(path), "sheet.txt"))
    with Path(saved.path).open("w", encoding="utf-8") as file:
        file.writelines("\t".join(row).replace("\n", " ") + "\n" for row in rows)
    return saved


def _sheet(path: Location) -> list[list[str]]:
    """Return the rows of the only sheet that is not empty."""
    from openpyxl import load_workbook

    with path.open_decompressed() as file, warnings.catch_warnings(action="ignore"):  # about unknown styles
        allowance = Allowance(str(path), file.size(), "Save its sheet as .csv.")
        for member in zipfile.ZipFile(file).infolist():
            allowance.add(member.file_size)
        try:
            with closing(load_workbook(file, read_only=True, data_only=True, keep_links=False)) as book:
                sheets = {sheet.title: list(_rows(sheet, allowance)) for sheet in book.worksheets}
        except (LookupError, ValueError, TypeError, SyntaxError) as error:
            raise UserError(f"{path} is damaged, or is no .xlsx workbook: {error}") from None
    filled = {title: rows for title, rows in sheets.items() if any(rows)}
    if len(filled) > 1:
        raise UserError(
            f"{path} has {len(filled)} sheets that are not empty: {', '.join(map(repr, filled))}. "
            "Save the one with the data as a file of its own."
        )
    rows = next(iter(filled.values()), [])
    allowance.add(len(rows) * max(map(len, rows), default=0), members=0)  # as text, all rows are equally wide
    return rows


def _rows(sheet: Any, allowance: Allowance) -> Iterator[list[str]]:
    """Yield each row's texts, up to the last cell that is filled."""
    sheet.reset_dimensions()  # some programs state a size that is too small
    for cells in sheet.iter_rows():
        row = list(map(_text, cells))
        allowance.add(sum(map(len, row)) + 8 * (len(row) + 8), members=0)  # empty cells and rows take memory too
        while row and not row[-1].strip():
            row.pop()
        yield row


def _text(cell: Any) -> str:
    """Return a cell as people write it: 10 and not 10.0, with the leading zeros that it shows, and dates as in ISO."""
    value = cell.value
    if type(value) in (int, float) and abs(value) < EXACT and value == int(value):
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if value is None else str(value)
