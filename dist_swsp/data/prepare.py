"""Turns named triples into a prepared dataset. DuckDB does the work on disk, so it need not fit in memory."""

import hashlib
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dist_swsp.data.dataset import FORMAT, SPLITS
from dist_swsp.data.location import Location
from dist_swsp.data.reader import TripleFile
from dist_swsp.errors import UserError
from dist_swsp.settings import Settings
from dist_swsp.storage import new_folder, require_free, write_json

ROW_GROUP = 8192  # triples; the loader reads whole groups
SHARD = 1024  # row groups
MEMORY = "2GiB"

# Splits are numbered as in SPLITS. Ids depend only on the names and on which of them train has.
VOCABULARY = """
CREATE TABLE {table} AS
SELECT (row_number() OVER (ORDER BY unseen, name) - 1)::INTEGER AS id, name, unseen
FROM (SELECT name, min(split) > 0 AS unseen FROM ({names}) GROUP BY name)
"""
ENTITY_NAMES = "SELECT head AS name, split FROM raw UNION ALL SELECT tail, split FROM raw"
RELATION_NAMES = "SELECT relation AS name, split FROM raw"

# `pair` is a random number shared by all edges between two entities, in either direction.
TRIPLES = """
CREATE TABLE triples AS
SELECT DISTINCT raw.split, h.id AS head, r.id AS relation, t.id AS tail,
       CASE WHEN $splitting THEN md5_number_lower(concat_ws('\t', $seed, least(head, tail), greatest(head, tail))) END
           AS pair
FROM raw JOIN entities h ON h.name = raw.head JOIN relations r ON r.name = raw.relation
         JOIN entities t ON t.name = raw.tail
"""
HOLD_OUT = """
UPDATE triples SET split = CASE WHEN pair < $share * 2 ** 64 THEN 1 ELSE 2 END
WHERE pair < $share * 2 ** 64 OR pair >= (1 - $share) * 2 ** 64
"""
# Each entity and relation that train lost gets one of its pairs back.
RETURN_TO_TRAIN = """
UPDATE triples SET split = 0 WHERE split > 0 AND pair IN (
    SELECT min(pair) FROM (SELECT unnest([head, tail]) AS entity, split, pair FROM triples)
    GROUP BY entity HAVING min(split) > 0
    UNION SELECT min(pair) FROM triples GROUP BY relation HAVING min(split) > 0
)
"""
SHUFFLED = """
SELECT head, relation, tail FROM triples WHERE split = $split
ORDER BY md5_number_lower(concat_ws(' ', $seed, head, relation, tail)), head, relation, tail
"""
WITH_UNSEEN = "SELECT count(*) FROM triples WHERE split = ? AND (greatest(head, tail) >= ? OR relation >= ?)"
ALSO_IN_TRAIN = """
SELECT count(*) FROM (FROM triples WHERE split = ?)
SEMI JOIN (FROM triples WHERE split = 0) USING (head, relation, tail)
"""
LOOKALIKES = r"""
SELECT count(*) - count(DISTINCT regexp_replace(nfc_normalize(name), '\pZ+', ' ', 'g')) FROM {table}
"""
TOUCHING = """
SELECT count(*) FROM raw
WHERE (relation = $relation OR head IN ($head, $tail) OR tail IN ($head, $tail))
      AND (head, relation, tail) != ($head, $relation, $tail)
"""


Sources = Mapping[str, Sequence[Iterable[pa.Table]]]  # the files of each split


def prepare(sources: Sources, out: Path, settings: Settings, split: bool, generated: bool = False) -> None:
    """Write the triples of each named split to `out`. With `split`, hold valid and test out of train."""
    require_free(out)
    with (
        new_folder(out) as folder,
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        duckdb.connect(Path(scratch, "work.duckdb"), config={"memory_limit": MEMORY}) as db,
    ):
        db.execute("SET enable_progress_bar = false; SET preserve_insertion_order = false")
        rows = _load(db, sources)
        db.execute(VOCABULARY.format(table="entities", names=ENTITY_NAMES))
        db.execute(VOCABULARY.format(table="relations", names=RELATION_NAMES))
        db.execute(TRIPLES, {"splitting": split, "seed": settings.seed})
        db.execute("DROP TABLE raw")
        distinct = _count(db, "SELECT count(*) FROM triples")
        if split:
            db.execute(HOLD_OUT, {"share": min(settings.data.holdout, settings.data.holdout_limit / distinct)})
            db.execute(RETURN_TO_TRAIN)
        fingerprint = _write(db, folder, settings.seed)
        about = {"format": FORMAT, "task": settings.task, "fingerprint": fingerprint}
        about |= {"generated": generated, "split_by_us": split, "duplicates": rows - distinct}
        about |= {"seed": settings.seed, "settings": settings.data.model_dump()}
        write_json(folder / "dataset.json", about | _describe(db))


