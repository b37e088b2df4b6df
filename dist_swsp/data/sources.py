"""Finds the files of each split in whatever `--data` names."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading.location import Location

STEMS = {"train": "train(ing)?", "valid": "valid(ation)?|val|dev", "test": "test(ing)?"}
ENDINGS = r"\.((txt|tsv|csv|dat|nt)(\.gz)?|parquet|npy)"
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

Source = str | Path | Location


def is_prepared(data: Source | None) -> bool:
    """Tell whether this is the local folder of a prepared dataset."""
    if not data or isinstance(data, Location):
        return False
    return Path(data, "dataset.json").is_file() and not list(Path(data).glob("train.*"))


def find_files(data: Source, reader: Callable[..., Any], usual_file: str) -> tuple[dict[str, list[Any]], bool]:
    """Return a reader for each file of each split, and whether the data is one table that is ours to split.

    In a folder without splits, a file whose name matches `usual_file` is the data.
    """
    location = Location.parse(data)
    if not data:
        raise UserError("The path of the data is empty.")
    if not (location.is_file() or location.is_folder()):
        raise UserError(f"No such file or folder: {location}")
    given = _given_splits(location) if location.is_folder() else {}
    if given and "train" not in given:
        raise UserError(f"{location} has no train file (.txt, .tsv or .csv, also gzipped; or .parquet).")
    tables = given or {"train": location}
    return {split: _parts(table, reader, usual_file, not given) for split, table in tables.items()}, not given


def _given_splits(folder: Location) -> dict[str, Location]:
    entries, given = folder.entries(), {}
    names = {entry.path.name for entry in entries}
    if {"dataset.json", "train"} <= names and any(name.endswith(".parquet") for name in names):
        raise UserError(f"{folder} is already prepared. Train on it from a local folder.")
    for split, stem in STEMS.items():
        pattern = rf"(\w+=)?({stem})({ENDINGS})?"  # also train/ and split=train/
        found = [entry for entry in entries if re.fullmatch(pattern, entry.path.name.lower())]
        if len(found) > 1:
            raise UserError(f"There is more than one {split} file: {', '.join(map(str, found))}.")
        if found:
            given[split] = found[0]
    for entry in entries if "train" in given else []:
        if (held_out := _held_out(entry.path.name)) and held_out not in given:
            raise UserError(f"{entry} looks held out. Name it {held_out}.txt, .tsv, .csv or .parquet, or move it away.")
    return given


def _parts(table: Location, reader: Callable[..., Any], usual_file: str, unsplit: bool) -> list[Any]:
    """Read one file, or the parts of a Parquet table, whose folders may be named column=value."""
    usual = (
        [table]
        if table.is_file()
        else [entry for entry in table.entries() if re.fullmatch(usual_file, entry.path.name)]
    )
    if len(usual) == 1:
        return [reader(usual[0])]
    parts = [entry for entry in table.entries(recursive=True) if entry.path.suffix == ".parquet" and entry.is_file()]
    if not parts:
        raise UserError(f"{table} has no dataset.json, no train file (.txt, .tsv, .csv) and no .parquet files.")
    if (table / "_delta_log").is_folder():
        raise UserError(f"{table} is a Delta table, whose files include deleted rows. Export it as plain Parquet.")
    for part in parts if unsplit else []:
        if _held_out(str(part.path.relative_to(table.path).with_suffix(""))):
            raise UserError(f"{part} looks held out. Put each split's files in its own folder: train, valid, test.")
    return [reader(_partitioned(part, table)) for part in parts]


def _held_out(name: str) -> str | None:
    """Return the held-out split that a word of a file's name speaks of. A value, as in relation=test, is data."""
    words = re.split(r"[\W\d_]+", re.sub(r"=[^/]*", "", name.lower()))
    return next((split for split in ("valid", "test") if any(re.fullmatch(STEMS[split], w) for w in words)), None)


def _partitioned(part: Location, table: Location) -> Location:
    """Return a part of a table with the columns that the folders between them name."""
    pairs = (unquote(name).split("=", 1) for name in part.path.relative_to(table.path).parts[:-1] if "=" in name)
    return replace(part, partition=tuple((column, "" if value == HIVE_NULL else value) for column, value in pairs))
