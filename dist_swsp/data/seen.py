"""What a model's weights have been trained on, and which held-out records of other data that gives away.

Records are compared by name, since ids differ between datasets. A line of text is known by two hashes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from duckdb import DuckDBPyConnection, DuckDBPyRelation

from dist_swsp.data.dataset import COLUMNS, LINES, SPLITS, Dataset
from dist_swsp.data.location import Location
from dist_swsp.data.queries import count, parquet

# Records that have vanished from the data may be back in another form. They could then be this share of the new ones,
# and flatter the metrics by no more than that, before the new ones are left out.
TOLERANCE = 0.01

# The queries below read the views `earlier`, of what the weights have seen, and `present`, of the new data.
# What is in the present train split is left out of `elsewhere`: a model without a warm start would see it too.
ELSEWHERE = "CREATE TABLE elsewhere AS FROM earlier EXCEPT SELECT * EXCLUDE split FROM present WHERE split = 0"

# Any edge between two entities gives away the others, such as its inverse.
LINKED = """
(least(head, tail), greatest(head, tail)) IN (SELECT (least(head, tail), greatest(head, tail)) FROM elsewhere)
"""

# A model of bags would know a user's items under any name. A user is familiar if most of their records are still there.
FAMILIAR = """
CREATE TABLE familiar AS SELECT "user"
FROM earlier LEFT JOIN (SELECT DISTINCT "user", item, 1 AS found FROM present) USING ("user", item)
GROUP BY "user" HAVING 2 * count(found) >= count(*)
"""
UNFAMILIAR = '"user" NOT IN (FROM familiar)'
SAME_PAIR = '("user", item) IN (SELECT ("user", item) FROM elsewhere)'

SAME_LINE = """
coalesce(digest IN (SELECT digest FROM {0}) OR likeness IN (SELECT likeness FROM {0}), false)
"""


@dataclass(frozen=True)
class Seen:
    """All records that some weights have been trained on, in their own run and in the runs that it started from."""

    dataset: Dataset
    splits: tuple[str, ...]  # of that dataset
    inherited: tuple[Path, ...] = ()  # files of further records
    before: "Seen | None" = None  # further records, which are still in the run that they are from
    complete: bool = True  # False if the weights have also seen records of which nothing is known

    def records(self, db: DuckDBPyConnection) -> DuckDBPyRelation:
        found = named(db, self.dataset, self.dataset.shards(self.splits))
        for path in self.inherited:
            stored = parquet(db, path)
            found = found.union(stored if stored.columns == found.columns else stored.select("digest, NULL::BIGINT"))
        return found.union(self.before.records(db)) if self.before else found

    def version(self) -> list[object]:
        """Return a value that changes whenever a split of new data could."""
        files = [*self.inherited, *self.dataset.path.glob(LINES)]
        own = self.dataset.info["fingerprint"], self.dataset.measured, self.splits, self.complete
        return [own, [Location.parse(path).version() for path in files], self.before and self.before.version()]


def named(db: DuckDBPyConnection, dataset: Dataset, shards: Sequence[Path]) -> DuckDBPyRelation:
    """Read shards as records of names."""
    return with_names(db, dataset, parquet(db, *shards))


def with_names(db: DuckDBPyConnection, dataset: Dataset, records: DuckDBPyRelation, *kept: str) -> DuckDBPyRelation:
    """Replace the ids of some records by names, and keep the `kept` columns beside them."""
    if dataset.task == "text":
        if not (dataset.path / LINES).exists():  # format 1
            return records.select(", ".join(["digest", "NULL::BIGINT AS likeness", *kept]))
        lines = parquet(db, dataset.path / LINES).set_alias("lines")
        return records.select("digest", *kept).join(lines, "digest").select("digest", "likeness", *kept)
    columns, records = COLUMNS[dataset.task], records.set_alias("ids")
    for column, vocabulary in columns.items():
        names = parquet(db, dataset.path / f"{vocabulary}.parquet").select("id", "name")
        records = records.join(names.set_alias(f"{column}s"), f'ids."{column}" = {column}s.id')
    return records.select(", ".join([*(f'{column}s.name AS "{column}"' for column in columns), *kept]))


def load_present(db: DuckDBPyConnection, dataset: Dataset) -> None:
    """Make the table `present` of a prepared dataset."""
    parts = [
        named(db, dataset, dataset.shards([split])).select(f"*, {number} AS split")
        for number, split in enumerate(SPLITS)
        if dataset.sizes[split]
    ]
    parts[0].create("present")
    for part in parts[1:]:
        part.insert_into("present")


def given_away(db: DuckDBPyConnection, seen: Seen) -> tuple[str, str]:
    """Compare the table `present` with what some weights have seen.

    Returns an SQL condition for the held-out records that they may know, and a sentence if that is more than the
    records that they are known to have seen.
    """
    seen.records(db).distinct().create("earlier")
    db.execute(ELSEWHERE)
    if not seen.complete:
        return "true", "What the earlier model has seen is not known, as a run of the first release behind it is gone."
    if seen.dataset.task == "kg":
        return LINKED, ""
    if seen.dataset.task == "rec":
        db.execute(FAMILIAR)
        lost, new = (count(db, f"SELECT count(*) FROM {name} WHERE {UNFAMILIAR}") for name in ("earlier", "present"))
        if not new or lost <= TOLERANCE * new:
            return SAME_PAIR, ""
        doubt = f"The earlier model has seen {lost:,} interactions of users who are gone, and new users may be those."
        return f"({SAME_PAIR} OR {UNFAMILIAR})", doubt
    return _lines_given_away(db, seen)


def _lines_given_away(db: DuckDBPyConnection, seen: Seen) -> tuple[str, str]:
    """Lines on which the earlier model was measured are known to be unseen, whatever else has happened."""
    measured = [shard for split in SPLITS if split not in seen.splits for shard in seen.dataset.ranked(split)]
    trusted = parquet(db, *measured).select("digest") if measured else db.sql("SELECT 0 AS digest LIMIT 0")
    trusted.create("trusted")
    same, unknown = SAME_LINE.format("elsewhere"), f"NOT {SAME_LINE.format('earlier')} AND digest NOT IN (FROM trusted)"
    lost = count(db, f"SELECT count(DISTINCT digest) FROM earlier WHERE NOT {SAME_LINE.format('present')}")
    new = count(db, f"SELECT count(DISTINCT digest) FROM present WHERE {unknown}")
    if not new or lost <= TOLERANCE * new:
        return same, ""
    doubt = (
        f"The earlier model has seen {lost:,} lines that are gone from the data, and new lines may be those, edited."
    )
    return f"({same} OR {unknown})", doubt