def _load(db: duckdb.DuckDBPyConnection, sources: Sources) -> int:
    """Fill the table `raw`, and return its number of rows."""
    db.execute("CREATE TABLE raw (split TINYINT, head TEXT, relation TEXT, tail TEXT)")
    first_rows = {}
    for split, files in sources.items():
        for file in files:
            for block in filter(len, file):
                db.register("block", block).execute("INSERT INTO raw SELECT ?, * FROM block", [SPLITS.index(split)])
                if isinstance(file, TripleFile) and file.header_unsure and file not in first_rows:
                    first_rows[file] = block.slice(0, 1).to_pylist()[0]
    if not _count(db, "SELECT count(*) FROM raw WHERE split = 0"):
        raise UserError(f"{getattr(sources['train'][0], 'path', 'The training data')} has no triples.")
    for file, row in first_rows.items():
        _refuse_unknown_header(db, file.path, row)
    return _count(db, "SELECT count(*) FROM raw")


def _refuse_unknown_header(db: duckdb.DuckDBPyConnection, path: Location, row: dict[str, str]) -> None:
    """A first row that shares no name with the graph may be a header in words that we do not know."""
    likely = ".csv" in path.path.name.lower() or row["head"][0] in "#%" or not re.search(r"\d", "".join(row.values()))
    reused = "SELECT count(*) > 2 * count(DISTINCT relation) FROM raw"  # else a relation used once is no sign
    if likely and not _count(db, TOUCHING, row) and _count(db, reused):
        raise UserError(
            f"{path}: the first row {tuple(row.values())} shares no name with any other, so it may be a header. "
            "Set data.header=true if it is, or data.header=false."
        )


def _write(db: duckdb.DuckDBPyConnection, folder: Path, seed: int) -> str:
    """Write the vocabularies and the shards. Returns a hash of their content, which no file format changes."""
    digest = hashlib.sha256()

    def hashed(blocks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for block in blocks:
            digest.update(np.stack([column.to_numpy() for column in block.columns], axis=1).data)
            yield block

    for vocabulary in "entities", "relations":
        names = db.sql(f"SELECT id, name FROM {vocabulary} ORDER BY id").to_arrow_reader(2**16)
        with pq.ParquetWriter(folder / f"{vocabulary}.parquet", names.schema) as writer:
            for block in names:
                writer.write_batch(block)
                digest.update("".join(f"{name}\0" for name in block["name"].to_pylist()).encode())
    for number, split in enumerate(SPLITS):
        (folder / split).mkdir()
        triples = db.sql(SHUFFLED, params={"split": number, "seed": seed}).to_arrow_reader(ROW_GROUP)
        digest.update(split.encode())
        for shard, blocks in groupby(enumerate(hashed(triples)), lambda item: item[0] // SHARD):
            path = folder / split / f"part-{shard:05}.parquet"
            with pq.ParquetWriter(path, triples.schema, use_dictionary=False, write_page_checksum=True) as writer:
                for _, block in blocks:
                    writer.write_batch(block)
    return digest.hexdigest()


def _describe(db: duckdb.DuckDBPyConnection) -> dict[str, Any]:
    vocabularies = "entities", "relations"
    trained = {name: _count(db, f"SELECT count(*) FROM {name} WHERE NOT unseen") for name in vocabularies}
    held_out = {split: number for number, split in enumerate(SPLITS) if number}
    return {
        **{name: _count(db, f"SELECT count(*) FROM {name}") for name in vocabularies},
        "splits": {s: _count(db, "SELECT count(*) FROM triples WHERE split = ?", [i]) for i, s in enumerate(SPLITS)},
        "in_train": trained,
        "lookalikes": sum(_count(db, LOOKALIKES.format(table=name)) for name in vocabularies),
        "with_unseen": {s: _count(db, WITH_UNSEEN, [i, *trained.values()]) for s, i in held_out.items()},
        "also_in_train": {s: _count(db, ALSO_IN_TRAIN, [i]) for s, i in held_out.items()},
    }


def _count(db: duckdb.DuckDBPyConnection, query: str, parameters: object = None) -> int:
    return db.execute(query, parameters).fetchall()[0][0]
