"""Prepares records whose columns are names, in three steps: `load`, `number` and `write`.

A task may split or filter the records between the steps. In the tables, splits are numbered as in SPLITS.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection

from dist_swsp.core.errors import UserError
from dist_swsp.data.database import count
from dist_swsp.data.dataset import SPLITS, VALUES, Dataset
from dist_swsp.data.preparation import ROW_GROUP, Preparation, joined_splits, write_shards
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.reader import RecordFile
from dist_swsp.data.reading.summary import describe

# Ids depend only on the names, on which of them train has, and on which of the others have features.
VOCABULARY = """
CREATE TABLE {table} AS
SELECT (row_number() OVER (ORDER BY unseen, unseen AND undescribed, name) - 1)::INTEGER AS id, name, unseen
FROM (SELECT name, coalesce(min(split) > 0, true) AS unseen, count(split) = count(*) AS undescribed
      FROM ({names}) GROUP BY name)
"""
DESCRIBED = "SELECT name, split FROM ({names}) UNION ALL SELECT name, NULL FROM described_{table}"
SHUFFLED = """
SELECT {columns}, {values} FROM records WHERE split = $split
ORDER BY md5_number_lower(concat_ws(' ', $seed, {columns})), {columns}
"""
LOOKALIKES = r"""
SELECT count(*) - count(DISTINCT regexp_replace(nfc_normalize(name), '\pZ+', ' ', 'g')) FROM {table}
"""


def load(job: Preparation, kind: type[Dataset], wanted: Columns, reused: str) -> None:
    """Fill the table `raw` from the files.

    `reused` is a column whose names mostly occur several times, so that a header stands out.
    """
    db, first_rows = job.db, {}
    db.execute("CREATE TABLE raw (split TINYINT, {})".format(", ".join(f'"{role}" TEXT' for role in wanted.roles)))
    for split, files in job.sources.items():
        for file in files:
            for block in filter(len, file):
                lists = [name for name in wanted.lists if name in block.column_names]
                if lists and len(job.sources) == 1:
                    raise UserError(f"The column {lists[0]} belongs in a valid or test table, beside that of train.")
                for name in lists if split != "train" else []:
                    db.execute(f"ALTER TABLE raw ADD COLUMN IF NOT EXISTS {name} TEXT[]")
                for role in (role for role in wanted.if_present if role in block.column_names):
                    db.execute(f"ALTER TABLE raw ADD COLUMN IF NOT EXISTS {role} TEXT")
                db.register("block", block.drop_columns(lists) if split == "train" else block)
                db.execute("INSERT INTO raw BY NAME SELECT ? AS split, * FROM block", [SPLITS.index(split)])
                if isinstance(file, RecordFile) and file.header_unsure and file not in first_rows:
                    first_rows[file] = block.select(wanted.names).slice(0, 1).to_pylist()[0]
    if not count(db, "SELECT count(*) FROM raw WHERE split = 0"):
        file = job.sources["train"][0]
        advice = " All have literals, which data.literals=true keeps." * bool(file.literals)
        advice += "".join(f" {note}" for note in file.notes)
        raise UserError(f"{file.path} has no {kind.noun}.{advice}")
    for file, row in first_rows.items():
        columns = {role: vocabulary for role, vocabulary in kind.columns.items() if role in file.places}
        first_row = {role: row[role] for role in columns}
        _refuse_unknown_header(db, file, first_row, columns, reused if reused in columns else wanted.names[0])
    tables = [file for files in job.sources.values() for file in files if isinstance(file, RecordFile)]
    for files in job.sources.values():
        _require_one_order([file for file in files if isinstance(file, RecordFile) and file.example])
    if (chosen := wanted.settings.truth_column) and not any(file.has_truth_column for file in tables):
        raise UserError(f"{job.sources['train'][0].path} has no spare column {chosen!r} (data.truth_column).")


def add(db: DuckDBPyConnection, added: Dataset, table: str) -> None:
    """Insert an earlier dataset's records, by name, into a table that has their columns and `split`."""
    for split, number in joined_splits(added).items():
        db.register("added", added.as_given(db, added.shards([split])))
        db.execute(f"INSERT INTO {table} BY NAME SELECT {number} AS split, * FROM added")


def number(
    db: DuckDBPyConnection, kind: type[Dataset], table: str, more: Mapping[str, str] = {}, extra: str = ""
) -> None:
    """Make a table for each vocabulary, and `records` with the distinct rows of `table` as ids.

    `more` gives a vocabulary a query for its names and splits, in place of its columns. `extra` selects more columns,
    which may be aggregates over a record's repeats. Names that have features join their vocabulary.
    """
    for vocabulary in kind.vocabularies:
        uses = (f'SELECT "{c}" AS name, split FROM {table}' for c, name in kind.columns.items() if name == vocabulary)
        names = more.get(vocabulary, " UNION ALL ".join(uses))
        if count(db, f"SELECT count(*) FROM duckdb_tables() WHERE table_name = 'described_{vocabulary}'"):
            names = DESCRIBED.format(names=names, table=vocabulary)
        db.execute(VOCABULARY.format(table=vocabulary, names=names))
    ids = ", ".join(f'{column}s.id AS "{column}"' for column in kind.columns)
    joins = " ".join(f'JOIN {name} {c}s ON {c}s.name = {table}."{c}"' for c, name in kind.columns.items())
    db.execute(f"CREATE TABLE records AS SELECT split, {ids}, {extra} FROM {table} {joins} GROUP BY ALL")


