"""Turns what a Python caller gives, such as a data frame, into what the rest of the package reads."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dist_swsp.config.recipes import Override
from dist_swsp.config.settings import DataSettings
from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import Dataset
from dist_swsp.data.reading import memory
from dist_swsp.data.reading.location import Location
from dist_swsp.tasks.labels import Labels
from dist_swsp.tasks.questions import Listed

log = logging.getLogger("dist_swsp")

PathLike = str | os.PathLike[str]
Data = PathLike | Dataset | Any  # also a pandas or Arrow table, or a dict of those for train, valid and test
Name = str | int


@contextmanager
def readable(data: Data | None) -> Iterator[Any]:
    """Yield a location from which `data` can be read, and make sure that the log is shown."""
    if not log.hasHandlers():  # the counts of repeats and leaks should be seen
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.INFO)
    if data is None or isinstance(data, str | os.PathLike | Dataset):
        yield data.path if isinstance(data, Dataset) else data and os.fspath(data)
    else:
        with memory.as_files(data) as location:
            yield location


@contextmanager
def described(**tables: Data | None) -> Iterator[tuple[Override, ...]]:
    """Yield the settings that name some tables of features. One that is in memory becomes a scratch file."""
    with TemporaryDirectory() as scratch:
        files = dict[str, PathLike]()
        for name, table in tables.items():
            if isinstance(table, str | os.PathLike):
                files[name] = table
            elif table is not None:
                files[name] = Path(scratch, f"{name}.parquet")
                memory.write(table, Path(files[name]))
        yield tuple((f"data.{name}", os.fspath(file)) for name, file in files.items())


def as_listed(given: Path | Iterable[Any]) -> Listed:
    if isinstance(given, str):
        raise UserError("Give a list, or a Path for a file, and not a str.")
    if hasattr(given, "columns"):
        return memory.as_table(given)
    return given if isinstance(given, Path) else list(given)


def as_record(row: Any) -> Any:
    return tuple(row) if isinstance(row, Iterable) and not isinstance(row, str | dict) else row


def is_table(given: Any) -> bool:
    return isinstance(given, str | os.PathLike) or hasattr(given, "columns")


def as_labels(given: Any, dataset: Dataset) -> Labels:
    if isinstance(given, Labels):
        return given
    if not is_table(given):
        return Labels(dict(given), DataSettings.model_validate({}), dataset)
    with readable(given) as source:
        return Labels(Location.of_file(source), DataSettings.model_validate({}), dataset)
