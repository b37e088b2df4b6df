"""Opens delimited text as a table: finds its first row, tells whether that is a header, and parses the rest.

Names are parsed by Arrow, which is fast. Texts are parsed by the strict `csv` module, since they may hold line breaks,
and Arrow would let a stray quote swallow later rows in silence.
"""

import csv
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import chain, islice
from statistics import median_low

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading.cells import MAX_NAME, TOO_WIDE
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.dialect import Dialect, of_line, of_sample
from dist_swsp.data.reading.lines import MAX_LINE, Numbered, read_lines, refuse
from dist_swsp.data.reading.location import Location
from dist_swsp.data.reading.table import Rows, Table

SAMPLE = 200  # so many first lines decide the layout of a table of names
TITLE_LINES = 10  # the header of a table of texts is among so many first lines
NAME_BLOCK = 2**22  # bytes
TEXT_BLOCK = 8192  # rows


def open_names(path: Location, wanted: Columns) -> Table | None:
    """Open a table of names, with or without a header. Return None if the file is empty."""
    if not (lines := _sample(path, wanted)):
        return None
    dialect, needed = of_sample(lines, wanted), len(wanted.names)
    rows = {number: row for number, line in enumerate(lines, 1) if any(row := dialect.split(line))}
    rows = rows or {1: [""] * needed}
    # Titles and notes above a header have fewer cells.
    usual = max(needed, min(3, median_low(sum(map(bool, row)) for row in rows.values())))
    full = (item for item in rows.items() if sum(map(bool, item[1])) >= usual or wanted.titled(item[1]))
    number, first = next(full, next(iter(rows.items())))
    if len(first) < needed:
        wanted.require_task(path, first)
        raise UserError(
            f"{path}, line {number}: expected {wanted}, but found {len(first)} column(s). "
            "If they are separated by an unusual character, set data.delimiter."
        )
    step = len(dialect.delimiter)
    cells, below = first[::step], [row[::step] for later, row in rows.items() if later > number and row != first]
    has_header = wanted.is_header(cells, below)
    empty = [i for i in range(len(cells)) if not any(row[i] for row in [cells, *below] if len(row) == len(cells))]
    blocks = _parse_names(path, wanted.settings.encoding, dialect, len(first), number if has_header else 0)
    return Table(cells, has_header, lambda _: blocks, empty, dialect)


def open_queries(path: Location, wanted: Columns) -> Table | None:
    """Open a table of names that may lack some roles. Return None if the file has no header, and so holds lines."""
    settings, lines = wanted.settings, _sample(path, wanted)
    dialect = of_line(next(filter(str.strip, lines), ""), settings, "," if path.has_suffix(".csv") else "\t")
    rows = {number: row for number, line in enumerate(lines, 1) if any(row := dialect.split(line))}
    number, first = next(iter(rows.items()), (0, []))
    titled = any(wanted.place(first, role) is not None for role in wanted.names) and "?" not in first
    if not (titled if settings.header is None else settings.header):
        return None
    blocks = _parse_names(path, settings.encoding, dialect, len(first), number) if lines[number:] else iter(())
    return Table(first[:: len(dialect.delimiter)], True, lambda _: blocks, dialect=dialect)


def open_texts(path: Location, wanted: Columns) -> Table | None:
    """Open a table of texts. Return None if the file holds plain lines instead."""
    settings = wanted.settings
    if not (start := _start_of_texts(path, wanted)):
        return None
    rows = _parse_texts(path, settings.encoding, *start)
    if not (top := next(rows, None)):
        return None
    first = [cell.strip() for cell in top[1]]
    has_header = wanted.is_header(first)
    if has_header:  # files that were joined repeat it
        rows = ((number, [""] * len(row) if row == top[1] else row) for number, row in rows)
    else:
        rows = chain([top], rows)

    def read(positions: Sequence[int]) -> Iterator[Rows]:
        while block := list(islice(rows, TEXT_BLOCK)):
            where = Numbered(str(path), "line", [number for number, _ in block])
            yield Rows({i: pa.array([row[i] for _, row in block]) for i in positions}, where)

    return Table(first, has_header, read, dialect=start[0])


def _first_lines(path: Location, encoding: str, count: int) -> list[str]:
    """Return the first lines. One that is too long for a name comes in pieces."""
    with path.text(encoding) as text:
        lines = islice(iter(lambda: text.readline(MAX_NAME + 1), ""), count)
        return [line.lstrip("\ufeff").rstrip("\n") for line in lines]


