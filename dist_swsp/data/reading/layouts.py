"""Opens text whose lines are not the rows of a table: adjacency lists and matrices, and the edge lists of networkx."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

import pyarrow as pa

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading import delimited
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.dialect import COMMENT, Dialect, of_sample
from dist_swsp.data.reading.lines import MAX_LINE, Numbered
from dist_swsp.data.reading.location import Location
from dist_swsp.data.reading.table import Rows, Table
from dist_swsp.data.reading.values import as_number

BLOCK = 2**16  # rows
WITH_ATTRIBUTES = re.compile(r"([^{]+?)[\s,;|](\{\s*(?:['\"].*)?\})\s*")
ATTRIBUTE = re.compile(r"""['"]([^'"]+)['"]: *(?:'([^']*)'|"([^"]*)"|(?:np\.\w+\()?([^,})]*))""")
INTEGERS = re.compile(r"[\d\s]*")

RowsOfLine = Callable[[str], Iterable[Sequence[str]]]  # raises ValueError with the problem if the line is malformed


def open_records(path: Location, wanted: Columns) -> Table | None:
    """Open text in the layout that its first lines have, which is most often a plain table."""
    if wanted.training or wanted.only_relation:
        lines = [line for _, line in islice(_lines(path, wanted), delimited.SAMPLE)]
        if lines and not any("\0" in line for line in lines):
            dialect = of_sample([line[:1000] for line in lines], wanted)
            for layout in _edges_with_attributes, _adjacency_matrix, _adjacency_list:
                if table := layout(path, wanted, lines, dialect):
                    return table
    return delimited.open_names(path, wanted)


def _edges_with_attributes(path: Location, wanted: Columns, lines: list[str], _: Dialect) -> Table | None:
    """Open lines such as `a b {'weight': 2}`. Each attribute that the first lines have becomes a column."""
    matches = [match for line in lines if (match := WITH_ATTRIBUTES.fullmatch(line))]
    if not wanted.only_relation or len(matches) < len(lines):
        return None
    dialect = of_sample([match[1] for match in matches], wanted)
    if len(dialect.split(matches[0][1])) != 2:
        return None
    keys = list(dict.fromkeys(found[0] for match in matches for found in ATTRIBUTE.findall(match[2])))

    def rows_of(line: str) -> Iterator[list[str]]:
        if not (match := WITH_ATTRIBUTES.fullmatch(line)) or len(ends := dialect.split(match[1])) != 2:
            raise ValueError("expected two names, and attributes in braces")
        values = {key: "".join(value) for key, *value in ATTRIBUTE.findall(match[2])}
        yield [*ends, *(values.get(key, "") for key in keys)]

    return _table(path, wanted, ["source", "target", *keys], rows_of)


def _adjacency_matrix(path: Location, wanted: Columns, lines: list[str], dialect: Dialect) -> Table | None:
    """Open a square of numbers whose rows and columns have the same names. Each number but 0 is an edge."""
    if not wanted.only_relation or len(lines) < 3 or wanted.settings.header is False:
        return None
    names = list(filter(None, dialect.split(lines[0])))
    rows = [row for line in lines[1:] if any(row := dialect.split(line))]
    starts = {row[0] for row in rows}
    names = names[1:] if names and names[0] not in starts else names  # the corner may have a title
    if not starts <= set(names) or len(starts) != len(rows) or len(rows) < min(len(names), delimited.SAMPLE - 1):
        return None
    if len(names) < 3 and dialect.split(lines[0])[0]:  # a few triples can look like this
        return None
    if any(len(row) <= len(names) or any(cell and as_number(cell) is None for cell in row[1:]) for row in rows):
        return None

    def rows_of(line: str) -> Iterator[tuple[str, str, str]]:
        head, *cells = dialect.split(line)
        if line == lines[0] or not (head or any(cells)):
            return
        if len(cells) < len(names) or any(cells[len(names) :]) or None in map(as_number, filter(None, cells)):
            raise ValueError(f"expected a name and {len(names)} numbers")
        yield from ((head, tail, cell) for tail, cell in zip(names, cells, strict=False) if as_number(cell))

    layout = "an adjacency matrix, with an edge from a row to a column for each number but 0"
    return _table(path, wanted, ["source", "target", "weight"], rows_of, layout)


def _adjacency_list(path: Location, wanted: Columns, lines: list[str], dialect: Dialect) -> Table | None:
    """Open lines that each hold a user and all of their items, or a node and all of its neighbours."""
    settings, first, last = wanted.settings, wanted.names[0], wanted.names[-1]
    are_ids = all(map(INTEGERS.fullmatch, lines))

    def split(line: str) -> list[str]:
        return line.split() if are_ids else list(filter(None, dialect.split(line)))

    is_list = settings.adjacency
    if is_list is None and wanted.training:
        is_list = path.ending == ".adjlist"
        if not (is_list or first != "user" or settings.columns or settings.header or wanted.extras):
            is_list = _lists_items(path, wanted, list(filter(None, map(split, lines))), are_ids)
    if not is_list:
        return None

    def rows_of(line: str) -> Iterator[tuple[str, str]]:
        names = split(line)
        return ((names[0], name) for name in names[1:])

    return _table(path, wanted, [first, last], rows_of, f"an adjacency list, with a {first} and its {last}s a line")


def _lists_items(path: Location, wanted: Columns, rows: list[list[str]], are_ids: bool) -> bool:
    """Tell whether the rows each have another user, and vary in length. Refuse a small file that is unclear."""
    if len(rows) < 2 or len({row[0] for row in rows}) < len(rows) or any(map(wanted.titled, rows[:10])):
        return False
    widths = Counter(map(len, rows))
    width, count = widths.most_common(1)[0]
    if len(widths) > 1:
        is_damaged_table = width <= 4 and count > 0.9 * len(rows)
        return not is_damaged_table and (are_ids or len(widths) > 2)
    if are_ids and width in (3, 4) and len(rows) < delimited.SAMPLE:
        last = [int(row[-1]) for row in rows]
        if not (max(last) <= 5 if width == 3 else min(last) > 10**8):  # ratings, or times
            raise UserError(
                f"{path}: each user has one line, of {width} numbers. If all but the first are items, set "
                "data.adjacency=true. If the item is followed by a rating or a time, set data.adjacency=false."
            )
    return False


def _lines(path: Location, wanted: Columns) -> Iterator[tuple[int, str]]:
    """Yield the lines that are neither blank nor comments, with their numbers."""
    with path.text(wanted.settings.encoding) as text:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise UserError(f"{path}, line {number}: over {MAX_LINE:,} characters.")
            is_comment = COMMENT.match(line) or (path.ending == ".adjlist" and line.startswith("#"))
            if line.strip() and not is_comment:
                yield number, line.lstrip("\ufeff").rstrip("\n")


def _table(path: Location, wanted: Columns, titles: list[str], rows_of: RowsOfLine, layout: str = "") -> Table:
    """Return the table whose rows are those that each line of the file gives."""

    def numbered_rows() -> Iterator[tuple[int, Sequence[str]]]:
        for number, line in _lines(path, wanted):
            try:
                yield from ((number, row) for row in rows_of(line))
            except ValueError as error:
                raise UserError(f"{path}, line {number}: {error}: {line[:80]!r}") from None

    def read(positions: Sequence[int]) -> Iterator[Rows]:
        rows = numbered_rows()
        while block := list(islice(rows, BLOCK)):
            where = Numbered(str(path), "line", [number for number, _ in block])
            yield Rows({i: pa.array([row[i] for _, row in block]) for i in positions}, where)

    return Table(titles, True, read, layout=layout)
