"""Opens delimited text as a table: finds its first row, tells whether that is a header, and parses the rest.

Names are parsed by Arrow, which is fast, and from the first untidy line on by the `csv` module. Texts are parsed by the
strict `csv` module, since they may hold line breaks, and Arrow would let a stray quote swallow later rows in silence.
"""

import csv
from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import chain, islice
from statistics import median_low

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading.cells import MAX_NAME, TOO_WIDE
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.dialect import COMMENT, Dialect, of_line, of_sample, quotes_like_a_spreadsheet
from dist_swsp.data.reading.labels import heads_one_hot
from dist_swsp.data.reading.lines import MAX_LINE, Numbered, read_lines, refuse
from dist_swsp.data.reading.location import Location
from dist_swsp.data.reading.table import Rows, Table

SAMPLE = 200  # so many first lines decide the layout of a table of names
TITLE_LINES = 10  # the header of a table of texts is among so many first lines
NAME_BLOCK = 2**22  # bytes
TEXT_BLOCK = 8192  # rows
QUOTE_SAMPLE = 2**20  # so many first characters decide whether a table of texts has quotes around its cells


def open_names(path: Location, wanted: Columns) -> Table | None:
    """Open a table of names, with or without a header. Return None if the file is empty."""
    if not (lines := _sample(path, wanted)):
        return None
    dialect, needed = of_sample(lines, wanted), len(wanted.names) - bool(wanted.only_relation)
    rows, comments = _rows_of_sample(lines, dialect, wanted)
    rows = rows or {1: [""] * needed}
    # Titles and notes above a header have fewer cells.
    usual = max(needed, min(3, median_low(sum(map(bool, row)) for row in rows.values())))
    titled = wanted.without_relation().titled if wanted.only_relation else wanted.titled
    full = (item for item in rows.items() if sum(map(bool, item[1])) >= usual or titled(item[1]))
    number, first = next(full, next(iter(rows.items())))
    if len(first) < needed:
        wanted.require_task(path, first)
        raise UserError(
            f"{path}, line {number}: expected {wanted}, but found {len(first)} column(s). "
            "If they are separated by an unusual character, set data.delimiter."
        )
    step = len(dialect.delimiter)
    cells, below = first[::step], [row[::step] for later, row in rows.items() if later > number and row != first]
    empty = [i for i in range(len(cells)) if not any(row[i] for row in [cells, *below] if len(row) == len(cells))]
    used = max(set(range(len(cells))) - set(empty), default=0) + 1  # spreadsheets add empty columns at the end
    has_header = wanted.is_header(cells[:used], [row[:used] for row in below])
    blocks = _parse_names(path, wanted.settings.encoding, dialect, first, number if has_header else comments)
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
    blocks = _parse_names(path, settings.encoding, dialect, first, number) if lines[number:] else iter(())
    return Table(first[:: len(dialect.delimiter)], True, lambda _: blocks, dialect=dialect)


def open_texts(path: Location, wanted: Columns) -> Table | None:
    """Open a table of texts. Return None if the file holds plain lines instead."""
    settings = wanted.settings
    if not (start := _start_of_texts(path, wanted)):
        return None
    dialect, above = start
    if settings.quoted is None and not dialect.quoted:
        with path.text(settings.encoding) as text:
            dialect = dialect._replace(quoted=quotes_like_a_spreadsheet(text.read(QUOTE_SAMPLE)))
    rows = _parse_texts(path, settings.encoding, dialect, above)
    if not (top := next(rows, None)):
        return None
    first = [cell.strip() for cell in top[1]]
    second = list(islice(rows, 1))
    rows, one_hot = chain(second, rows), any(heads_one_hot(first, row, wanted) for _, row in second)
    has_header = wanted.is_header(first) or (one_hot and settings.header is None)
    if has_header:  # files that were joined repeat it
        rows = ((number, [""] * len(row) if row == top[1] else row) for number, row in rows)
    else:
        rows = chain([top], rows)

    def read(positions: Sequence[int]) -> Iterator[Rows]:
        while block := list(islice(rows, TEXT_BLOCK)):
            where = Numbered(str(path), "line", [number for number, _ in block])
            yield Rows({i: pa.array([row[i] for _, row in block]) for i in positions}, where)

    return Table(first, has_header, read, dialect=dialect)


def starts_with_titles(path: Location, wanted: Columns) -> bool:
    """Tell whether a file of questions starts with a header of several columns, whatever the file is called.

    A title on its own may be a name or a text, and so may words between commas unless they name two roles.
    """
    settings = wanted.settings
    line = next(filter(str.strip, _first_lines(path, settings.encoding, TITLE_LINES)), "")
    dialect = of_line(line, settings)
    cells = dialect.split(line)
    if settings.header is not None:
        return settings.header and len(cells) > 1
    if len(cells) < 2 or all(wanted.place(cells, role) is None for role in wanted.names):
        return False
    if not wanted.is_prose:
        return True
    has_second = any(wanted.place(cells, role) is not None for role in {"label", "document"} - set(wanted.names))
    return has_second or (dialect.delimiter == "\t" and not any(" " in cell for cell in cells))


