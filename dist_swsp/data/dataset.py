"""A prepared dataset: Parquet shards of ids, vocabularies, and dataset.json."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from dist_swsp.errors import UserError, suggest
from dist_swsp.storage import read_versioned

FORMAT = 1
SPLITS = ("train", "valid", "test")
COLUMNS = ("head", "relation", "tail")


class Dataset:
    """A name's id is its row in the vocabulary. Names that occur in train come first."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.info = read_versioned(path / "dataset.json", FORMAT)
        self.entities: int = self.info["entities"]
        self.relations: int = self.info["relations"]
        self.sizes: dict[str, int] = self.info["splits"]

    def summary(self) -> str:
        """What the user should know about their data."""
        sizes = ", ".join(f"{size:,} {split}" for split, size in self.sizes.items())
        lines = [f"{self.entities:,} entities, {self.relations:,} relations; triples: {sizes}."]
        if self.info["duplicates"]:
            lines.append(f"Repeated triples removed: {self.info['duplicates']:,}.")
        if count := self.info["lookalikes"]:
            lines.append(f"{count:,} of the names differ from another only in spaces or Unicode form; they stay apart.")
        for split in SPLITS[1:]:
            if count := self.info["with_unseen"][split]:
                lines.append(
                    f"{count:,} of the {split} triples use an entity or relation missing from train; all are ranked."
                )
            if count := self.info["also_in_train"][split]:
                lines.append(f"{count:,} of the {split} triples also occur in train, which flatters the metrics.")
        return "\n".join(lines)

    def shards(self, splits: Sequence[str] = SPLITS) -> list[Path]:
        found = {split: sorted((self.path / split).glob("*.parquet")) for split in splits}
        limits = dict(zip(COLUMNS, (self.entities, self.relations, self.entities), strict=True))
        for split, paths in found.items():
            rows = sum(_checked_rows(path, limits) for path in paths)
            if rows != self.sizes[split]:
                raise UserError(f"{self.path / split} has {rows} triples, not the {self.sizes[split]} prepared.")
        return [path for paths in found.values() for path in paths]

    def files(self) -> list[Path]:
        return [self.path / name for name in ("dataset.json", "entities.parquet", "relations.parquet")] + self.shards()

    def names(self, vocabulary: str, ids: Sequence[int]) -> list[str]:
        """The names of some `entities` or `relations`."""
        return self._vocabulary(vocabulary).take(pa.array(ids, pa.int64()))["name"].to_pylist()

    def ids(self, vocabulary: str, names: Sequence[str]) -> list[int]:
        names = [name.encode(errors="backslashreplace").decode() for name in names]  # arguments can be any bytes
        wanted = ds.field("name").isin(pa.array(names, pa.string()))
        found = self._vocabulary(vocabulary).to_table(filter=wanted)
        ids = dict(zip(found["name"].to_pylist(), found["id"].to_pylist(), strict=True))
        for name in names:
            if name not in ids:
                raise UserError(f"{name!r} is not among the {vocabulary}.{suggest(name, self._like(vocabulary, name))}")
        return [ids[name] for name in names]

    def _like(self, vocabulary: str, name: str) -> list[str]:
        import duckdb

        query = """SELECT name FROM read_parquet(?) ORDER BY
                   jaro_winkler_similarity(lower(name), lower(?)) + contains(name, ?)::INT / 2 DESC, name LIMIT 20"""
        with duckdb.connect() as db:
            return [row[0] for row in db.execute(query, [self._vocabulary(vocabulary).files, name, name]).fetchall()]

    def _vocabulary(self, vocabulary: str) -> ds.Dataset:
        path = self.path / f"{vocabulary}.parquet"
        if _footer(path).num_rows != self.info[vocabulary]:
            raise UserError(f"{path} does not have the {self.info[vocabulary]} names prepared.")
        return ds.dataset(path, format="parquet")


def _footer(path: Path) -> pq.FileMetaData:
    try:
        return pq.read_metadata(path)
    except pa.ArrowInvalid as error:
        raise UserError(f"{path} is damaged: {error}") from None


def _checked_rows(shard: Path, limits: dict[str, int]) -> int:
    """Kernels do not check the ids that they are given, so the footer must vouch for them."""
    footer = _footer(shard)
    if [(column.name, column.physical_type[:3]) for column in footer.schema] != [(name, "INT") for name in limits]:
        raise UserError(f"{shard} is damaged: its columns should be the integers {', '.join(limits)}.")
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for index, (name, limit) in enumerate(limits.items()):
            found = group.column(index).statistics
            if not (found and found.has_min_max and not found.null_count and 0 <= found.min <= found.max < limit):
                raise UserError(f"{shard} is damaged: not every {name} is known to be an id from 0 to {limit - 1}.")
    return footer.num_rows
