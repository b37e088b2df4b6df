"""Opens OpenKE's `train2id.txt` and its like: a line with their count, and then the ids of head, tail and relation.

The ids are replaced by the names in `entity2id.txt` and `relation2id.txt`, if those lie beside the file.
"""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.lines import Numbered, read_lines, refuse
from dist_swsp.data.reading.location import Location
from dist_swsp.data.reading.table import Rows, Table

TRIPLES = r"(?!entity|relation)\w+2id\.txt"
TITLES = {"head": "entity2id.txt", "tail": "entity2id.txt", "relation": "relation2id.txt"}  # with each one's names


def holds_triples(path: Location, encoding: str) -> bool:
    """Tell whether a file has OpenKE's name and count line. Without that line, the order of its columns is unknown."""
    if not re.fullmatch(TRIPLES, path.plain_name):
        return False
    with path.text(encoding) as text:
        return text.readline(100).strip().isdecimal()


def name_files(path: Location) -> dict[str, Location]:
    """Return the files of names that lie beside a file of triples, by their usual names."""
    if not re.fullmatch(TRIPLES, path.plain_name):
        return {}
    return {file.plain_name: file for file in path.parent.entries() if file.plain_name in TITLES.values()}


def open_table(path: Location, wanted: Columns) -> Table:
    """Open a file for which `holds_triples` is true."""
    if "relation" not in wanted.names:
        raise UserError(f"{path} holds OpenKE's triples, which are a graph. Read it with --task kg.")
    encoding, files = wanted.settings.encoding, name_files(path)
    names = {kind: _names(file, encoding) for kind, file in files.items()}

    def read(_: Sequence[int]) -> Iterator[Rows]:
        for fields, where in _counted_lines(path, encoding, r"(?P<h>\d+)\s+(?P<t>\d+)\s+(?P<r>\d+)", "three ids"):
            columns = dict(enumerate(fields))
            for place, kind in enumerate(TITLES.values()):
                if kind in names:
                    found = pc.index_in(fields[place], names[kind]["id"])
                    refuse(found.is_null(), where, f"an id is not in {files[kind]}")
                    columns[place] = names[kind]["name"].take(found).combine_chunks()
            yield Rows(columns, where)

    return Table(list(TITLES), True, read)


def _names(path: Location, encoding: str) -> pa.Table:
    """Return the columns `name` and `id` of a file of names."""
    blocks = _counted_lines(path, encoding, r"(?P<name>.*\S)\s+(?P<id>\d+)", "a name and then its id")
    schema = pa.schema({"name": pa.string(), "id": pa.string()})
    table = pa.Table.from_batches([pa.record_batch(fields, schema=schema) for fields, _ in blocks], schema)
    for title in table.column_names:
        counts = pc.value_counts(table[title])
        for repeated in counts.field("values").filter(pc.greater(counts.field("counts"), 1))[:1].to_pylist():
            raise UserError(f"{path} has the {title} {repeated!r} twice. Mend it, or move it away to use the ids.")
    return table.combine_chunks()


def _counted_lines(path: Location, encoding: str, pattern: str, what: str) -> Iterator[tuple[list[pa.Array], Numbered]]:
    """Yield the groups of `pattern` in each block of lines, and check their number against the count line, if any."""
    stated, found, done = None, 0, 0
    for block, _ in read_lines(path, encoding):
        lines = pc.utf8_trim_whitespace(block)
        filled = pc.indices_nonzero(pc.not_equal(lines, ""))
        if not done and lines[0].as_py().isdecimal():
            stated, filled = int(lines[0].as_py()), filled[1:]
        where = Numbered(str(path), "line", pc.add(filled, done + 1).to_pylist())
        fields = pc.extract_regex(lines.take(filled), f"^{pattern}$")
        refuse(fields.is_null(), where, f"expected {what}")
        found, done = found + len(filled), done + len(lines)
        yield fields.flatten(), where
    if stated not in (None, found):
        raise UserError(
            f"{path}, line 1: the count is {stated:,}, but {found:,} lines follow. "
            f"If the file is complete, change that line to {found}."
        )