def _rows_of_sample(lines: list[str], dialect: Dialect, wanted: Columns) -> tuple[dict[int, list[str]], int]:
    """Return the rows that are neither blank nor comments by their line, and the line of the last comment above all."""
    rows = {number: row for number, line in enumerate(lines, 1) if any(row := dialect.split(line))}
    plain = [sum(map(bool, row)) for row in rows.values() if not row[0].startswith(("#", "%"))]
    width, comments = median_low(plain or [sum(map(bool, row)) for row in rows.values()] or [0]), {-1}
    for number, row in rows.items():
        if dialect.is_comment(lines[number - 1], width, number - 1 in comments):
            has_titles = wanted.titled(row) or (wanted.only_relation and wanted.without_relation().titled(row))
            if not (has_titles and len(row) >= width and row[0].strip("#%")):  # a header may start with the mark
                comments.add(number)
    rows = {number: row for number, row in rows.items() if number not in comments}
    return rows, max(0, *(number for number in comments if number < min(rows, default=0)))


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
            titles, below = (
                line.split(dialect.delimiter),
                "".join(lines[above + 1 : above + 2]).split(dialect.delimiter),
            )
            is_header = wanted.titled(titles) or heads_one_hot(titles, below, wanted)
            if is_header and settings.label_prefix not in "".join(lines[:above]):
                return dialect, above
    name, first = path.path.name.lower(), next(filter(str.strip, lines), "")
    dialect, labels = of_line(first, settings), [word for word in first.split() if settings.label_prefix in word]
    is_csv = ".csv" in name and (not labels or dialect.delimiter in "".join(labels))  # else it is fastText's, misnamed
    is_tsv = ".tsv" in name and wanted.titled(first.split(dialect.delimiter))
    is_titled = len(wanted.names) == 1 and not wanted.training and starts_with_titles(path, wanted)
    return (dialect, 0) if settings.columns or is_csv or is_tsv or is_titled else None


def _parse_names(path: Location, encoding: str, dialect: Dialect, first: list[str], skip: int) -> Iterator[Rows]:
    """Yield all columns of the lines after the first `skip`. `first` is the first row, whose width all must have."""
    done = yield from _parse_tidy_names(path, encoding, dialect, len(first), skip)
    if done is not None:
        yield from _parse_untidy_names(path, encoding, dialect, first, skip, done)


def _parse_tidy_names(
    path: Location, encoding: str, dialect: Dialect, width: int, skip: int
) -> Generator[Rows, None, int | None]:
    """Yield blocks until one has a line that Arrow cannot parse, and then return the number of the last row given."""
    delimiter, step, names = dialect.delimiter[0], len(dialect.delimiter), [str(i) for i in range(width)]
    malformed: list[pacsv.InvalidRow] = []
    blank_lines: list[int] = []

    def on_invalid(row: pacsv.InvalidRow) -> str:
        if row.text.replace(delimiter, "").strip(" \t\xa0\x1a"):
            malformed.append(row)
            return "error"
        blank_lines.append(row.number)
        return "skip"

    def with_blanks(row: int) -> int:
        return reduce(lambda line, blank: line + (blank <= line), blank_lines, row)

    def line_of(done: int, row: int) -> str:
        return f"{path}, line {with_blanks(done + row + 1)}"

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
                if _is_untidy(batch, dialect):
                    return with_blanks(done)
                where, done = partial(line_of, done), done + len(batch)
                for between in (column for i, column in enumerate(batch.columns) if i % step):
                    refuse(pc.not_equal(pc.utf8_trim_whitespace(between), ""), where, TOO_WIDE)
                yield Rows(dict(enumerate(batch.columns[::step])), where)
    except pa.ArrowInvalid as error:
        if malformed:
            return with_blanks(done)
        if "straddl" in str(error):
            raise OSError(f"a quote is not closed, or a line has more than {MAX_NAME:,} characters") from None
        raise
    return None


def _is_untidy(batch: pa.RecordBatch, dialect: Dialect) -> bool:
    """Tell whether rows of the right width hold a comment, or a quote after a space, which Arrow takes for text."""
    if dialect.delimiter == " " or batch.num_columns == 2:
        marks = ("#", "%") if dialect.delimiter == " " else ("# ", "% ")
        starts = (batch[0].filter(pc.starts_with(batch[0], mark)).to_pylist() for mark in marks)
        if any(map(COMMENT.match, chain.from_iterable(starts))):
            return True
    quotable = batch.columns if dialect.quoted and dialect.delimiter != " " else []
    spaced = (column.filter(pc.starts_with(column, " ")) for column in quotable)
    return any(pc.any(pc.starts_with(pc.utf8_ltrim(cells, " "), '"')).as_py() for cells in spaced)


def _parse_untidy_names(
    path: Location, encoding: str, dialect: Dialect, first: list[str], skip: int, done: int
) -> Iterator[Rows]:
    """Yield the rows after number `done`, without comments, and whatever delimiters they have at their ends."""
    width, step = len(first), len(dialect.delimiter)
    filled = max((place + 1 for place, cell in enumerate(first) if cell), default=width)

    def without_comments(lines: Iterable[str]) -> Iterator[str]:
        is_comment = False
        for line in lines:
            is_comment = dialect.is_comment(line, filled, is_comment)
            yield "\n" if is_comment else line

    def checked(number: int, row: list[str]) -> list[str]:
        between = (cell for place, cell in enumerate(row) if place % step) if step > 1 else ()
        if len(row) < filled or "".join([*row[width:], *between]).strip():
            problem = _wrong_width(width, dialect.delimiter[0], len(row))
            raise UserError(f"{path}, line {number}: {problem}: {dialect.delimiter[0].join(row)[:80]!r}")
        return (row + [""] * (width - len(row)))[:width:step]

    with path.text(encoding) as text:
        parsed = enumerate(dialect.rows(without_comments(islice(text, skip, None))), skip + 1)
        rows = ((n, checked(n, row)) for n, row in parsed if n > done and "".join(row).strip(" \t\xa0\x1a"))
        while block := list(islice(rows, TEXT_BLOCK)):
            numbers, cells = zip(*block, strict=True)
            columns = map(pa.array, zip(*cells, strict=True))
            yield Rows(dict(enumerate(columns)), Numbered(str(path), "line", list(numbers)))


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
