"""Honours or questions the columns that change what a row means: those that mark it as false, or as disliked."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading.columns import Columns, column_numbers
from dist_swsp.data.reading.lines import refuse
from dist_swsp.data.reading.location import Location
from dist_swsp.data.reading.roles import has_role
from dist_swsp.data.reading.table import Rows, Table
from dist_swsp.data.reading.values import FALSE, FLAGS, TRUE, among, as_number, distinct, lowered

MOST_RATINGS = 21  # a column without a title that has more different values holds counts or times
DENIALS = {"qualifier": frozenset({"not"}), "action": frozenset({"dislike", "disliked", "down", "thumbs_down"})}


class Meaning:
    """Watches the spare columns of one file of training data while it is read."""

    def __init__(self, path: Location, table: Table, wanted: Columns, taken: Collection[int], first: Rows) -> None:
        """`taken` are the columns that have a role, and `first` is the first block of rows."""
        self.path, self.table, self.settings = path, table, wanted.settings
        self.is_graph = "head" in wanted.names
        self.marks: list[int] = []  # the columns that mark rows as true or false
        self.doubted: dict[int, set[str]] = {}  # those that may have to be questioned, with their values so far
        self.left_out = Counter[int]()  # rows, by the column that marked them
        spare = [place for place in first.columns if place not in taken] if wanted.training else []
        chosen = self.settings.truth_column
        if chosen is not None:
            self.marks = [place for place in spare if place == column_numbers(table.first_row).get(chosen)]
        elif table.has_titles:
            self.marks = [place for place in spare if self._is_mark(table.first_row[place], first.columns[place])]
        if (chosen if self.is_graph else self.settings.min_rating) is None:
            if table.has_titles:
                doubted = [i for i in spare if has_role(table.first_row[i], "weight" if self.is_graph else "rating")]
            else:
                doubted = sorted(i for i in spare if i > max(taken))[: None if self.is_graph else 1]
            self.doubted = {place: set() for place in doubted if place not in self.marks}

    def true_rows(self, rows: Rows) -> pa.Array | None:
        """Return a mask of the rows that no column marks as false, or None if there is no such column."""
        for place, seen in list(self.doubted.items()):
            found = distinct(rows.columns[place]) - {self._title(place).lower()}
            seen |= found if self.is_graph or len(seen) <= MOST_RATINGS else set(filter(_is_dislike, found))
            if not (seen <= FLAGS if self.is_graph else self.table.has_titles or len(seen) <= MOST_RATINGS):
                del self.doubted[place]
        kept = None
        for place in self.marks:
            cells, title = lowered(rows.columns[place]), self._title(place)
            problem = (
                f"{self.table.name_of(place)} should mark the row as true or false, as 1 and 0 do. "
                "If it means something else, set data.truth_column=0"
            )
            false = TRUE if has_role(title, "negated") else FALSE
            if denials := self._denials(title):
                false |= denials
            else:
                refuse(pc.invert(among(cells, FLAGS | {"", "nan", title.lower()})), rows.where, problem)
            true = pc.invert(among(cells, false))
            self.left_out[place] += true.false_count
            kept = true if kept is None else pc.and_(kept, true)
        return kept

    def question(self) -> None:
        """Refuse the file, once all of it is read, if a column may mark rows as false or as disliked."""
        for place, seen in self.doubted.items():
            start = f"{self.path}: {self.table.name_of(place)}"
            if self.is_graph and seen & FALSE:
                raise UserError(
                    f"{start} has only {' and '.join(sorted(seen))}, so it may mark rows as false. To leave those out, "
                    f"set {self._setting('truth_column', place)}. If all rows are true, set data.truth_column=0."
                )
            if not self.is_graph and (low := sorted(filter(_is_dislike, seen))):
                ratings = [rating for value in seen if (rating := as_number(value)) is not None]
                liked, lowest = min([1, *(rating for rating in ratings if rating > 0)]), min([-1, *ratings])
                is_plain = len(self.doubted) == 1 and (self.table.has_titles or not self.settings.columns)
                column = "" if is_plain else f" {self._setting('rating_column', place)}"
                raise UserError(
                    f"{start} has ratings of {low[0]}, which may mean dislike. To leave such rows out, set "
                    f"data.min_rating={liked:g}{column}. To count all rows, set data.min_rating={lowest:g}{column}."
                )

    def sentences(self) -> Iterator[str]:
        """Yield a sentence for the summary about each column that left rows out."""
        for place, count in (+self.left_out).items():
            column = self.table.name_of(place)
            yield f"Rows of {self.path.path.name} left out because {column} marks them as false: {count:,}."

    def _is_mark(self, title: str, column: pa.Array) -> bool:
        if denials := self._denials(title):
            return bool(distinct(column) & denials)
        if self.is_graph and has_role(title, "perhaps truth"):
            values = distinct(column)
            others = values - FLAGS
            mostly_flags = 2 * among(lowered(column), FLAGS).true_count > len(column)
            return bool(values) and (not others or (mostly_flags and all(as_number(value) is None for value in others)))
        return has_role(title, "negated") or (self.is_graph and has_role(title, "truth"))

    def _denials(self, title: str) -> frozenset[str]:
        """Return the words that make a row false in a column with this title, if it may hold other words too."""
        role = "qualifier" if self.is_graph else "action"
        return DENIALS[role] if has_role(title, role) else frozenset()

    def _title(self, place: int) -> str:
        return self.table.first_row[place] if self.table.has_titles else ""

    def _setting(self, name: str, place: int) -> str:
        return shlex.quote(f"data.{name}={self._title(place) or place + 1}")


def _is_dislike(value: str) -> bool:
    return value in FALSE - {"-"} or ((number := as_number(value)) is not None and number <= 0)