def write(
    job: Preparation, kind: type[Dataset], more: Sequence[str] = (), extra: Iterable[Any] = (), idle: Sequence[str] = ()
) -> dict[str, Any]:
    """Write the vocabularies and the shards, and return the facts about them.

    `more` names further splits, which are numbered from 3. `extra` gives further content for the fingerprint,
    which leaves out the `idle` columns, as training does not use them.
    """
    db, digest, columns = job.db, hashlib.sha256(), ", ".join(f'"{name}"' for name in kind.columns)

    def hashed(blocks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for block in blocks:
            digest.update(np.stack([block[name].to_numpy() for name in kind.columns], axis=1).data)
            for name in (name for name in block.column_names if name in VALUES and name not in idle):
                digest.update(block[name].to_numpy().data)
            yield block

    for vocabulary in kind.vocabularies:
        names = db.sql(f"SELECT * EXCLUDE unseen FROM {vocabulary} ORDER BY id").to_arrow_reader(2**16)
        with pq.ParquetWriter(job.folder / f"{vocabulary}.parquet", names.schema) as writer:
            for block in names:
                writer.write_batch(block)
                for column in block.columns[1:]:
                    digest.update("".join(f"{name}\0" for name in column.to_pylist()).encode())
    for index, split in enumerate([*SPLITS, *more]):
        values = ", ".join(name for name in VALUES if name in db.table("records").columns and split in SPLITS)
        shuffled = db.sql(
            SHUFFLED.format(columns=columns, values=values), params={"split": index, "seed": job.settings.seed}
        )
        digest.update(split.encode())
        write_shards(job.folder / split, hashed(shuffled.to_arrow_reader(ROW_GROUP)))
    for content in extra:
        digest.update(content)
    trained = {name: count(db, f"SELECT count(*) FROM {name} WHERE NOT unseen") for name in kind.vocabularies}
    unseen = " OR ".join(f'"{column}" >= {trained[name]}' for column, name in kind.columns.items())
    return {name: count(db, f"SELECT count(*) FROM {name}") for name in kind.vocabularies} | {
        "fingerprint": digest.hexdigest(),
        "splits": count_by_split(db, "records"),
        "in_train": trained,
        "understood": describe(job.sources),
        "lookalikes": sum(count(db, LOOKALIKES.format(table=name)) for name in kind.vocabularies),
        **count_leaks(db, "records", columns, unseen),
    }


def where(job: Preparation, kind: type[Dataset], column: str, value: str) -> str:
    """Start a message about a value in a column of `raw`, with the file and the names of a row that has it."""
    columns = ", ".join(f'"{name}"' for name in kind.columns)
    query = f"SELECT split, {columns} FROM raw WHERE {column} = ? ORDER BY ALL LIMIT 1"
    split, *names = job.db.execute(query, [value]).fetchall()[0]
    first, *others = job.sources[SPLITS[split]]
    files = f"{first.path} or another part of its table" if others else first.path
    *parts, last = (f"{role} {name!r}" for role, name in zip(kind.columns, names, strict=True))
    return f"{files}: the {column} {value!r} of {', '.join(parts)} and {last}"


def count_by_split(db: DuckDBPyConnection, rows: str, splits: Sequence[str] = SPLITS) -> dict[str, int]:
    """Count the rows of a table or a query in each of some splits."""
    return {name: count(db, f"SELECT count(*) FROM {rows} WHERE split = {SPLITS.index(name)}") for name in splits}


def count_leaks(db: DuckDBPyConnection, table: str, key: str, unseen: str) -> dict[str, dict[str, int]]:
    """Count the held-out rows that meet the condition `unseen`, and those whose `key` columns train has too."""
    repeated = f"(FROM {table} WHERE split > 0) SEMI JOIN (FROM {table} WHERE split = 0) USING ({key})"
    rows = {"with_unseen": f"(FROM {table} WHERE {unseen})", "also_in_train": repeated}
    return {name: count_by_split(db, query, SPLITS[1:]) for name, query in rows.items()}


def _require_one_order(parts: list[RecordFile]) -> None:
    """Refuse a part without a header if the header of another part gives the columns in another order."""
    titled = [part for part in parts if not part.by_order][:1]
    for part in parts:
        if titled and part.by_order and part.places != titled[0].places:
            numbers = ",".join(
                str(titled[0].places[role] + 1) for role in part.wanted.names if role in titled[0].places
            )
            raise UserError(
                f"{titled[0].path} has a header, but {part.path} has none and would be read in another order. "
                f"Give each part the header, or set data.columns=[{numbers}]."
            )


def _refuse_unknown_header(
    db: DuckDBPyConnection, file: RecordFile, row: dict[str, str], columns: Mapping[str, str], reused: str
) -> None:
    """Refuse a first row that shares no name with the others, as it may be a header in words that we do not know."""
    shared = " OR ".join(f'"{a}" = ${b}' for a in columns for b in columns if columns[a] == columns[b])
    other = " OR ".join(f'"{column}" != ${column}' for column in columns)
    uses = 2 if len(set(columns.values())) > 1 else 1  # of a name on average, above which a new name stands out
    if (
        (".csv" in file.path.path.name.lower() or re.match(r"[#%]|\D*$", "".join(row.values())))
        and not count(db, f"SELECT count(*) FROM raw WHERE ({shared}) AND ({other})", row)
        and count(db, f'SELECT count(*) > {uses} * count(DISTINCT "{reused}") FROM raw')
    ):
        file.wanted.require_task(file.path, list(row.values()))
        raise UserError(
            f"{file.path}: the first row {tuple(row.values())} shares no name with any other, so it may be a header. "
            "Set data.header=true if it is, or data.header=false."
        )
