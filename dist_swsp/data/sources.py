"""Finds the files of each split in whatever `--data` names."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dist_swsp.core.errors import UserError
from dist_swsp.data import parts
from dist_swsp.data.reading import endings
from dist_swsp.data.reading.formats import FORMATS
from dist_swsp.data.reading.location import Location

STEMS = {"train": "train(ing)?", "valid": "valid(ation)?|val|dev", "test": "test(ing)?"}
ENDINGS = "|".join(map(re.escape, [*endings.TEXT, *FORMATS, ".xlsx", ".npy"]))
# The name of a split's file or folder, as in train.csv, train/, split=train/ and train.csv.zip.
SPLIT = rf"(\w+=)?({{stem}})({ENDINGS})?(\.zip|\.tar)?"
OPENKE_SPLIT = r"({stem})2id\.txt"

Source = str | Path | Location


def is_prepared(data: Source | None) -> bool:
    """Tell whether this is the local folder of a prepared dataset."""
    if not data or isinstance(data, Location):
        return False
    return Path(data, "dataset.json").is_file() and not list(Path(data).glob("train.*"))


def locate(data: Source) -> Location:
    """Return the file or the folder that `--data` names, and refuse if there is none."""
    location = Location.parse(data)
    if not data:
        raise UserError("The path of the data is empty.")
    if not (location.is_file() or location.is_folder()):
        raise UserError(f"No such file or folder: {location}")
    return location


def find_files(location: Location, reader: Callable[..., Any], usual_file: str) -> tuple[dict[str, list[Any]], bool]:
    """Return a reader for each file of each split, and whether the data is one table that is ours to split.

    In a folder without splits, a file whose name matches `usual_file` is the data.
    """
    location, given = _unwrapped(location), {}
    if location.is_folder():
        plain, openke = _given_splits(location, SPLIT), _given_splits(location, OPENKE_SPLIT)
        given = plain if "train" in plain else openke or plain
    if given:
        _require_whole_split(location, given)
    tables = given or {"train": location}
    files = {split: list(map(reader, _files(table, usual_file, not given))) for split, table in tables.items()}
    return files, not given


def _unwrapped(location: Location) -> Location:
    """Step into a folder that is all that its parent holds, unless its name is that of a split or a partition."""
    while location.is_folder() and len(inside := location.data_entries()) == 1 and inside[0].is_folder():
        if "=" in (name := inside[0].plain_name) or re.fullmatch(SPLIT.format(stem="|".join(STEMS.values())), name):
            break
        location = inside[0]
    return location


def _given_splits(folder: Location, pattern: str) -> dict[str, Location]:
    entries, given = folder.entries(), {}
    names = {entry.path.name for entry in entries}
    if {"dataset.json", "train"} <= names and any(name.endswith(".parquet") for name in names):
        raise UserError(f"{folder} is already prepared. Train on it from a local folder.")
    for split, stem in STEMS.items():
        found = [entry for entry in entries if re.fullmatch(pattern.format(stem=stem), entry.plain_name)]
        if len(found) > 1:
            raise UserError(f"There is more than one {split} file: {', '.join(map(str, found))}.")
        if found:
            given[split] = found[0]
    return given


def _require_whole_split(folder: Location, given: dict[str, Location]) -> None:
    """Refuse a split that lacks train, or that would leave out a file which looks held out."""
    if "train" not in given:
        raise UserError(f"{folder} has no train file, such as train.txt, train.csv.gz or train.parquet.")
    for entry in folder.data_entries():
        if (held_out := _held_out(entry.path.name)) and held_out not in given:
            entry.require_readable()
            stem = held_out + "2id" * ("2id" in given["train"].plain_name)
            name = stem + entry.ending * bool(re.fullmatch(ENDINGS, entry.ending)) + entry.compression
            raise UserError(f"{entry} looks held out. Name it {name}, or move it away.")


def _files(table: Location, usual_file: str, unsplit: bool) -> list[Location]:
    """Return the files of one table, which is a file, a folder or an archive."""
    table = table.unpacked() if table.is_archive() else table
    if table.is_file():
        return [table]
    usual = [entry for entry in table.entries() if re.fullmatch(usual_file, entry.plain_name)]
    if len(usual) == 1:
        return _files(usual[0], usual_file, unsplit)
    table = _unwrapped(table)
    files = [entry for entry in table.data_entries(recursive=True) if entry.is_file()]
    only_member = len(files) == 1 and table.scratch  # naming its archive is like naming the file
    for file in files if unsplit and not only_member else []:
        if _held_out(str(file.path.relative_to(table.path))):
            file.require_readable()
            raise UserError(f"{file} looks held out. Put each split's files in its own folder: train, valid, test.")
    return parts.of_table(table, files)


def _held_out(name: str) -> str | None:
    """Return the held-out split that a word of a file's name speaks of. A value, as in relation=test, is data."""
    words = re.split(r"[\W\d_]+", re.sub(r"=[^/]*", "", name.lower()))
    return next((split for split in ("valid", "test") if any(re.fullmatch(STEMS[split], w) for w in words)), None)
