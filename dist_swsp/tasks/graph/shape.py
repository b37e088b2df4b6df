"""Refuses a graph whose columns were taken by their order, if its shape says that they hold something else."""

import re
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from dist_swsp.core.errors import UserError
from dist_swsp.data.database import count
from dist_swsp.data.reading.reader import TableFile
from dist_swsp.data.reading.values import FALSE, FLAGS, as_number

SAMPLE = 100_000  # about so many rows are looked at, from all parts of the data
FEWEST = 5  # different names in the second column, below which their number says nothing
MANY = 50  # relations
UNIX_TIME = re.compile(r"(9|1\d)\d{8}(\d{3})?")  # from 1998 to 2033, in seconds or milliseconds


class Shape(NamedTuple):
    """Holds the different names in each column of a sample of the rows."""

    first: set[str]
    second: set[str]
    third: set[str]

    def holds_relations(self, column: set[str], other: set[str]) -> bool:
        """Tell whether an outer `column` looks like the relations between the second column and the `other`."""
        second = self.second
        is_smallest = 2 * len(column) <= min(len(second), len(other)) and 3 * len(second) >= len(other)
        are_ids = all(name.isdigit() for name in second | other)
        if are_ids and all(name.isdigit() for name in column):  # ids are shared by chance, so only their number tells
            return is_smallest and len(second) >= FEWEST
        if 10 * len(column & other) >= len(column):
            return False
        shared = len(second & other)
        are_entities = shared > 1 and (2 * shared > len(second) or (len(column) < len(second) <= 5 * shared))
        return (are_entities and (is_smallest or not are_ids)) or (is_smallest and len(second) > MANY)


def require_plausible(db: DuckDBPyConnection, file: TableFile) -> None:
    """Refuse the table `raw` if it is implausible as a graph. `file` is the first that it was read from."""
    step = count(db, "SELECT count(*) FROM raw") // SAMPLE + 1
    sample = db.sql(f"SELECT head, relation, tail FROM raw WHERE hash(rowid) % {step} = 0").to_arrow_table()
    shape = Shape(*(set(column.unique().to_pylist()) for column in sample.columns))
    numbers = [file.places[role] + 1 for role in ("head", "relation", "tail") if role in file.places]
    if len(numbers) == 3:
        problem = _problem_of_triples(shape, *numbers)
    elif shape.first.isdisjoint(shape.third):
        problem = (
            "no name is in both of its columns. If these are users and items, add --task rec. "
            f"If it is a graph, set {_columns(*numbers)}."
        )
    else:
        problem = ""
        if all(name.isdigit() for name in shape.first | shape.third):
            file.notes.append("If the two columns are users and items, and no graph, add --task rec.")
    if problem:
        raise UserError(f"{file.path}: {problem}")


def _problem_of_triples(shape: Shape, a: int, b: int, c: int) -> str:
    """Say what is wrong and which setting is right, or nothing. `a`, `b` and `c` are the numbers of the columns."""
    first, second, third = shape
    as_is = f"If the order is head, relation, tail, set {_columns(a, b, c)}."
    if_relations = f"If it holds the relations, set {_columns(a, c, b)}."
    is_apart = 10 * len(first & third) < len(third)
    is_last = shape.holds_relations(third, first) or (is_apart and len(second) > max(MANY, 3 * len(third)))
    if all(as_number(name) is not None for name in third):
        are_ids = all(name.isdigit() for name in third)
        are_nodes = len(second) > MANY or (len(second) > 2 and 2 * len(first & second) > len(second))
        # Ids are shared by chance, so whole numbers need more: the heads are the middle names, or the third are times.
        are_edges = len(second) >= FEWEST and _overlap(first, second) > 0.5 > 2 * _overlap(first, third)
        are_times = all(map(UNIX_TIME.fullmatch, third)) and not any(map(UNIX_TIME.fullmatch, first))
        are_weights = (not are_ids or are_edges or are_times) and are_nodes and 3 * len(second) > len(first)
        if is_last or are_weights or min(len(first), len(second)) > 3 * len(third):
            if third <= FLAGS and third & FALSE:
                if_edges = f"If it marks edges as true or false, set data.truth_column={c}."
            else:
                if_edges = f"If it holds the weights or times of edges, set {_columns(a, b)}."
            may_be_relations = are_ids and len(third) <= len(second) and not are_times
            advice = f"{if_relations} {if_edges}" if may_be_relations else f"{if_edges} {if_relations}"
            return (
                f"the third column looks like {'relations, ' * may_be_relations}weights, ratings or times, "
                f"and not like tails. {advice} If these are users and items, add --task rec. {as_is}"
            )
    if is_last:
        return f"the third column looks like the relations. {if_relations} {as_is}"
    if shape.holds_relations(first, third):
        return f"the first column looks like the relations. If it is, set {_columns(b, a, c)}. {as_is}"
    words = {name for name in second if not name.isdigit()}
    if len(words) >= FEWEST and 2 * len(words & (first | third)) > len(second) > len(first) / 3:
        return (
            "most names in the second column are entities too, so it may not hold relations. If each line has a node "
            f"and its neighbours, set data.adjacency=true. {as_is}"
        )
    return ""


def _overlap(some: set[str], others: set[str]) -> float:
    """Return the share of all these names that are in both sets."""
    return len(some & others) / len(some | others)


def _columns(*numbers: int) -> str:
    return f"data.columns=[{','.join(map(str, numbers))}]"
