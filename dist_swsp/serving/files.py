"""The files that come with questions: lists of names, and records to score."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from dist_swsp.data.columns import Columns
from dist_swsp.data.location import Location
from dist_swsp.data.reader import RecordFile
from dist_swsp.errors import UserError
from dist_swsp.settings import DataSettings
from dist_swsp.text.files import read_lines


def read_names(path: Path, encoding: str) -> dict[int, str]:
    """The lines that are not blank, by number, without the white space around them."""
    if path.suffix == ".parquet":
        raise UserError(f"{path} is Parquet, and should be text with one entry a line.")
    lines = chain.from_iterable(some.to_pylist() for some, _ in read_lines(Location.of_file(path), encoding))
    if not (found := {number: name for number, line in enumerate(lines, 1) if (name := line.strip())}):
        raise UserError(f"{path} is empty.")
    return found


def read_records(
    path: Path | Location, roles: tuple[str, ...], settings: DataSettings
) -> Iterator[list[tuple[str, ...]]]:
    """Blocks of them, from any table that training would read."""
    advice = f"Say which are the {', '.join(roles)} in data.columns."
    for block in RecordFile(Location.of_file(path), Columns(roles, (), settings, advice)):
        yield list(zip(*(block[role].to_pylist() for role in roles), strict=True))
