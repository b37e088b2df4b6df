"""Reads what a stored text run is asked: some texts, a file of lines, a table, or vectors."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading import memory
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.location import Location
from dist_swsp.tasks.text import tokens
from dist_swsp.tasks.text.files import ROWS, LineFile, TextFile
from dist_swsp.tasks.text.model import Asked

TABLES = {".csv", ".tsv", ".parquet", ".npy"}


def read(asked: Sequence[str] | Path | pa.Table, wanted: Columns, width: int | None = None) -> Asked:
    """`width` is that of the vectors that the model was trained on, if it was."""
    if isinstance(asked, Path):
        reader = TextFile if TABLES.intersection(map(str.lower, asked.suffixes)) else LineFile
        yield from _read_file(reader(Location.parse(asked), wanted), width)
    elif isinstance(asked, pa.Table):
        with memory.as_files(asked) as location:
            yield from _read_file(TextFile(location, wanted), width)
    else:
        _require_width(None, width)
        texts = [text.encode(errors="replace").decode() for text in asked]  # arguments can be any bytes
        for some in (texts[start : start + ROWS] for start in range(0, len(texts), ROWS)):
            yield some, tokens.of_lines(pa.array(some), wanted.settings, lambda _: "The text")


def _read_file(file: TextFile, width: int | None) -> Asked:
    for found, where, written in file:
        _require_width(file.width, width)
        yield [where(row) for row in range(len(found))] if written is None else written.to_pylist(), found


def _require_width(given: int | None, width: int | None) -> None:
    if given != width:
        kinds = (f"vectors of {size} numbers, in a .npy or Parquet file" if size else "text" for size in (width, given))
        raise UserError("The model was trained on {}, and is asked about {}.".format(*kinds))
