"""Reads what a stored text run is asked: one text, a file of lines, or a file of vectors."""

from pathlib import Path

import pyarrow as pa

from dist_swsp.data.columns import Columns
from dist_swsp.data.location import Location
from dist_swsp.errors import UserError
from dist_swsp.parallel.group import Group
from dist_swsp.run import Run
from dist_swsp.settings import DataSettings
from dist_swsp.text import tokens
from dist_swsp.text.files import TextFile, read_lines
from dist_swsp.text.model import Asked, TextModel
from dist_swsp.text.vocabulary import Vocabulary


def open_model(run: Run, group: Group) -> TextModel:
    """Collective."""
    source = group.once(run.serving)
    return TextModel(run.open_model(source, group), Vocabulary.of(run.dataset, source.path.parent == run.refit))


def read(asked: str | Path, settings: DataSettings, width: int | None = None) -> Asked:
    """`width` is that of the vectors that the model was trained on, if it was."""
    if isinstance(asked, Path) and asked.suffix.lower() in (".npy", ".parquet"):
        columns = settings.columns and settings.columns[:1]
        file = TextFile(Location.parse(asked), Columns(("text",), (), settings.model_copy(update={"columns": columns})))
        for block, _ in file:
            _require_width(file.width, width)
            yield [None] * len(block), block
        return
    _require_width(None, width)
    if isinstance(asked, str):
        text = asked.encode(errors="replace").decode()  # arguments can be any bytes
        yield [text], tokens.of_lines(pa.array([text]), settings, lambda _: "The text")
        return
    for lines, where in read_lines(Location.parse(asked), settings.encoding):
        yield lines.to_pylist(), tokens.of_lines(lines, settings, where)


def _require_width(given: int | None, width: int | None) -> None:
    if given != width:
        kinds = (f"vectors of {size} numbers, in a .npy or Parquet file" if size else "text" for size in (width, given))
        raise UserError("The model was trained on {}, and is asked about {}.".format(*kinds))
