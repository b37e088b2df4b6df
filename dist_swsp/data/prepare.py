"""Turns named records into a prepared dataset. DuckDB does the work on disk, so it need not fit in memory."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dist_swsp.data import graph_tables, interaction_tables, supplied
from dist_swsp.data.columns import Columns
from dist_swsp.data.dataset import FORMAT, LOW_RATED, NOUNS, SPLITS, SUPPLIED, VOCABULARIES
from dist_swsp.data.location import Location
from dist_swsp.data.queries import count, database
from dist_swsp.data.reader import RecordFile
from dist_swsp.data.seen import Seen
from dist_swsp.errors import UserError
from dist_swsp.settings import Settings
from dist_swsp.storage import new_folder, require_free, write_json

ROW_GROUP = 8192  # records; the loader reads whole groups
SHARD = 1024  # row groups

TABLES = {"kg": graph_tables, "rec": interaction_tables}
SHUFFLED = """
SELECT {columns} FROM records WHERE split = $split
ORDER BY md5_number_lower(concat_ws(' ', $seed, {columns})), {columns}
"""
ALSO_IN_TRAIN = """
SELECT count(*) FROM (FROM records WHERE split = ?) SEMI JOIN (FROM records WHERE split = 0) USING ({columns})
"""
LOOKALIKES = r"""
SELECT count(*) - count(DISTINCT regexp_replace(nfc_normalize(name), '\pZ+', ' ', 'g')) FROM {table}
"""


Sources = Mapping[str, Sequence[Iterable[pa.Table]]]  # the files of each split


def prepare(
    sources: Sources, out: Path, settings: Settings, split: bool, generated: bool = False, earlier: Seen | None = None
) -> None:
    """Write the records of each named split to `out`. With `split`, hold valid and test out of train."""
    with workshop(out, settings, split, earlier) as (folder, db, about):
        rows, columns = _load(db, sources, settings), ", ".join(f'"{name}"' for name in Columns.of(settings).names)
        added = earlier.dataset if earlier and about["added_to"] else None
        if split and earlier:
            db.register("earlier", earlier.records(db))
        about |= TABLES[settings.task].build(db, settings, split, bool(earlier), added)
        rows += sum(added.sizes.values()) if added else 0
        kept = count(db, "SELECT count(*) FROM records WHERE split < 3")
        about["titles"] = getattr(sources["train"][0], "titles", None)
        about |= {"generated": generated, "duplicates": rows - about.get("below_min_rating", 0) - kept}
        if literals := sum(getattr(file, "literals", 0) for files in sources.values() for file in files):
            about["skipped"] = [f"Triples left out for their literals: {literals:,}. data.literals=true keeps them"]
        digest = _write(db, folder, columns, settings)
        about |= supplied.write(db, folder, digest.update)
        about |= {"fingerprint": digest.hexdigest(), **_describe(db, columns, settings.task)}


@contextmanager
def workshop(
    out: Path, settings: Settings, split: bool, earlier: Seen | None
) -> Iterator[tuple[Path, duckdb.DuckDBPyConnection, dict[str, Any]]]:
    """The folder that becomes `out`, a database, and what dataset.json will say."""
    require_free(out)
    with new_folder(out) as folder, database(folder) as db:
        about: dict[str, Any] = {"format": FORMAT, "task": settings.task, "generated": False, "split_by_us": split}
        about |= {"duplicates": 0, "seed": settings.seed, "settings": settings.data.model_dump()}
        adds = settings.train.earlier_data == "add"
        about["added_to"] = earlier.dataset.info["fingerprint"] if earlier and adds else None
        yield folder, db, about
        write_json(folder / "dataset.json", about)


def write_shards(folder: Path, blocks: Iterable[pa.RecordBatch], prefix: str = "part") -> None:
    """Each block becomes a row group."""
    folder.mkdir(exist_ok=True)
    for (shard, schema), some in groupby(enumerate(blocks), lambda item: (item[0] // SHARD, item[1].schema)):
        path, lists = folder / f"{prefix}-{shard:05}.parquet", pa.types.is_nested(schema[0].type)
        with pq.ParquetWriter(path, schema, use_dictionary=lists, write_page_checksum=True) as writer:
            for _, block in some:
                writer.write_batch(block)


def _load(db: duckdb.DuckDBPyConnection, sources: Sources, settings: Settings) -> int:
    """Fill the table `raw`, and return its number of rows."""
    wanted = Columns.of(settings)
    db.execute("CREATE TABLE raw (split TINYINT, {})".format(", ".join(f'"{role}" TEXT' for role in wanted.roles)))
    first_rows = {}
    for split, files in sources.items():
        for file in files:
            for block in filter(len, file):
                lists = [name for name in SUPPLIED if name in block.column_names]
                if lists and len(sources) == 1:
                    raise UserError(f"The column {lists[0]} belongs in a valid or test table, beside that of train.")
                for name in lists if split != "train" else []:
                    db.execute(f"ALTER TABLE raw ADD COLUMN IF NOT EXISTS {name} TEXT[]")
                db.register("block", block.drop_columns(lists) if split == "train" else block)
                db.execute("INSERT INTO raw BY NAME SELECT ? AS split, * FROM block", [SPLITS.index(split)])
                if isinstance(file, RecordFile) and file.header_unsure and file not in first_rows:
                    first_rows[file] = block.select(wanted.names).slice(0, 1).to_pylist()[0]
    if not count(db, "SELECT count(*) FROM raw WHERE split = 0"):
        file = sources["train"][0]
        advice = " All have literals, which data.literals=true keeps." * bool(getattr(file, "literals", 0))
        raise UserError(f"{getattr(file, 'path', 'The training data')} has no {NOUNS[settings.task]}.{advice}")
    for file, row in first_rows.items():
        _refuse_unknown_header(db, file.path, row, settings)
    titles = getattr(first := sources["train"][0], "titles", None)
    guessed = settings.task == "kg" and not settings.data.columns and not (titles and wanted.titled(titles))
    if guessed and count(db, graph_tables.RATINGS):
        raise UserError(
            f"{getattr(first, 'path', '')}: the third column has only a few numbers, like ratings. If these are users "
            "and items, add --task rec. If it is a graph, name its head, relation and tail, as in data.columns=[1,2,3]."
        )
    by_order = first_rows and settings.task == "kg" and not settings.data.columns
    if by_order and count(db, graph_tables.RELATION_LAST) and count(db, graph_tables.TAILS_APART):
        raise UserError(
            f"{next(iter(first_rows)).path}: the third column has far fewer names than the second, so it may be the "
            "relation. Set data.columns=[1,3,2] if it is, or data.columns=[1,2,3]."
        )
    return count(db, "SELECT count(*) FROM raw")


def _refuse_unknown_header(
    db: duckdb.DuckDBPyConnection, path: Location, row: dict[str, str], settings: Settings
) -> None:
    """A first row that shares no name with the others may be a header in words that we do not know."""
    sql = TABLES[settings.task]
    likely = ".csv" in path.path.name.lower() or re.match(r"[#%]|\D*$", "".join(row.values()))
    if likely and not count(db, sql.TOUCHING, row) and count(db, sql.REUSED):
        Columns.of(settings).require_task(path, list(row.values()))
        raise UserError(
            f"{path}: the first row {tuple(row.values())} shares no name with any other, so it may be a header. "
            "Set data.header=true if it is, or data.header=false."
        )


def _write(db: duckdb.DuckDBPyConnection, folder: Path, columns: str, settings: Settings) -> "hashlib._Hash":
    """Write the vocabularies and the shards. Returns a hash of their content, which no file format changes."""
    digest = hashlib.sha256()

    def hashed(blocks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for block in blocks:
            digest.update(np.stack([column.to_numpy() for column in block.columns], axis=1).data)
            yield block

    for vocabulary in VOCABULARIES[settings.task]:
        names = db.sql(f"SELECT * EXCLUDE unseen FROM {vocabulary} ORDER BY id").to_arrow_reader(2**16)
        with pq.ParquetWriter(folder / f"{vocabulary}.parquet", names.schema) as writer:
            for block in names:
                writer.write_batch(block)
                for column in block.columns[1:]:
                    digest.update("".join(f"{name}\0" for name in column.to_pylist()).encode())
    for number, split in enumerate([*SPLITS, *[LOW_RATED] * (settings.data.min_rating is not None)]):
        shuffled = db.sql(SHUFFLED.format(columns=columns), params={"split": number, "seed": settings.seed})
        digest.update(split.encode())
        write_shards(folder / split, hashed(shuffled.to_arrow_reader(ROW_GROUP)))
    return digest


def _describe(db: duckdb.DuckDBPyConnection, columns: str, task: str) -> dict[str, Any]:
    vocabularies = VOCABULARIES[task]
    trained = {name: count(db, f"SELECT count(*) FROM {name} WHERE NOT unseen") for name in vocabularies}
    held_out = {split: number for number, split in enumerate(SPLITS) if number}
    return {
        **{name: count(db, f"SELECT count(*) FROM {name}") for name in vocabularies},
        "splits": {s: count(db, "SELECT count(*) FROM records WHERE split = ?", [i]) for i, s in enumerate(SPLITS)},
        LOW_RATED: count(db, "SELECT count(*) FROM records WHERE split = 3"),
        "in_train": trained,
        "lookalikes": sum(count(db, LOOKALIKES.format(table=name)) for name in vocabularies),
        "with_unseen": {s: count(db, TABLES[task].WITH_UNSEEN, {"split": i, **trained}) for s, i in held_out.items()},
        "also_in_train": {s: count(db, ALSO_IN_TRAIN.format(columns=columns), [i]) for s, i in held_out.items()},
    }
