"""Works out from a table's first lines where its triples are: separator, quoting, header and columns."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from dist_swsp.data.location import Location
from dist_swsp.errors import UserError, suggest
from dist_swsp.settings import DataSettings

# What a header may call the head, the relation and the tail, the likeliest first.
TITLES = (
    ("head", "subject", "source", "src", "from", "lhs", "entity1", "node1", "subj", "h", "s"),
    ("relation", "predicate", "relationship", "rel", "property", "interaction", "edge", "type", "label", "r", "p"),
    ("tail", "object", "target", "dst", "destination", "to", "rhs", "entity2", "node2", "obj", "t", "o"),
)

SPLIT_TITLES = "split", "fold", "subset"


@dataclass(frozen=True)
class Layout:
    delimiter: str
    quoted: bool
    width: int
    skip: int  # lines before the data
    header: list[str] | None
    columns: list[int]  # of the head, the relation and the tail
    blank: list[int]  # columns that were left out only because they looked empty


def detect(path: Location, lines: list[str], settings: DataSettings) -> Layout:
    delimiter = settings.delimiter or _delimiter([line for line in lines if line.strip()])
    quoted = (delimiter != "\t" or _quotes_a_column(lines)) if settings.quoted is None else settings.quoted
    rows = {number: row for number, line in enumerate(lines, 1) if any(row := _cells(line, delimiter, quoted))} or {
        1: [""] * 3
    }
    # Titles and notes above a header have fewer cells.
    number, first = next((item for item in rows.items() if sum(map(bool, item[1])) >= 3), next(iter(rows.items())))
    if len(first) < 3:
        raise UserError(
            f"{path}, line {number}: expected head, relation and tail, but found {len(first)} column(s). "
            "If they are separated by an unusual character, set data.delimiter."
        )
    below = [row for later, row in rows.items() if later > number and row != first]
    header = first if _is_header(first, below, settings) else None
    filled = [i for i in range(len(first)) if any(row[i] for row in [first, *below] if len(row) == len(first))]
    columns = find_columns(path, header or first, settings, filled if len(filled) == 3 else None, named=bool(header))
    chosen = settings.columns or (header and titled(header))
    blank = [] if chosen else [i for i in range(len(first)) if i not in columns]
    return Layout(delimiter, quoted, len(first), number if header else 0, header, columns, blank)


def find_columns(
    path: Location, names: Sequence[str], settings: DataSettings, only: list[int] | None, named: bool = True
) -> list[int]:
    """The positions of the head, the relation and the tail: as set, as `names` say, or else the `only` three."""
    if not settings.columns:
        for name in names if named else []:
            if _title_word(name) in SPLIT_TITLES:
                raise UserError(
                    f"{path} has a column {name!r}, but one file is always split anew. Save each split as its own "
                    "file, or set data.columns to ignore that column."
                )
        if columns := (named and titled(names)) or only:
            return columns
        raise UserError(
            f"{path} has {len(names)} columns ({', '.join(map(repr, names[:8]))}). Say which are the head, the "
            "relation and the tail, by name or by position, as in data.columns=[1,2,3]."
        )
    positions = {column: i for i, name in enumerate(names) for column in (name, i + 1)}
    for column in settings.columns:
        if column not in positions:
            raise UserError(f"{path} has no column {column!r} (data.columns).{suggest(str(column), names)}")
    columns = [positions[column] for column in settings.columns]
    if len(set(columns)) < 3:
        raise UserError(f"data.columns={list(settings.columns)} must name three different columns.")
    return columns


def titled(names: Sequence[str]) -> list[int] | None:
    """The three columns, if the names tell each of them apart from all others."""
    words = [_title_word(name) for name in names]
    found = [next((title for title in titles if title in words), None) for titles in TITLES]
    return [words.index(title) for title in found if title] if all(words.count(t or "?") == 1 for t in found) else None


def _title_word(name: str) -> str:
    """`Head_ID` gives `head`."""
    return re.sub(r"(?<=\w{2})(id|name|type|label|entity|node)$", "", re.sub(r"[\W_]", "", name.lower()))


def _is_header(first: list[str], below: list[list[str]], settings: DataSettings) -> bool:
    if settings.header is not None:
        return settings.header
    if settings.columns and any(isinstance(column, str) for column in settings.columns):
        return True
    columns = titled(first)  # a relation that later rows use is data, whatever it is called
    return bool(columns and all(row[columns[1] : columns[1] + 1] != [first[columns[1]]] for row in below))


def _cells(line: str, delimiter: str, quoted: bool) -> list[str]:
    reader = csv.reader([line], delimiter=delimiter, quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE)
    return [cell.strip() for cell in next(reader, [])]


def _delimiter(lines: list[str]) -> str:
    """Tab if it is common, else the separator that cuts most lines into one number of columns, else space."""

    def fit(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(_cells(line, delimiter, True)) for line in lines)
        return max((n for width, n in widths.items() if width >= 3), default=0), len(lines) - widths[1]

    if 2 * sum("\t" in line for line in lines) >= len(lines):
        return "\t"
    best = max(",;|", key=fit)
    return best if fit(best)[0] >= max(fit(" ")[0], 1) or fit(best)[1] == len(lines) else " "


def _quotes_a_column(lines: list[str]) -> bool:
    """Whether a tab-separated file encloses nearly every cell of some column in quotes, as R does."""
    rows = [line.split("\t") for line in lines if line.strip()]
    enclosed = Counter(i for row in rows for i, cell in enumerate(row) if re.fullmatch(r'\s*".*"\s*', cell))
    return len(rows) > 1 and max(enclosed.values(), default=0) >= 0.9 * len(rows)