def _sample(path: Location, wanted: Columns) -> list[str]:
    """Return the first lines of a table of names, and refuse a file that cannot be one."""
    lines = _first_lines(path, wanted.settings.encoding, SAMPLE)
    for number, line in enumerate(lines, 1):
        if "\0" in line:  # UTF-16 without a mark, or a workbook
            raise UnicodeError
        if len(line) > MAX_NAME:
            raise UserError(f"{path}, line {number}: over {MAX_NAME:,} characters.")
    return lines


def _start_of_texts(path: Location, wanted: Columns) -> tuple[Dialect, int] | None:
    """Return the dialect of a table of texts and the number of lines above it, or None if the file is no table."""
    settings, lines = wanted.settings, _first_lines(path, wanted.settings.encoding, TITLE_LINES)
    if len(wanted.names) > 1:  # one title could be a word of prose
        for above, line in enumerate(lines):
            dialect = of_line(line, settings)
            if wanted.titled(line.split(dialect.delimiter)) and settings.label_prefix not in "".join(lines[:above]):
                return dialect, above
    name, first = path.path.name.lower(), next(filter(str.strip, lines), "")
    dialect, labels = of_line(first, settings), [word for word in first.split() if settings.label_prefix in word]
    is_csv = ".csv" in name and (not labels or dialect.delimiter in "".join(labels))  # else it is fastText's, misnamed
    is_tsv = ".tsv" in name and wanted.titled(first.split(dialect.delimiter))
    return (dialect, 0) if settings.columns or is_csv or is_tsv else None


def _parse_names(path: Location, encoding: str, dialect: Dialect, width: int, skip: int) -> Iterator[Rows]:
    """Yield all columns of the lines after the first `skip`. Blank lines of the wrong width are left out."""
    delimiter, step, names = dialect.delimiter[0], len(dialect.delimiter), [str(i) for i in range(width)]
    malformed: list[pacsv.InvalidRow] = []
    blank_lines: list[int] = []

    def on_invalid(row: pacsv.InvalidRow) -> str:
        if row.text.replace(delimiter, "").strip(" \t\xa0\x1a"):
            malformed.append(row)
            return "error"
        blank_lines.append(row.number)
        return "skip"

    def line_of(done: int, row: int) -> str:
        return f"{path}, line {reduce(lambda line, blank: line + (blank <= line), blank_lines, done + row + 1)}"

    read = pacsv.ReadOptions(
        use_threads=False, block_size=NAME_BLOCK, skip_rows=skip, column_names=names, encoding=encoding
    )
    parse = pacsv.ParseOptions(
        delimiter=delimiter,
        quote_char=dialect.quoted and '"',
        newlines_in_values=dialect.quoted,
        ignore_empty_lines=False,  # so that rows count lines
        invalid_row_handler=on_invalid,
    )
    convert, done = pacsv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())), skip
    try:
        with path.stream() as stream, pacsv.open_csv(stream, read, parse, convert) as batches:
            for batch in batches:
                where, done = partial(line_of, done), done + len(batch)
                for between in (column for i, column in enumerate(batch.columns) if i % step):
                    refuse(pc.not_equal(pc.utf8_trim_whitespace(between), ""), where, TOO_WIDE)
                yield Rows(dict(enumerate(batch.columns[::step])), where)
    except pa.ArrowInvalid as error:
        for row in malformed:
            problem = _wrong_width(width, delimiter, row.actual_columns)
            raise UserError(f"{path}, line {row.number}: {problem}: {row.text[:80]!r}") from None
        if "straddl" in str(error):
            raise OSError(f"a quote is not closed, or a line has more than {MAX_NAME:,} characters") from None
        raise


def _parse_texts(path: Location, encoding: str, dialect: Dialect, skip: int) -> Iterator[tuple[int, list[str]]]:
    """Yield each row after the first `skip` lines, with the line that it starts on. A blank row has empty cells."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    blocks = (pc.binary_join_element_wise(lines, "", "\n").to_pylist() for lines, _ in read_lines(path, encoding))
    reader = dialect.rows(islice(chain.from_iterable(blocks), skip, None), strict=True)
    number, width = skip + 1, 0
    try:
        for row in reader:
            if any(map(str.strip, row)):
                if len(row) != (width := width or len(row)):
                    raise csv.Error(_wrong_width(width, dialect.delimiter, len(row)))
                yield number, row
            elif width:
                yield number, [""] * width
            number = skip + reader.line_num + 1
    except csv.Error as error:
        quotes = "are only text" if dialect.quoted else "enclose cells"
        advice = f"If quotes {quotes}, set data.quoted={not dialect.quoted}."
        raise UserError(f"{path}, line {number}: {error}. {advice}") from None


def _wrong_width(expected: int, delimiter: str, found: int) -> str:
    return f"expected {expected} columns separated by {delimiter!r}, but found {found}"
