"""Defines what every format gives: a table's titles, and its raw rows as blocks of Arrow columns."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from dist_swsp.data.reading.dialect import Dialect
from dist_swsp.data.reading.lines import Where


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
