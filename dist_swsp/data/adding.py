"""Whether new data still has the names of a warm start's earlier data, and whether it can be added to that."""

import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from dist_swsp.data.dataset import SPLITS, Dataset
from dist_swsp.data.seen import named
from dist_swsp.errors import UserError


def dropped_names(earlier: Dataset, dataset: Dataset) -> dict[str, int]:
    """Count, for each vocabulary that loses any, the earlier names that the new data lacks."""
    lost = {
        name: pc.is_in(earlier.column(name, "name"), dataset.column(name, "name")).false_count
        for name in earlier.vocabularies
    }
    return {name: count for name, count in lost.items() if count}


def obstacle(earlier: Dataset) -> str | None:
    """Say why a prepared dataset does not hold enough to be prepared again with more records, if it does not."""
    if earlier.supplied:
        return "its held-out triples have their own negatives"
    if earlier.settings.split.endswith("time"):
        return "the times of its interactions are not stored"
    return "its lines of text are not stored" if earlier.settings.pairing == "words" else None


def require_most_names(earlier: Dataset, dataset: Dataset) -> None:
    """Refuse data that would discard most of a model, since it is probably only what is new."""
    for name, count in dropped_names(earlier, dataset).items():
        if 2 * count > earlier.info[name] and name not in ("relations", "ngrams"):
            adding = "To add this data to the earlier run's, set train.earlier_data=add."
            keeping = "To keep them, give the old records and the new together." if obstacle(earlier) else adding
            raise UserError(
                f"The data lacks {count:,} of the earlier run's {earlier.info[name]:,} {name}, which would be dropped. "
                f"{keeping} To drop them, set train.earlier_data=drop."
            )


def kept_splits(earlier: Dataset) -> dict[str, int]:
    """Map each earlier split to the number of the split that it joins. Our own split is undone, and a user's kept."""
    ours = earlier.info["split_by_us"]
    return {split: 0 if ours else number for number, split in enumerate(SPLITS) if earlier.sizes[split]}


def add_records(db: DuckDBPyConnection, earlier: Dataset, table: str = "raw") -> None:
    """Insert an earlier dataset's records, by name, into a table that has their columns and `split`."""
    for split, number in kept_splits(earlier).items():
        db.register("added", named(db, earlier, earlier.shards([split])))
        db.execute(f"INSERT INTO {table} BY NAME SELECT {number} AS split, * FROM added")
