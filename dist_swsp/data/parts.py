"""Finds the files that make up one table: a single file, or the parts that Spark, Hive and Arrow write."""

import re
from dataclasses import replace
from urllib.parse import unquote

import pyarrow.parquet as pq

from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import escaped
from dist_swsp.data.reading.endings import UNREADABLE
from dist_swsp.data.reading.location import Location, explained

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# As in part-r-00000, data_0.csv, 000000_0, a UUID, and ratings-00001-of-00004.
PART = (
    r"(part(-[mr])?|chunk|shard|data|train|valid|validation|test)[-_.]?\d+([-_.].*)?"
    r"|\d{5}.*|[0-9a-f-]{32}.*|.*\d-of-\d.*"
)
PARTITION = r".+=.*|[\d-]+"  # as in relation=treats and 2024-01
WHEN = r"date|dt|ds|year|month|week|day|hour"  # partitions that do not change what a row means


def of_table(folder: Location, files: list[Location]) -> list[Location]:
    """Return those of a folder's data files that are its table. Files that may be unrelated are never joined."""
    if not files:
        raise UserError(f"{folder} has no dataset.json, no train file and no other file of data.")
    if (folder / "_delta_log").is_folder():
        raise UserError(f"{folder} is a Delta table, whose files include deleted rows. Export it as plain Parquet.")
    parts = [file for file in files if _is_part(file, folder)]
    if len(parts) > 1 and _are_parts(parts, folder):  # files in other formats describe them, as a schema does
        files = [file for file in files if file.ending == parts[0].ending]
    if not (len(files) == 1 or _are_parts(files, folder) or _are_parquet_with_equal_columns(files)):
        if all(file.ending in UNREADABLE for file in files):
            files[0].require_readable()
        names = ", ".join(str(file.path.relative_to(folder.path)) for file in files[:5]) + ", …" * (len(files) > 5)
        raise UserError(
            f"{folder} has no train file, and its files may not be one table: {escaped(names)}. "
            f"{'Unpack it, and give' if folder.scratch else 'Give'} the path of the file with the data. If they are "
            f"parts of one table, put them side by side as part-1{files[0].ending}, part-2{files[0].ending} and so on."
        )
    return [_partitioned(file, folder) for file in files]


def _is_part(file: Location, folder: Location) -> bool:
    *between, name = file.path.relative_to(folder.path).parts
    named_so = re.fullmatch(PART, name.lower()) or any("=" in inner for inner in between)
    return bool(named_so) and all(re.fullmatch(PARTITION, inner) for inner in between)


def _are_parts(files: list[Location], folder: Location) -> bool:
    return len({file.ending for file in files}) == 1 and all(_is_part(file, folder) for file in files)


def _are_parquet_with_equal_columns(files: list[Location]) -> bool:
    def titles(file: Location) -> frozenset[str]:
        with explained(file, "utf-8"), file.open_decompressed() as stored:
            return frozenset(title for title in pq.read_schema(stored).names if not title.startswith("__index_level_"))

    return all(file.ending == ".parquet" for file in files) and len(set(map(titles, files))) == 1


def _partitioned(part: Location, table: Location) -> Location:
    """Return a part of a table with the columns that the folders between them name."""
    pairs = (unquote(name).split("=", 1) for name in part.path.relative_to(table.path).parts[:-1] if "=" in name)
    partition = tuple((column, "" if value == HIVE_NULL else value) for column, value in pairs)
    for column, _ in partition if part.ending != ".parquet" else ():
        if not re.fullmatch(WHEN, column.lower()):
            raise UserError(
                f"{part} has its column {column!r} in the name of a folder, which is read only for Parquet. "
                "Export the table as Parquet, or without partitions."
            )
    return replace(part, partition=partition)
