"""Opens JSON Lines as a table, with one object on each line and a column for each key.

No types are inferred: a number or a date is the text that the file has. A nested key is titled `outer.inner`.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.lines import Numbered, read_lines
from dist_swsp.data.reading.location import Location
from dist_swsp.data.reading.table import Rows, Table

BLOCK = 8192  # lines


class _Number(str):
    """Holds a number as it is written, so that an id of any length stays exact."""


DECODER = json.JSONDecoder(parse_int=_Number, parse_float=_Number, parse_constant=lambda _: None)


def open_table(path: Location, wanted: Columns) -> Table | None:
    """Read the file once for its keys, as one may first appear on the last line. Return None if it has none."""
    encoding = wanted.settings.encoding
    if not (titles := list({key: None for _, record in _records(path, encoding) for key in record})):
        return None

    def read(positions: Sequence[int]) -> Iterator[Rows]:
        records = _records(path, encoding)
        while block := dict(islice(records, BLOCK)):
            values = {i: [record.get(titles[i]) for record in block.values()] for i in positions}
            vectors = positions[0] if wanted.is_prose else None
            columns = {i: _column(some, may_be_vectors=i == vectors) for i, some in values.items()}
            yield Rows(columns, Numbered(str(path), "line", list(block)))

    # The order of keys means nothing, so only a title or a setting can choose a column.
    return Table(titles, True, read, unplaced=range(len(titles)))


def _records(path: Location, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the number and the object of each line that is not blank."""
    lines = (line for block, _ in read_lines(path, encoding) for line in block.to_pylist())
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = DECODER.decode(line)
        except (json.JSONDecodeError, RecursionError) as error:
            raise UserError(f"{path}, line {number}: not one whole JSON object: {line[:80]!r}") from error
        if not isinstance(record, dict):
            raise UserError(f"{path}, line {number}: expected a JSON object in braces, but found {line[:80]!r}.")
        yield number, _flattened(record) if dict in map(type, record.values()) else record


def _flattened(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        flat |= _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _column(values: list[Any], may_be_vectors: bool) -> pa.Array:
    """Return a column of texts, or of lists if any value is a list. A lone value is then a list of one."""
    if list not in map(type, values):
        return pa.array(map(_text, values), pa.string())
    lists = [value if isinstance(value, list) else [] if value is None else [value] for value in values]
    kinds = {type(item) for items in lists for item in items}
    if kinds & {list, dict}:  # a type that no role accepts, and that does no harm in a column that is ignored
        return pa.array([[{}]] * len(values), pa.list_(pa.struct([])))
    if may_be_vectors and kinds == {_Number}:
        return pa.array([list(map(float, items)) for items in lists], pa.list_(pa.float64()))
    return pa.array([list(map(_text, items)) for items in lists], pa.list_(pa.string()))


def _text(value: str | bool | None) -> str | None:
    """Return a value as text, without the white space around it. Half of a surrogate pair stays an escape."""
    if isinstance(value, str):
        return value.strip().encode(errors="backslashreplace").decode()
    return None if value is None else json.dumps(value)
