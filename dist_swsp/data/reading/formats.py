"""Opens a file as a table, in the format that its name's ending stands for.

To add a format, write one function that returns a `Table`, and list it in FORMATS.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading import json_lines, matrix_market, openke, rdf, workbooks
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.delimited import TEXT_BLOCK
from dist_swsp.data.reading.lines import counting
from dist_swsp.data.reading.location import Location
from dist_swsp.data.reading.table import Rows, Table

Format = Callable[[Location, Columns], Table | None]


def open_table(path: Location, wanted: Columns, open_text: Format) -> Table | None:
    """Open a file by its ending. Any other ending means text, for which `open_text` is a function of `delimited`."""
    if path.ending == ".xlsx":
        settings = wanted.settings.model_copy(update={"encoding": "utf-8", "delimiter": ",", "quoted": True})
        return open_text(workbooks.as_csv(path), replace(wanted, settings=settings))
    if openke.holds_triples(path, wanted.settings.encoding):
        return openke.open_table(path, wanted)
    return FORMATS.get(path.ending, open_text)(path, wanted)


def is_table(path: Location) -> bool:
    """Tell whether a file's name says that it is a table, and not plain lines."""
    return path.has_suffix(".csv", ".tsv") or path.ending in (".xlsx", *FORMATS)


def _parquet(path: Location, wanted: Columns) -> Table:
    """Open a Parquet file, with the columns that it has from the names of its folders after its own."""
    source, partition = path.open_decompressed(), dict(path.partition)
    file = pq.ParquetFile(source)
    stored = [title for title in file.schema_arrow.names if not title.startswith("__index_level_")]  # pandas' index
    titles = stored + [title for title in partition if title not in stored]
    size = 1024 if set(wanted.lists) & set(stored) else TEXT_BLOCK if wanted.is_prose else 2**16

    def read(positions: Sequence[int]) -> Iterator[Rows]:
        chosen, done = {i: titles[i] for i in positions}, 0
        with source, file:
            for batch in file.iter_batches(size, columns=list(set(chosen.values()) & set(stored))):
                cells = {i: batch[t] if t in stored else pa.repeat(partition[t], len(batch)) for i, t in chosen.items()}
                yield Rows(cells, counting(path, "row", done))
                done += len(batch)

    # A partition column has lost its place among the others, so only its title can say what it is.
    return Table(titles, True, read, unplaced=range(len(stored), len(titles)))


def _rdf(path: Location, wanted: Columns) -> Table:
    if len(wanted.names) != 3 or wanted.extras or wanted.settings.columns:
        raise UserError(f"{path} holds RDF triples, which are a graph and have no columns to choose.")

    def read(_: Sequence[int]) -> Iterator[Rows]:
        done = 0
        for block, left_out in rdf.read(path, wanted.settings):
            columns = {i: column.combine_chunks() for i, column in enumerate(block.columns)}
            yield Rows(columns, counting(path, "kept triple", done), left_out)
            done += len(block)

    return Table(list(wanted.names), False, read)


FORMATS: dict[str, Format] = {
    ".parquet": _parquet,
    ".jsonl": json_lines.open_table,
    ".mtx": matrix_market.open_table,
    **dict.fromkeys(rdf.FORMATS, _rdf),
}
