"""A prepared dataset: Parquet shards of ids, vocabularies, and dataset.json."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dist_swsp.errors import UserError, suggest
from dist_swsp.settings import DataSettings
from dist_swsp.storage import read_versioned

FORMAT = 2
SPLITS = ("train", "valid", "test")
VOCABULARIES = {"kg": ("entities", "relations"), "rec": ("users", "items"), "text": ("labels", "words", "ngrams")}
COLUMNS = {  # of the shards, each with the vocabulary of its ids
    "kg": {"head": "entities", "relation": "relations", "tail": "entities"},
    "rec": {"user": "users", "item": "items"},
}
LOW_RATED = "low_rated"  # shards of the pairs below data.min_rating, which are never recommended
SUPPLIED = "head_neg", "tail_neg"  # a held-out triple's own rivals, as OGB names them
NAMES = 2**20  # read at a time. A vocabulary that has no more stays in memory
LARGE = 2**30  # bytes of text
NOUNS = {"kg": "triples", "rec": "interactions", "text": "examples"}
LINES = "lines.parquet"  # the digest and the likeness of each line of text, by which a warm start knows it
WINDOWS = "windows"  # begins the names of shards whose examples are words among their neighbours


class Dataset:
    """A name's id is its row in the vocabulary. Names that occur in train come first."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.info = read_versioned(path / "dataset.json", FORMAT)
        self.task: str = self.info.get("task", "kg")
        self.sizes: dict[str, int] = self.info["splits"]
        self.vocabularies, self.noun = VOCABULARIES[self.task], NOUNS[self.task]
        self.measured: dict[str, int] = self.sizes | self.info.get("measured", {})  # the records that are ranked
        self._held: dict[str, pa.Array] = {}
        self._divided: dict[str, Path] = {}  # for a split that is ranked only in part, the folder of its two parts

    def rank_only(self, split: str, folder: Path, records: int) -> None:
        """Measure a split on the `records` that a warm start's weights have not seen, which are in `folder`."""
        self._divided[split], self.measured[split] = folder, records

    def ranked(self, split: str) -> list[Path]:
        """Return the shards of a split's records that are measured."""
        return self._part(split, "unseen") if split in self._divided else self.shards([split])

    def unranked(self, split: str) -> list[Path]:
        """Return the shards of a split's records that are not measured, as a warm start's weights have seen them."""
        return self._part(split, "seen") if split in self._divided else []

    def _part(self, split: str, name: str) -> list[Path]:
        return [path for path in [self._divided[split] / f"{name}.parquet"] if self._checked_size(path)]

    def _checked_size(self, shard: Path) -> int:
        limits = {column: self.info[vocabulary] for column, vocabulary in COLUMNS.get(self.task, {}).items()}
        return _checked_rows(shard, limits) if limits else _checked_examples(shard, self.all_names)

    @property
    def entities(self) -> int:
        return self.info["entities"]

    @property
    def relations(self) -> int:
        return self.info["relations"]

    @property
    def all_names(self) -> int:
        """In all its vocabularies."""
        return sum(self.info[vocabulary] for vocabulary in self.vocabularies)

    @property
    def holds_out(self) -> bool:
        return any(self.sizes.get(split) for split in SPLITS[1:])

    @cached_property
    def settings(self) -> DataSettings:
        """Those that it was prepared with."""
        return DataSettings.model_validate(self.info.get("settings", {}))

    @property
    def supplied(self) -> dict[str, Path]:
        """The splits that came with their own negatives, and the file of each."""
        whole = {split: self.path / "supplied" / f"{split}.parquet" for split in self.info.get("supplied", [])}
        return whole | {split: folder / "supplied.parquet" for split, folder in self._divided.items() if split in whole}

    def summary(self) -> str:
        """What the user should know about their data."""
        names = ", ".join(
            f"{self.info[vocabulary]:,} {vocabulary}" for vocabulary in self.vocabularies if self.info[vocabulary]
        )
        sizes = ", ".join(f"{size:,} {split}" for split, size in self.sizes.items())
        lines, noun = [f"{names}; {self.noun}: {sizes}."], self.noun
        lines += [f"{reason}." for reason in self.info.get("skipped", [])]
        if types := self.info.get("types"):
            shown = [f"{count:,} {name}" for name, count in sorted(types.items(), key=lambda item: -item[1])]
            lines.append(f"Types: {', '.join(shown[:12])}{', …' * (len(shown) > 12)}.")
        if self.info.get("prefixed"):
            lines.append("Every name has a prefix that ends in '::'. To use them as types, set data.type_separator=::")
        if chosen := self.info["settings"].get("relations"):
            sizes = ", ".join(f"{self.measured[split]:,} {split}" for split in SPLITS[1:])
            lines.append(f"Only {', '.join(map(repr, chosen))} is measured: {sizes}.")
        lines += [f"The {split} triples are ranked against their supplied negatives." for split in self.supplied]
        if count := self.info.get("untrained_negatives"):
            lines.append(f"Train lacks {count:,} of those negatives, which makes them easy to beat.")
        if self.info["duplicates"]:
            lines.append(f"Repeated {noun} removed: {self.info['duplicates']:,}.")
        if count := self.info.get("below_min_rating"):
            lines.append(f"Left out for their low rating: {count:,}.")
        if count := self.info.get("lookalikes"):
            lines.append(f"{count:,} of the names differ from another only in spaces or Unicode form; they stay apart.")
        either = {"kg": "an entity or relation", "rec": "a user or item", "text": "a label"}[self.task]
        for split in SPLITS[1:]:
            if count := self.info["with_unseen"][split]:
                lines.append(f"{count:,} of the {split} {noun} use {either} missing from train; all are ranked.")
            if count := self.info["also_in_train"][split]:
                lines.append(f"{count:,} of the {split} {noun} also occur in train, which flatters the metrics.")
        return "\n".join(lines)

    def shards(self, splits: Sequence[str] = SPLITS) -> list[Path]:
        found = {split: sorted((self.path / split).glob("*.parquet")) for split in splits}
        for split, paths in found.items():
            rows = sum(map(self._checked_size, paths))
            if rows != (size := self.info.get(split, 0) if split == LOW_RATED else self.sizes[split]):
                raise UserError(f"{self.path / split} has {rows} {self.noun}, not the {size} prepared.")
        return [path for paths in found.values() for path in paths]

    def files(self) -> list[Path]:
        return [
            self.path / "dataset.json",
            *(self.path / f"{name}.parquet" for name in self.vocabularies),
            *self.shards([*SPLITS, LOW_RATED]),
            *(self.path / "supplied" / f"{split}.parquet" for split in self.supplied),
            *self.path.glob(LINES),
        ]

    def names(self, vocabulary: str, ids: Sequence[int] | np.ndarray) -> list[str]:
        """The names in a vocabulary, such as `entities`."""
        wanted, found, done = np.asarray(ids, np.int64), np.empty(len(ids), object), 0
        for block in self.name_blocks(vocabulary):
            here = (wanted >= done) & (wanted < done + len(block))
            found[here] = block.take(wanted[here] - done).to_numpy(zero_copy_only=False)
            done += len(block)
        return found.tolist()

    def name_blocks(self, vocabulary: str, size: int = NAMES) -> Iterator[pa.Array]:
        """All its names in order, at most `size` at a time."""
        if self.info[vocabulary] > NAMES:
            with pq.ParquetFile(self._vocabulary(vocabulary), pre_buffer=False) as file:
                yield from (block["name"] for block in file.iter_batches(size, columns=["name"], use_threads=False))
            return
        if vocabulary not in self._held:
            self._held[vocabulary] = self.column(vocabulary, "name")
        yield from (self._held[vocabulary][start : start + size] for start in range(0, self.info[vocabulary], size))

    def column(self, vocabulary: str, name: str) -> pa.Array:
        """A whole column of a vocabulary."""
        with pq.ParquetFile(self._vocabulary(vocabulary)) as file:
            return joined(file.read([name])[name])

    def ids(self, vocabulary: str, names: Sequence[str]) -> np.ndarray:
        found = places(self.name_blocks(vocabulary), names)
        for name in (_printable(names[i]) for i in np.flatnonzero(found < 0).tolist()):
            raise UserError(f"{name!r} is not among the {vocabulary}.{suggest(name, self._like(vocabulary, name))}")
        return found

    def _like(self, vocabulary: str, name: str) -> list[str]:
        from dist_swsp.data.queries import database, parquet  # DuckDB is slow to import

        query = """SELECT name FROM names ORDER BY
                   jaro_winkler_similarity(lower(name), lower(?)) + contains(name, ?)::INT / 2 DESC, name LIMIT 20"""
        with database() as db:
            db.register("names", parquet(db, self._vocabulary(vocabulary)))
            return [row[0] for row in db.execute(query, [name, name]).fetchall()]

    def _vocabulary(self, vocabulary: str) -> Path:
        path = self.path / f"{vocabulary}.parquet"
        if _footer(path).num_rows != self.info[vocabulary]:
            raise UserError(f"{path} does not have the {self.info[vocabulary]} names prepared.")
        return path


