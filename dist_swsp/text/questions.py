"""Reads what a stored text run is asked: some texts, a file of lines, a table, or vectors."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from dist_swsp.data.columns import Columns
from dist_swsp.data.location import Location
from dist_swsp.errors import UserError
from dist_swsp.settings import DataSettings
from dist_swsp.text import tokens
from dist_swsp.text.files import ROWS, LineFile, TextFile
from dist_swsp.text.model import Asked

TABLES = {".csv", ".tsv", ".parquet", ".npy"}


def read(asked: Sequence[str] | Path, settings: DataSettings, width: int | None = None) -> Asked:
    """`width` is that of the vectors that the model was trained on, if it was."""
    if not isinstance(asked, Path):
        _require_width(None, width)
        texts = [text.encode(errors="replace").decode() for text in asked]  # arguments can be any bytes
        for some in (texts[start : start + ROWS] for start in range(0, len(texts), ROWS)):
            yield some, tokens.of_lines(pa.array(some), settings, lambda _: "The text")
        return
    settings = settings.model_copy(update={"columns": settings.columns and settings.columns[:1]})
    reader = TextFile if TABLES.intersection(map(str.lower, asked.suffixes)) else LineFile
    file = reader(Location.parse(asked), Columns(("text",), (), settings))
    for found, where, written in file:
        _require_width(file.width, width)
        yield [where(row) for row in range(len(found))] if written is None else written.to_pylist(), found


def _require_width(given: int | None, width: int | None) -> None:
    if given != width:
        kinds = (f"vectors of {size} numbers, in a .npy or Parquet file" if size else "text" for size in (width, given))
        raise UserError("The model was trained on {}, and is asked about {}.".format(*kinds))
