"""What a model's weights have been trained on, and which held-out records of other data that gives away."""

from dataclasses import dataclass
from pathlib import Path

lazy from duckdb import DuckDBPyConnection, DuckDBPyRelation

from dist_swsp.data.database import parquet
from dist_swsp.data.dataset import SPLITS, Dataset
from dist_swsp.data.reading.location import Location

# Records that have vanished from the data may be back in another form. They may number this share of the new ones,
# and so flatter the metrics by no more than that, before the new ones are left out.
TOLERANCE = 0.01


@dataclass(frozen=True)
class Seen:
    """All records that some weights have been trained on, in their own run and in the runs that it started from."""

    dataset: Dataset
    splits: tuple[str, ...]  # of that dataset
    inherited: tuple[Path, ...] = ()  # files of further records
    before: Seen | None = None  # further records, which are still in the run that they are from
    complete: bool = True  # False if the weights have also seen records of which nothing is known

    def records(self, db: DuckDBPyConnection) -> DuckDBPyRelation:
        """Read the records by name, since ids differ between datasets."""
        found = self.dataset.named(db, self.dataset.shards(self.splits))
        for stored in (parquet(db, path) for path in self.inherited):  # a file of format 1 may lack the last column
            found = found.union(stored if stored.columns == found.columns else stored.select("*, NULL"))
        return found.union(self.before.records(db)) if self.before else found

    def version(self) -> list[object]:
        """Return a value that changes whenever a split of new data could."""
        facts, files = self.dataset.facts, [Location.parse(path).version() for path in self.inherited]
        own = facts.fingerprint, facts.format, facts.split_by_us, self.dataset.measured, self.splits, self.complete
        return [own, files, self.before and self.before.version()]

    def compare(self, db: DuckDBPyConnection, at_random: bool = True) -> tuple[str, str]:
        """Compare these records with the table `present`, which has other data's records by name, and their `split`.

        It makes the tables `earlier`, of these records, and `elsewhere`, of those that the present train split lacks.
        It returns an SQL condition for the held-out records that the weights may know. If those are more than the
        records that the weights are known to have seen, it also returns a sentence that says why. `at_random` tells
        whether chance decided which of the present records are held out.
        """
        self.records(db).distinct().create("earlier")
        db.execute("CREATE TABLE elsewhere AS FROM earlier EXCEPT SELECT * EXCLUDE split FROM present WHERE split = 0")
        if not self.complete:
            return "true", "What the earlier model has seen is not known, as a first-release run behind it is gone."
        # A warm start of format 1 did not check its held-out records against what its forerunners had seen.
        held_out = [] if self.before else [split for split in SPLITS if split not in self.splits]
        unseen = [shard for split in held_out for shard in self.dataset.ranked(split)]
        return self.dataset.given_away(db, unseen, at_random)


def negligible(db: DuckDBPyConnection, lost: int, new: str, at_random: bool) -> bool:
    """Tell whether the `lost` records are too few to matter, even if they are back and meet the condition `new`.

    In a split that is not random, they could all be in one held-out part.
    """
    parts = "" if at_random else "AND split > 0 GROUP BY split"
    sizes = db.sql(f"SELECT count(*) FROM present WHERE {new} {parts}").fetchall()
    return all(not size or lost <= TOLERANCE * size for (size,) in sizes)