def joined(column: pa.ChunkedArray) -> pa.Array:
    """Join a column's chunks. Text of over 2 GiB needs Arrow's `large_string`."""
    large = column.type == pa.string() and column.nbytes >= LARGE
    return (column.cast(pa.large_string()) if large else column).combine_chunks()


def places(blocks: Iterable[pa.Array], names: Sequence[str]) -> np.ndarray:
    """Where each name is in the blocks, or -1."""
    wanted = pa.array(map(_printable, names), pa.string()).dictionary_encode()
    found, done = np.full(len(wanted.dictionary), -1), 0
    for block in blocks:
        index = pc.index_in(block, wanted.dictionary)
        found[index.drop_null().to_numpy()] = done + pc.indices_nonzero(index.is_valid()).to_numpy()
        done += len(block)
    return found[wanted.indices.to_numpy()]


def _printable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()  # arguments can be any bytes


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


def _checked_examples(shard: Path, features: int) -> int:
    footer = _footer(shard)
    for column in (footer.row_group(index).column(0) for index in range(footer.num_row_groups)):
        found, named = column.statistics, column.path_in_schema.startswith("features.")
        if not (named and found and found.has_min_max and 0 <= found.min <= found.max < features):
            raise UserError(f"{shard} is damaged: not every feature is known to be an id from 0 to {features - 1}.")
    return footer.num_rows
