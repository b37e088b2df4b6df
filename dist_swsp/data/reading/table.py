"""Defines what every format gives: a table's titles, and its raw rows as blocks of Arrow columns."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from dist_swsp.data.reading.dialect import Dialect
from dist_swsp.data.reading.lines import Where
from dist_swsp.data.reading.roles import is_numbered


class Rows(NamedTuple):
    """Holds a block of rows as the file has them."""

    columns: dict[int, pa.Array]  # by position: those that were asked for, and perhaps others
    where: Where
    left_out: int = 0  # how many rows the format dropped, such as triples with a literal


class Table(NamedTuple):
    """Describes an open table. Its rows can be read once."""

    first_row: list[str]
    has_header: bool  # whether the first row holds titles
    read: Callable[[Sequence[int]], Iterator[Rows]]  # takes the positions of the columns that are needed
    unplaced: Sequence[int] = ()  # columns that only a title or a setting can choose, such as those that look empty
    dialect: Dialect | None = None  # None if the cells have types of their own
    layout: str = ""  # for the summary, if the file's own columns are not these

    @property
    def has_titles(self) -> bool:
        """Tell whether there is a header that does more than count the columns."""
        return self.has_header and not is_numbered(self.first_row)

    def name_of(self, place: int) -> str:
        """Name a column in a sentence, by its title or else by its number from 1."""
        title = self.first_row[place] if self.has_titles else ""
        return repr(title[:40]) if title else f"column {place + 1}"
