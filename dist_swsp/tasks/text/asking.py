"""Reads what a stored text run is asked: some texts, a file of lines, a table, or vectors."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading import memory
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.delimited import TEXT_BLOCK, starts_with_titles
from dist_swsp.data.reading.formats import is_table
from dist_swsp.data.reading.location import Location, explained
from dist_swsp.tasks.text import tokens
from dist_swsp.tasks.text.files import LineFile, TextFile
from dist_swsp.tasks.text.model import Asked


def read(asked: Sequence[str] | Path | pa.Table, wanted: Columns, width: int | None = None) -> Asked:
    """Yield blocks of texts with their tokens. `width` is that of the model's input vectors, if it takes any."""
    if isinstance(asked, Path):
        path = Location.parse(asked)
        path = Location.of_file(path) if path.is_archive() else path
        with explained(path, wanted.settings.encoding):
            is_lines = not (is_table(path) or path.has_suffix(".npy") or starts_with_titles(path, wanted))
        reader = LineFile if is_lines else TextFile
        yield from _read_file(reader(path, wanted), width)
    elif isinstance(asked, pa.Table):
        with memory.as_files(asked) as location:
            yield from _read_file(TextFile(location, wanted), width)
    else:
        _require_width(None, width)
        texts = [text.encode(errors="replace").decode() for text in asked]  # arguments can be any bytes
        for block in (texts[start : start + TEXT_BLOCK] for start in range(0, len(texts), TEXT_BLOCK)):
            yield block, tokens.of_lines(pa.array(block), wanted.settings, lambda _: "The text")


def _read_file(file: TextFile, width: int | None) -> Asked:
    for found, where, written in file:
        _require_width(file.width, width)
        yield [where(row) for row in range(len(found))] if written is None else written.to_pylist(), found


def _require_width(given: int | None, width: int | None) -> None:
    if given != width:
        kinds = (f"vectors of {size} numbers, in a .npy or Parquet file" if size else "text" for size in (width, given))
        raise UserError("The model was trained on {}, and is asked about {}.".format(*kinds))
