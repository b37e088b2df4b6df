"""A prepared log of interactions."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

lazy from duckdb import DuckDBPyConnection

from dist_swsp.data.database import count
from dist_swsp.data.dataset import Dataset, Facts
from dist_swsp.data.seen import negligible

LOW_RATED = "low_rated"  # the folder of the pairs below data.min_rating, which are never recommended

# A user is familiar if most of their earlier interactions are still in the data.
FAMILIAR = """
CREATE TABLE familiar AS SELECT "user"
FROM earlier LEFT JOIN (SELECT DISTINCT "user", item, 1 AS found FROM present) USING ("user", item)
GROUP BY "user" HAVING 2 * count(found) >= count(*)
"""
UNFAMILIAR = '"user" NOT IN (FROM familiar)'
# A user who has gained most items of an unfamiliar one may have been merged with them. The rarest item finds the pairs.
FORGET_MERGED = f"""
DELETE FROM familiar WHERE "user" IN (
    WITH lost AS (SELECT "user" AS gone, item FROM earlier WHERE {UNFAMILIAR}),
         gained AS (SELECT "user", item, 1 AS found FROM present ANTI JOIN earlier USING ("user", item)),
         rarest AS (SELECT gone, arg_min(item, (users, item)) AS item
                    FROM lost JOIN (SELECT item, count(*) AS users FROM present GROUP BY item) USING (item)
                    GROUP BY gone)
    SELECT "user" FROM (SELECT DISTINCT gone, "user" FROM rarest JOIN present USING (item))
    JOIN lost USING (gone) LEFT JOIN gained USING ("user", item)
    GROUP BY gone, "user" HAVING count(found) >= greatest(3, count(*) / 2)
)
"""


class RecFacts(Facts):
    users: int
    items: int
    below_min_rating: int = 0  # rows
    low_rated: int = 0  # those of them that are stored, as their user and item have other interactions
    timed: bool = False  # whether the shards have times
    ordered: bool = False  # whether what is held out comes after train, so that the order of a user's items is used


class RecDataset(Dataset):
    facts: RecFacts
    facts_type, noun, any_name = RecFacts, "interactions", "a user or item"
    columns: ClassVar = {"user": "users", "item": "items"}
    vocabularies = "users", "items"

    @property
    def ordered(self) -> bool:
        """Whether the model answers "what next", so that a user's recent items count for more."""
        return self.facts.ordered

    def notes(self) -> Iterator[str]:
        if count := self.facts.below_min_rating:
            yield f"Left out for their low rating: {count:,}."
        if self.ordered and self.facts.split_by_us:
            yield f"The latest interactions are held out (data.split={self.settings.split}). Recent ones count more."
        elif self.ordered:
            yield "Recent interactions count more."
        elif self.facts.timed:
            yield "The times are not used, as what is held out does not come after train."

    def files(self) -> list[Path]:
        return [*super().files(), *self.low_rated()]

    def low_rated(self) -> list[Path]:
        """List the shards of the pairs that are rated below data.min_rating."""
        return self._checked_shards(LOW_RATED, self.facts.low_rated)

    def given_away(self, db: DuckDBPyConnection, unseen: Sequence[Path], at_random: bool) -> tuple[str, str]:
        """A model of bags would know a user's items under any name, so new users may be old ones who have gone."""
        same_pair = self.is_among("elsewhere")
        db.execute(FAMILIAR)
        lost = count(db, f"SELECT count(*) FROM earlier WHERE {UNFAMILIAR}")
        db.execute(FORGET_MERGED)
        if negligible(db, lost, UNFAMILIAR, at_random):
            return same_pair, ""
        doubt = f"The earlier model has seen {lost:,} interactions of users who are gone, and others may be those."
        return f"({same_pair} OR {UNFAMILIAR})", doubt

    def why_not_extendable(self) -> str | None:
        return (
            "the times of its interactions are not stored" if self.settings.by_time and not self.facts.timed else None
        )
