"""Prepared text: a shard has a row of features for each example, and a line is known by two hashes."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

lazy from duckdb import DuckDBPyConnection, DuckDBPyRelation

from dist_swsp.core.errors import UserError
from dist_swsp.data.database import count, parquet
from dist_swsp.data.dataset import Dataset, Facts, read_footer, require_ids
from dist_swsp.data.seen import negligible

LINES = "lines.parquet"  # the digest and the likeness of each line, by which a warm start knows it
WINDOWS = "windows"  # begins the names of shards whose examples are words among their neighbours
SAME_LINE = "coalesce(digest IN (SELECT digest FROM {0}) OR likeness IN (SELECT likeness FROM {0}), false)"


class TextFacts(Facts):
    labels: int
    words: int
    ngrams: int
    mean_features: int  # in a training example
    width: int | None = None  # of the vectors, if the examples are vectors


class TextDataset(Dataset):
    facts: TextFacts
    facts_type, noun, any_name = TextFacts, "examples", "a label"
    columns: ClassVar = {"digest": ""}  # it identifies an example, and is no id
    vocabularies, minor_vocabularies = ("labels", "words", "ngrams"), ("ngrams",)

    def files(self) -> list[Path]:
        return [*super().files(), *self.path.glob(LINES)]

    def line_shards(self, splits: Sequence[str]) -> list[Path]:
        """List the shards of whole lines, without those of word windows."""
        return [shard for shard in self.shards(splits) if not shard.name.startswith(WINDOWS)]

    def count_checked(self, shard: Path) -> int:
        footer = read_footer(shard)
        if not footer.schema.column(0).path.startswith("features."):
            raise UserError(f"{shard} is damaged: its first column should be the features.")
        require_ids(shard, footer, 0, "feature", self.all_names)
        return footer.num_rows

    def with_names(self, db: DuckDBPyConnection, records: DuckDBPyRelation, *kept: str) -> DuckDBPyRelation:
        if not (self.path / LINES).exists():  # format 1
            return records.select("digest", "NULL::BIGINT AS likeness", *kept)
        lines = parquet(db, self.path / LINES).set_alias("lines")
        return records.select("digest", *kept).join(lines, "digest").select("digest", "likeness", *kept)

    def given_away(self, db: DuckDBPyConnection, unseen: Sequence[Path], at_random: bool) -> tuple[str, str]:
        """If lines have gone, any new line may be one of them, edited. Only the `unseen` ones are then safe."""
        (parquet(db, *unseen).select("digest") if unseen else db.sql("SELECT 0 AS digest LIMIT 0")).create("trusted")
        same = SAME_LINE.format("elsewhere")
        unknown = f"NOT {SAME_LINE.format('earlier')} AND digest NOT IN (FROM trusted)"
        lost = count(db, f"SELECT count(DISTINCT digest) FROM earlier WHERE NOT {SAME_LINE.format('present')}")
        if negligible(db, lost, unknown, at_random):
            return same, ""
        doubt = f"The earlier model has seen {lost:,} lines that are gone, and new lines may be those, edited."
        return f"({same} OR {unknown})", doubt

    def why_not_extendable(self) -> str | None:
        return "its lines of text are not stored" if self.settings.pairing == "words" else None
