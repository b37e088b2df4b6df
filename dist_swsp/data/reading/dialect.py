"""Works out how delimited text is cut into cells: its delimiter, and whether quotes enclose cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from dist_swsp.config.settings import DataSettings
from dist_swsp.data.reading.columns import Columns

COMMENT = re.compile(r"[#%]+(\s|$)|%%")  # starts a line. Without the space, it may be a name such as #1


class Dialect(NamedTuple):
    """Says how a line is cut into cells. The delimiter `::` is read as `:` on both sides of a blank cell."""

    delimiter: str
    quoted: bool

    def rows(self, lines: Iterable[str], strict: bool = False) -> Any:
        """Return a `csv.reader` of the lines."""
        quoting: Any = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        return csv.reader(
            lines, delimiter=self.delimiter[0], quoting=quoting, strict=strict, skipinitialspace=self.quoted
        )

    def is_comment(self, line: str, width: int, after_comment: bool) -> bool:
        """Tell whether a line in a table of `width` columns is a comment. A name may begin with `#` or `%` too."""
        if not line.startswith(("#", "%")):
            return False
        cells = self.split(line)
        filled = sum(map(bool, cells))
        if not COMMENT.match(line):
            return filled == 1 or (self.delimiter == " " and filled > width)
        return after_comment or self.delimiter == " " or width == 2 or width not in (filled, len(cells))

    def split(self, line: str) -> list[str]:
        """Return the cells of one line, without the white space around them."""
        return [cell.strip() for cell in next(self.rows([line]), [])]


def of_line(line: str, settings: DataSettings, default: str = "\t") -> Dialect:
    """Return the dialect that one line suggests. This suits a header, when the rows below it may hold anything."""
    commonest = max("\t,;|", key=line.count)
    delimiter = settings.delimiter or (commonest if commonest in line else default)
    quoted = delimiter != "\t" or line.startswith('"')
    return Dialect(delimiter, quoted if settings.quoted is None else settings.quoted)


def of_sample(lines: list[str], wanted: Columns) -> Dialect:
    """Return the dialect that best fits the first lines of a table of names."""
    settings, lines = wanted.settings, [line for line in lines if line.strip()]
    lines = [line for line in lines if not line.startswith(("#", "%"))] or lines
    delimiter = settings.delimiter or _delimiter(lines, wanted)
    quoted = delimiter != "\t" or _quotes_a_column(lines)
    return Dialect(delimiter, quoted if settings.quoted is None else settings.quoted)


def _delimiter(lines: list[str], wanted: Columns) -> str:
    """Return a tab if it is common, else the mark that cuts most lines into one number of columns, else a space."""

    def fit(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(Dialect(delimiter, True).split(line)) for line in lines)
        return max((n for width, n in widths.items() if width >= len(wanted.names)), default=0), len(lines) - widths[1]

    if 2 * sum("\t" in line for line in lines) >= len(lines):
        return "\t"
    with_colons = sum(bool(re.fullmatch(r"[^:,;]+(::[^:]+)+", line)) for line in lines)
    if "user" in wanted.names and 2 * with_colons > len(lines):
        return "::"  # as in MovieLens; in a graph it is part of names such as Gene::123
    best = max(",;|", key=fit)
    return best if fit(best)[0] >= max(fit(" ")[0], 1) or fit(best)[1] == len(lines) else " "


def _quotes_a_column(lines: list[str]) -> bool:
    """Tell whether a tab-separated file encloses nearly every cell of some column in quotes, as R does."""
    rows = [line.split("\t") for line in lines]
    enclosed = Counter(i for row in rows for i, cell in enumerate(row) if re.fullmatch(r'\s*".*"\s*', cell))
    return len(rows) > 1 and max(enclosed.values(), default=0) >= 0.9 * len(rows)


def quotes_like_a_spreadsheet(text: str) -> bool:
    """Tell whether the start of a tab-separated file has quotes only around whole cells, some of which need them."""
    enclosed = re.compile(r'(?<![^\t\n])"((?:[^"\t]|"")*+)"(?![^\t\n])')
    rest = re.sub(r'(?<![^\t\n])"[^\t]*\Z', "", enclosed.sub("", text))  # the last cell may be cut short
    return '"' not in rest and any(re.search('[",;\n]', cell) for cell in enclosed.findall(text))
