"""What a warm start inherits. It is worked out once, before the first step, and kept beside the weights.

inherited/origin.json       the earlier run, which of its models is used, and what cannot be measured
inherited/measured.parquet  what the measured model has seen besides the run's own train split
inherited/refit.parquet     the same for the refitted model
inherited/<split>/          a held-out split that the weights partly know, as seen.parquet and unseen.parquet
"""

from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from dist_swsp.core.errors import UserError
from dist_swsp.core.storage import new_folder, write_json
from dist_swsp.data.database import database
from dist_swsp.data.dataset import SPLITS, Dataset
from dist_swsp.runs.run import FORMAT, Run


def inherit(run: Run) -> None:
    """Write `inherited/`, if the run is a warm start that does not have it yet."""
    if not run.settings.train.warm_start or run.origin:
        return
    earlier, dataset = Run(Path(run.settings.train.warm_start)), run.dataset
    from_refit = earlier.has_refit()
    # A model that will be measured must not start from a refit, which has seen held-out data.
    seen = {"measured": earlier.seen(from_refit and not dataset.holds_out), "refit": earlier.seen(from_refit)}
    with new_folder(run.inherited) as folder, database(folder) as db:
        splits = {name: dataset.shards([name]) for name in SPLITS if dataset.sizes[name]}
        parts = (dataset.named(db, some).select(f"*, {SPLITS.index(name)} AS split") for name, some in splits.items())
        reduce(DuckDBPyRelation.union, parts).create("present")
        at_random = dataset.facts.split_by_us and not dataset.settings.by_time
        condition, doubt = seen["measured"].compare(db, at_random)
        counts = {split: _divide_by_seen(db, dataset, split, condition, folder / split) for split in SPLITS[1:]}
        for stage, some in seen.items():
            trained = db.sql("SELECT * EXCLUDE split FROM present WHERE split = 0")
            _write(folder / f"{stage}.parquet", some.records(db).distinct().except_(trained).to_arrow_reader())
        origin = {"format": FORMAT, "run": earlier.identity, "from_refit": from_refit, "doubt": doubt}
        origin["complete"] = {stage: some.complete for stage, some in seen.items()}
        write_json(folder / "origin.json", origin | {"splits": {name: some for name, some in counts.items() if some}})


def _divide_by_seen(db: DuckDBPyConnection, dataset: Dataset, split: str, condition: str, out: Path) -> dict[str, Any]:
    """Divide a held-out split into the records that the weights have seen and the rest, and return their counts.

    If they have seen none, nothing is written.
    """
    shards = dataset.shards([split])
    if not shards or not (count := int(_rows_where(db, dataset, shards, condition).sum())):
        return {}
    # Records that train repeats would be most of what is left, so they go too.
    condition = f"{condition} OR {dataset.is_among('present WHERE split = 0')}"
    seen = _rows_where(db, dataset, shards, condition)
    out.mkdir()
    _filter(shards, seen, out / "seen.parquet")
    _filter(shards, ~seen, out / "unseen.parquet")
    for name, file in dataset.companions(split).items():
        _filter([file], ~_rows_where(db, dataset, [file], condition), out / f"{name}.parquet")
    return {"seen": count, "measured": dataset.count_measured(out / "unseen.parquet")}


def _rows_where(db: DuckDBPyConnection, dataset: Dataset, shards: list[Path], condition: str) -> np.ndarray:
    """Return a mask of the shards' rows whose names meet an SQL condition."""
    keys = pa.concat_tables(pq.ParquetFile(shard).read(list(dataset.columns)) for shard in shards)
    numbered = db.from_arrow(keys.append_column("number", pa.array(np.arange(len(keys)))))
    db.register("held_out", dataset.with_names(db, numbered, "number"))
    found = db.sql(f"SELECT number FROM held_out WHERE {condition}").fetchnumpy()["number"]
    return np.isin(np.arange(len(keys)), found)


def _filter(shards: list[Path], chosen: np.ndarray, out: Path) -> None:
    """Copy the chosen rows in their order, which is the shuffle that validation samples from."""
    with pq.ParquetWriter(out, pq.ParquetFile(shards[0]).schema_arrow, write_page_checksum=True) as writer:
        for file in (pq.ParquetFile(shard, page_checksum_verification=True) for shard in shards):
            for rows in map(file.read_row_group, range(file.num_row_groups)):
                here, chosen = chosen[: len(rows)], chosen[len(rows) :]
                if here.any():
                    writer.write_table(pc.filter(rows, here))


def _write(path: Path, blocks: pa.RecordBatchReader) -> None:
    with pq.ParquetWriter(path, blocks.schema) as writer:
        for block in blocks:
            writer.write_batch(block)


def dropped_names(earlier: Dataset, dataset: Dataset) -> dict[str, int]:
    """Count, for each vocabulary that loses any, the earlier names that the new data lacks."""
    found = {
        name: pc.is_in(earlier.column(name, "name"), dataset.column(name, "name")) for name in earlier.vocabularies
    }
    return {name: kept.false_count for name, kept in found.items() if kept.false_count}


def require_most_names(earlier: Dataset, dataset: Dataset) -> None:
    """Refuse data that would discard most of a model, since it is probably only what is new."""
    before, now = earlier.settings.model_dump(), dataset.settings.model_dump()
    if any(before[key] != now[key] for key in before if key.startswith("min_")):
        return  # the user has asked for other names
    for name, count in dropped_names(earlier, dataset).items():
        if 2 * count > earlier.counts[name] and name not in earlier.minor_vocabularies:
            keeping = "give the old records too" if earlier.why_not_extendable() else "set train.earlier_data=add"
            raise UserError(
                f"The data lacks {count:,} of the earlier run's {earlier.counts[name]:,} {name}, which would be "
                f"dropped. If it has only records that are new, {keeping}. If it replaces the earlier data, "
                "perhaps under other names, set train.earlier_data=drop."
            )
