"""Writes and reads the negatives that come with held-out triples, as in OGB.

Each split has one file of triples, with a list of negative heads, of negative tails, or both.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection

from dist_swsp.config.recipes import Values
from dist_swsp.core.errors import UserError
from dist_swsp.data.database import count
from dist_swsp.data.dataset import SPLITS, check_ids, one_array
from dist_swsp.tasks.graph.dataset import SUPPLIED, GraphDataset

BLOCK = 2048  # triples
IN_SPLIT = "SELECT count(*) FROM raw WHERE split = ?"
SHUFFLED = """
SELECT h.id AS head, r.id AS relation, t.id AS tail, {lists}
FROM raw JOIN entities h ON h.name = raw.head JOIN relations r ON r.name = raw.relation
         JOIN entities t ON t.name = raw.tail
WHERE split = $split ORDER BY md5_number_lower(concat_ws(' ', h.id, r.id, t.id)), 1, 2, 3, 4
"""


def write(db: DuckDBPyConnection, folder: Path, facts: Values) -> Iterator[memoryview]:
    """Write the negatives in the table `raw`, and record them in `facts`. It yields their bytes for the fingerprint."""
    if not (lists := [name for name in SUPPLIED if name in db.table("raw").columns]):
        return
    if count(db, "SELECT count(*) FROM entities WHERE name IS NULL OR name = ''"):
        raise UserError(f"A list in {' or '.join(lists)} has an empty name.")
    splits, untrained = _splits(db, lists), 0
    trained = count(db, "SELECT count(*) FROM entities WHERE NOT unseen")
    names = one_array(db.sql("SELECT name FROM entities ORDER BY id").to_arrow_table(BLOCK)["name"])
    (folder / "supplied").mkdir()
    schema = pa.schema([*((c, pa.int32()) for c in GraphDataset.columns), *((c, pa.list_(pa.int32())) for c in lists)])
    for split in splits:
        known = 0
        rows = db.sql(SHUFFLED.format(lists=", ".join(lists)), params={"split": SPLITS.index(split)})
        with pq.ParquetWriter(folder / "supplied" / f"{split}.parquet", schema, write_page_checksum=True) as writer:
            for block in rows.to_arrow_reader(BLOCK):
                ids = [_ids(block[column], names) for column in lists]
                writer.write_batch(pa.record_batch([*block.columns[:3], *ids], schema))
                listed = np.concatenate([column.flatten().to_numpy() for column in ids])
                yield listed.data
                known, untrained = known + int((listed < trained).sum()), untrained + int((listed >= trained).sum())
        if not known:
            raise UserError(f"Train has none of the negatives of {split}. They must be names, as in the other columns.")
    facts |= {"supplied": splits, "untrained_negatives": untrained}


def _ids(lists: pa.ListArray, names: pa.LargeStringArray) -> pa.ListArray:
    """Replace each listed name by its place among the `names`."""
    return pa.ListArray.from_arrays(lists.offsets, pc.index_in(lists.values.cast(names.type), names))


def _splits(db: DuckDBPyConnection, lists: list[str]) -> list[str]:
    """Return the splits that have negatives, and refuse one in which only some triples have them."""
    listed, found = " + ".join(f"coalesce(len({name}), 0)" for name in lists), []
    for number, split in enumerate(SPLITS):
        if count(db, f"{IN_SPLIT} AND coalesce({', '.join(lists)}) IS NOT NULL", [number]):
            if lacking := count(db, f"{IN_SPLIT} AND {listed} = 0", [number]):
                raise UserError(f"{lacking:,} of the {split} triples have no negatives in {' or '.join(lists)}.")
            found.append(split)
    return found


def read(dataset: GraphDataset, split: str) -> Iterator[tuple[np.ndarray, int, pa.ListArray]]:
    """Yield blocks of triples, with the direction in which they are asked and their lists of negatives."""
    path = dataset.companions(split)["supplied"]
    try:
        with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False) as file:
            for block in file.iter_batches(BLOCK // 8):
                _check(block, dataset)
                triples = np.stack([column.to_numpy() for column in block.columns[:3]], axis=1)
                for direction, name in enumerate(SUPPLIED[::-1]):
                    if name in block.schema.names:
                        yield triples, direction, block[name]
    except (pa.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{path} is damaged: {error}") from None


def _check(block: pa.RecordBatch, dataset: GraphDataset) -> None:
    """Raise ValueError unless every id is in its vocabulary. Kernels check no bounds."""
    triple, lists = GraphDataset.columns, [name for name in SUPPLIED if name in block.schema.names]
    if not lists or block.schema.names != [*triple, *lists] or not all(pa.types.is_list(block[c].type) for c in lists):
        raise ValueError(f"its columns should be {', '.join(triple)}, and lists in {' or '.join(SUPPLIED)}.")
    for name, vocabulary in triple.items():
        check_ids(name, block[name], 0, dataset.counts[vocabulary] - 1)
    for name in lists:
        check_ids(name, block[name].flatten(), 0, dataset.entities - 1)
