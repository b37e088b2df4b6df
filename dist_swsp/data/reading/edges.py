"""Tells whether a table of a graph is an edge list, which has one relation and no column for it."""

import re

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading.columns import Columns, column_numbers
from dist_swsp.data.reading.location import Location
from dist_swsp.data.reading.roles import DIRECTIONS, has_role, is_index
from dist_swsp.data.reading.table import Rows, Table
from dist_swsp.data.reading.values import FLAGS, as_number, distinct

ENDINGS = ".edgelist", ".edges", ".ncol"  # of files whose numbers after the second column are weights or times
NO_RELATION = "weight", "time", "entity", "negated", "truth", "perhaps truth"  # the roles of an edge's other columns


def columns_for(path: Location, table: Table, wanted: Columns, in_order: list[int]) -> tuple[Columns, list[int]]:
    """Return the roles that a table's first row provides, and the columns that may be chosen by their order."""
    cells, edges = table.first_row, wanted.without_relation()
    if not wanted.only_relation or (table.has_titles and wanted.titled(cells) and not wanted.settings.columns):
        return wanted, in_order
    if weights := wanted.settings.weight_column:
        in_order = [place for place in in_order if place != column_numbers(cells).get(weights)]
    if wanted.settings.columns:
        return (edges if len(wanted.settings.columns) == 2 else wanted), in_order
    if table.has_titles and (ends := edges.titled(cells)):
        between = len(in_order) == 3 and ends == in_order[::2] and not has_role(cells[in_order[1]], *NO_RELATION)
        return (wanted if between else edges), in_order
    weighted = path.ending in ENDINGS and all(as_number(cells[place]) is not None for place in in_order[2:])
    if len(in_order) == 2 or weighted:
        wanted.require_task(path, cells)
        return edges, in_order[:2]
    return wanted, in_order


def settled(path: Location, table: Table, wanted: Columns, places: dict[str, int], first: Rows) -> dict[str, int]:
    """Return each role's column, after the first rows have shown whether the relation's is what it seemed."""
    if not wanted.only_relation or not wanted.training or wanted.settings.columns:
        return places
    cells, place = table.first_row, places.get("relation")
    ends = {role: i for role, i in places.items() if role != "relation"}
    if not (table.has_titles and wanted.without_relation().titled(cells)):
        if place is not None and _has_weights(table, first, places):
            return ends | {"tail": place}
        return places
    if place is None:
        _require_no_relation(path, table, places, first)
        return places
    values = distinct(first.columns[place])
    if values <= DIRECTIONS:
        telling = {i for i, column in first.columns.items() if i != place and not distinct(column) <= FLAGS}
        if (other := wanted.place([cell * (i in telling) for i, cell in enumerate(cells)], "relation")) is not None:
            return places | {"relation": other}
    is_truth = values <= FLAGS and has_role(cells[place], "perhaps truth") and wanted.settings.truth_column != 0
    return ends if is_truth else places


def _has_weights(table: Table, first: Rows, places: dict[str, int]) -> bool:
    """Tell whether the first two columns share many names, and the third has weights by its title or its fractions."""
    if table.has_titles:
        if not has_role(table.first_row[places["tail"]], "weight"):
            return False
    elif not any(re.search(r"\.\d", str(cell)) for cell in first.columns[places["tail"]][:100].to_pylist()):
        return False
    heads, middles, thirds = (distinct(first.columns[places[role]]) for role in ("head", "relation", "tail"))
    numbers = list(map(as_number, thirds))
    are_weights = None not in numbers and (table.has_titles or any(number % 0.5 for number in numbers if number))
    return are_weights and 2 * len(heads & middles) >= len(middles) and 3 * len(middles) >= len(heads)


def _require_no_relation(path: Location, table: Table, places: dict[str, int], first: Rows) -> None:
    """Refuse an edge list with a column of words under an unknown title, as those may be its relations."""
    for place, column in first.columns.items():
        title = table.first_row[place]
        if place in places.values() or is_index(title) or has_role(title, *NO_RELATION):
            continue
        if any(as_number(value) is None for value in distinct(column) - FLAGS - {title.lower()}):
            head, tail = places["head"] + 1, places["tail"] + 1
            raise UserError(
                f"{path}: no column has the title of a relation. If it is {table.name_of(place)}, set "
                f"data.columns=[{head},{place + 1},{tail}]. If all edges are of one kind, set "
                f"data.columns=[{head},{tail}]."
            )
