"""Reads what a stored text run is asked: one text, a file of lines, a table, or vectors."""

from pathlib import Path

import pyarrow as pa

from dist_swsp.data.columns import Columns
from dist_swsp.data.location import Location
from dist_swsp.errors import UserError
from dist_swsp.parallel.group import Group
from dist_swsp.run import Run
from dist_swsp.settings import DataSettings
from dist_swsp.text import tokens
from dist_swsp.text.files import LineFile, TextFile
from dist_swsp.text.model import Asked, TextModel
from dist_swsp.text.vocabulary import Vocabulary

TABLES = {".csv", ".tsv", ".parquet", ".npy"}


def open_model(run: Run, group: Group) -> TextModel:
    """Collective."""
    source = group.once(run.serving)
    return TextModel(run.open_model(source, group), Vocabulary.of(run.dataset, run.trained(source)))


def read(asked: str | Path, settings: DataSettings, width: int | None = None) -> Asked:
    """`width` is that of the vectors that the model was trained on, if it was."""
    if isinstance(asked, str):
        _require_width(None, width)
        text = asked.encode(errors="replace").decode()  # arguments can be any bytes
        yield [text], tokens.of_lines(pa.array([text]), settings, lambda _: "The text")
        return
    settings = settings.model_copy(update={"columns": settings.columns and settings.columns[:1]})
    reader = TextFile if TABLES.intersection(map(str.lower, asked.suffixes)) else LineFile
    file = reader(Location.parse(asked), Columns(("text",), (), settings))
    for found, where, texts in file:
        _require_width(file.width, width)
        yield [where(row) for row in range(len(found))] if texts is None else texts.to_pylist(), found


def _require_width(given: int | None, width: int | None) -> None:
    if given != width:
        kinds = (f"vectors of {size} numbers, in a .npy or Parquet file" if size else "text" for size in (width, given))
        raise UserError("The model was trained on {}, and is asked about {}.".format(*kinds))
