"""A prepared dataset: Parquet shards of ids, vocabularies of names, and the facts in dataset.json."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel, ConfigDict, Field, ValidationError
lazy from duckdb import DuckDBPyConnection, DuckDBPyRelation
lazy from scipy import sparse

from dist_swsp.config.settings import DataSettings
from dist_swsp.core.errors import UserError, suggest
from dist_swsp.core.storage import read_versioned
from dist_swsp.data.database import database, parquet
from dist_swsp.data.features import stored
lazy from dist_swsp.data.features.encoding import Encoding
lazy from dist_swsp.data.shards import Records

FORMAT = 3
SPLITS = ("train", "valid", "test")
VALUES = {"weight": "FLOAT", "time": "DOUBLE"}  # the columns that a shard may have after its ids, with their types
NAMES = 2**20  # names read at a time. A vocabulary that has no more stays in memory
LARGE = 2**30  # bytes of text from which an array needs 64-bit offsets
NEAREST = """
SELECT name FROM names
ORDER BY jaro_winkler_similarity(lower(name), lower($name)) + contains(name, $name)::INT / 2 DESC, name LIMIT 20
"""


class Weighting(BaseModel):
    """Says how the given weights became those in the shards, whose mean in train is 1."""

    median: float
    mean: float  # of the logarithms
    least: float
    most: float

    def damped(self, given: np.ndarray) -> np.ndarray:
        """Return the weights that training uses. They grow in proportion below the median, and slowly above it."""
        return (np.log1p(given / self.median) / self.mean).astype(np.float32)

    def __str__(self) -> str:
        least, most = self.damped(np.array([self.least, self.most]))
        return f"Weights from {self.least:g} to {self.most:g} are damped, and count from {least:.2g} to {most:.2g}."


class Described(BaseModel):
    """The facts about a vocabulary's features."""

    names: int  # that have a row of features
    new: int  # those of them that train lacks. They come right after train's in the vocabulary
    tokens: int
    how: str  # a sentence on how each column was read


class Facts(BaseModel):
    """What dataset.json says in every task. A task's subclass adds the size of each vocabulary, and its own facts."""

    model_config = ConfigDict(validate_assignment=True)

    format: int = FORMAT
    task: str = "kg"
    seed: int = 0
    settings: DataSettings = Field(default_factory=lambda: DataSettings.model_validate({}))
    fingerprint: str = ""  # a hash of the content
    generated: bool = False
    split_by_us: bool = False
    added_to: str | None = None  # the fingerprint of an earlier dataset whose records it includes
    titles: list[str] | None = None  # of the columns that were read
    splits: dict[str, int] = {}  # the number of records in each
    measured: dict[str, int] = {}  # the same for the records that are ranked, if not all are
    in_train: dict[str, int] = {}  # how many names at the start of each vocabulary occur in train
    with_unseen: dict[str, int] = {}  # held-out records with a name that train lacks
    also_in_train: dict[str, int] = {}  # held-out records that train has too
    weighting: Weighting | None = None  # if the records have weights
    features: dict[str, Described] = {}  # for each vocabulary that has them
    duplicates: int = 0
    lookalikes: int = 0  # names that differ from another only in spaces or Unicode form
    skipped: list[str] = []  # a sentence for each reason why records were left out
    understood: list[str] = []  # sentences on how the files were read
    doubt: str = ""  # why a warm start kept more in train than its weights are known to have seen


class Dataset:
    """Records whose columns are ids. A name's id is its row in its vocabulary, where train's names come first.

    Each task has a subclass, which `tasks.datasets.open_dataset` chooses.
    """

    facts_type: ClassVar[type[Facts]] = Facts
    columns: ClassVar[dict[str, str]] = {}  # of the shards, each with the vocabulary of its ids
    vocabularies: ClassVar[tuple[str, ...]] = ()
    minor_vocabularies: ClassVar[tuple[str, ...]] = ()  # a warm start may lose most of these without asking
    noun: ClassVar[str] = "records"
    any_name: ClassVar[str] = "a name"  # in a sentence
    samples_per_record: ClassVar[int] = 1

    def __init__(self, path: Path) -> None:
        try:
            self.facts = self.facts_type.model_validate(read_versioned(path / "dataset.json", FORMAT))
        except ValidationError as error:
            raise UserError(f"{path / 'dataset.json'} is damaged: {error}") from None
        self.path, self.settings, self.sizes = path, self.facts.settings, self.facts.splits
        self.counts: dict[str, int] = {name: getattr(self.facts, name) for name in self.vocabularies}
        self.all_names = sum(self.counts.values())
        self.samples = self.samples_per_record * self.sizes["train"]  # in one epoch
        self.measured = self.sizes | self.facts.measured  # the records that are ranked
        self.holds_out = any(self.sizes.get(split) for split in SPLITS[1:])
        # How many names, at the start of each vocabulary, a model that trains on train can answer about.
        described = {name: self.facts.in_train[name] + some.new for name, some in self.facts.features.items()}
        self.known = self.facts.in_train | described
        self._features: dict[str, tuple[sparse.csr_array, np.ndarray]] = {}
        self._loaded_names: dict[str, pa.Array] = {}
        self._renamed: dict[str, pa.Array] = {}
        self._divided: dict[str, Path] = {}  # for a split that is ranked only in part, the folder of its two parts

    def summary(self) -> str:
        """Describe what the user should know about their data."""
        facts, noun = self.facts, self.noun
        names = ", ".join(f"{count:,} {vocabulary}" for vocabulary, count in self.counts.items() if count)
        sizes = ", ".join(f"{size:,} {split}" for split, size in self.sizes.items())
        lines = [f"{names}; {noun}: {sizes}.", *(f"{reason}." for reason in facts.skipped), *self.notes()]
        if facts.weighting:
            lines.append(str(facts.weighting))
        if facts.duplicates:
            lines.append(f"Repeated {noun} removed: {facts.duplicates:,}.")
        if count := facts.lookalikes:
            lines.append(f"{count:,} of the names differ from another only in spaces or Unicode form; they stay apart.")
        for split in SPLITS[1:]:
            if count := facts.with_unseen.get(split, 0):
                lines.append(f"{count:,} of the {split} {noun} use {self.any_name} missing from train; all are ranked.")
            if count := facts.also_in_train.get(split, 0):
                lines.append(f"{count:,} of the {split} {noun} also occur in train, which flatters the metrics.")
        lines += facts.understood
        for vocabulary, some in facts.features.items():
            new = f", and {some.new:,} of them have nothing else in train" * bool(some.new)
            lines.append(f"{some.names:,} of the {self.counts[vocabulary]:,} {vocabulary} have features{new}.")
            lines.append(f"{some.how} That gives {some.tokens:,} tokens.")
        return "\n".join(map(escaped, lines))

    def notes(self) -> Iterable[str]:
        """Give the task's own sentences for the summary."""
        return ()

    def files(self) -> list[Path]:
        """List all of its files, after checking the shards."""
        features = [path for name in self.facts.features for path in stored.paths(self.path, name)]
        return [self.path / "dataset.json", *map(self.vocabulary_file, self.vocabularies), *self.shards(), *features]

    def features(self, vocabulary: str) -> sparse.csr_array | None:
        """Return the matrix [names, tokens] of a vocabulary's features. A row has length 1, or else is empty."""
        return self._read_features(vocabulary)[0] if vocabulary in self.facts.features else None

    def encoding(self, vocabulary: str) -> Encoding:
        """Return how a vocabulary's features were read. It names the tokens, and can read another table."""
        if vocabulary not in self.facts.features:
            raise UserError(f"The model was trained without features of {vocabulary}.")
        path = stored.paths(self.path, vocabulary)[1]
        try:
            return Encoding.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise UserError(f"{path} is damaged: {error}") from None

    def described(self, vocabulary: str) -> np.ndarray:
        """Return a mask of the names that have a row of features."""
        if vocabulary not in self.facts.features:
            return np.zeros(self.counts[vocabulary], bool)
        return self._read_features(vocabulary)[1]

    def only_described(self, vocabulary: str, splits: Sequence[str]) -> np.ndarray:
        """Return a mask of the names that have features, and no record in some splits."""
        found = self.described(vocabulary).copy()
        places = [i for i, name in enumerate(self.columns.values()) if name == vocabulary]
        for block in Records(self.shards(splits)).blocks() if found.any() else ():
            found[block[:, places]] = False
        return found

    def shards(self, splits: Sequence[str] = SPLITS) -> list[Path]:
        """List the shards of some splits, after checking their footers."""
        return [shard for split in splits for shard in self._checked_shards(split, self.sizes[split])]

    def rank_only(self, split: str, folder: Path, records: int) -> None:
        """Measure a split on the `records` that a warm start's weights have not seen, which are in `folder`."""
        self._divided[split], self.measured[split] = folder, records

    def ranked(self, split: str) -> list[Path]:
        """List the shards of a split's records that are measured."""
        return self._part(split, "unseen") if split in self._divided else self.shards([split])

    def unranked(self, split: str) -> list[Path]:
        """List the shards of a split's records that are not measured, as a warm start's weights have seen them."""
        return self._part(split, "seen") if split in self._divided else []

    def companions(self, split: str) -> dict[str, Path]:
        """Name any further files that have a row for each record of a split."""
        return {}

    def count_measured(self, shard: Path) -> int:
        """Count the records of a held-out shard that are ranked."""
        return self.count_checked(shard)

    def count_checked(self, shard: Path) -> int:
        """Count a shard's records. Kernels check no bounds, so its footer must show that every id is in range."""
        footer = read_footer(shard)
        types = [(found.name, found.physical_type) for found in footer.schema]
        while types and types[-1] in VALUES.items():
            types.pop()
        if [(name, kind[:3]) for name, kind in types] != [(name, "INT") for name in self.columns]:
            raise UserError(f"{shard} is damaged: its columns should be the integers {', '.join(self.columns)}.")
        for index, (name, vocabulary) in enumerate(self.columns.items()):
            require_ids(shard, footer, index, name, self.counts[vocabulary])
        return footer.num_rows

    def with_names(self, db: DuckDBPyConnection, records: DuckDBPyRelation, *kept: str) -> DuckDBPyRelation:
        """Replace the ids of some records by names, which mean the same in any dataset. The `kept` columns stay."""
        records = records.set_alias("ids")
        for column, vocabulary in self.columns.items():
            names = parquet(db, self.vocabulary_file(vocabulary)).select("id", "name")
            records = records.join(names.set_alias(f"{column}s"), f'ids."{column}" = {column}s.id')
        return records.select(", ".join([*(f'{column}s.name AS "{column}"' for column in self.columns), *kept]))

    def named(self, db: DuckDBPyConnection, shards: Sequence[Path]) -> DuckDBPyRelation:
        """Read shards as records of names."""
        return self.with_names(db, parquet(db, *shards))

    def as_given(self, db: DuckDBPyConnection, shards: Sequence[Path]) -> DuckDBPyRelation:
        """Read shards as records of names, with any times and with the weights that they had before damping."""
        records, scale = parquet(db, *shards), self.facts.weighting
        weights = [f"{scale.median!r} * (exp(weight::DOUBLE * {scale.mean!r}) - 1) AS weight"] if scale else []
        return self.with_names(db, records, *weights, *["time"] * ("time" in records.columns))

    def given_away(self, db: DuckDBPyConnection, unseen: Sequence[Path], at_random: bool) -> tuple[str, str]:
        """Say which records of other data are given away by weights that were trained on this dataset.

        `data.seen.compare` describes the tables and the result. `unseen` are shards that the weights have not seen.
        """
        return self.is_among("elsewhere"), ""

    def is_among(self, rows: str) -> str:
        """Return an SQL condition for the records, by name, that a table or a query has too."""
        columns = ", ".join(f'"{column}"' for column in self.columns)
        return f"({columns}) IN (SELECT ({columns}) FROM {rows})"

    def why_not_extendable(self) -> str | None:
        """Say why this dataset does not hold enough to be prepared again with more records, if it does not."""
        return None

    def names(self, vocabulary: str, ids: Sequence[int] | np.ndarray) -> list[str]:
        """Look up the names of some ids in a vocabulary, such as `entities`."""
        wanted, found, done = np.asarray(ids, np.int64), np.empty(len(ids), object), 0
        for block in self.name_blocks(vocabulary):
            here = (wanted >= done) & (wanted < done + len(block))
            found[here] = block.take(wanted[here] - done).to_numpy(zero_copy_only=False)
            done += len(block)
        return found.tolist()

    def find(self, vocabulary: str, names: Sequence[str]) -> np.ndarray:
        """Look up the ids of some names. One that the vocabulary lacks gets -1."""
        return places(self.name_blocks(vocabulary), names)

    def ids(self, vocabulary: str, names: Sequence[str]) -> np.ndarray:
        """Look up the ids of some names. One that the vocabulary lacks is an error, which lists the nearest."""
        found = self.find(vocabulary, names)
        for name in (_printable(names[i]) for i in np.flatnonzero(found < 0).tolist()):
            with database() as db:
                db.register("names", parquet(db, self.vocabulary_file(vocabulary)))
                nearest = [row[0] for row in db.execute(NEAREST, {"name": name}).fetchall()]
            raise UserError(f"{name!r} is not among the {vocabulary}.{suggest(name, nearest)}")
        return found

    def renamed(self, vocabulary: str, kept: int, more: pa.Array) -> Self:
        """Return a view in which a vocabulary has only its first `kept` names, and then some more."""
        view, names = copy(self), concatenated(list(self.name_blocks(vocabulary)))
        view._renamed = self._renamed | {vocabulary: concatenated([names[:kept], more])}
        return view

    def name_blocks(self, vocabulary: str, size: int = NAMES) -> Iterator[pa.Array]:
        """Give all names of a vocabulary in order, at most `size` at a time."""
        if vocabulary in self._renamed:
            names = self._renamed[vocabulary]
            yield from (names[start : start + size] for start in range(0, len(names), size))
            return
        if (count := self.counts[vocabulary]) > NAMES:
            with pq.ParquetFile(self.vocabulary_file(vocabulary), pre_buffer=False) as file:
                yield from (block["name"] for block in file.iter_batches(size, columns=["name"], use_threads=False))
            return
        if vocabulary not in self._loaded_names:
            self._loaded_names[vocabulary] = self.column(vocabulary, "name")
        yield from (self._loaded_names[vocabulary][start : start + size] for start in range(0, count, size))

    def column(self, vocabulary: str, name: str) -> pa.Array:
        """Read a whole column of a vocabulary."""
        with pq.ParquetFile(self.vocabulary_file(vocabulary)) as file:
            return one_array(file.read([name])[name])

    def vocabulary_file(self, vocabulary: str) -> Path:
        path = self.path / f"{vocabulary}.parquet"
        if read_footer(path).num_rows != self.counts[vocabulary]:
            raise UserError(f"{path} does not have the {self.counts[vocabulary]} names prepared.")
        return path

    def _read_features(self, vocabulary: str) -> tuple[sparse.csr_array, np.ndarray]:
        if vocabulary not in self._features:
            path, tokens = stored.paths(self.path, vocabulary)[0], self.facts.features[vocabulary].tokens
            self._features[vocabulary] = stored.read_matrix(path, self.counts[vocabulary], tokens)
        return self._features[vocabulary]

    def _checked_shards(self, folder: str, size: int) -> list[Path]:
        shards = sorted((self.path / folder).glob("*.parquet"))
        if (rows := sum(map(self.count_checked, shards))) != size:
            raise UserError(f"{self.path / folder} has {rows} {self.noun}, not the {size} prepared.")
        return shards

    def _part(self, split: str, name: str) -> list[Path]:
        return list(filter(self.count_checked, [self._divided[split] / f"{name}.parquet"]))


def escaped(line: str) -> str:
    """Write the characters that cannot be printed as escapes, so that no name in the data can control a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line)


def one_array(column: pa.ChunkedArray) -> pa.Array:
    """Join a column's chunks. Text of over 2 GiB needs Arrow's `large_string`."""
    large = column.type == pa.string() and column.nbytes >= LARGE
    return (column.cast(pa.large_string()) if large else column).combine_chunks()


def places(blocks: Iterable[pa.Array], names: Sequence[str]) -> np.ndarray:
    """Find where each name is in some blocks of names. One that they lack gets -1."""
    wanted = pa.array(map(_printable, names), pa.string()).dictionary_encode()
    found, done = np.full(len(wanted.dictionary), -1), 0
    for block in blocks:
        index = pc.index_in(block, wanted.dictionary)
        found[index.drop_null().to_numpy()] = done + pc.indices_nonzero(index.is_valid()).to_numpy()
        done += len(block)
    return found[wanted.indices.to_numpy()]


def read_footer(path: Path) -> pq.FileMetaData:
    try:
        return pq.read_metadata(path)
    except pa.ArrowInvalid as error:
        raise UserError(f"{path} is damaged: {error}") from None


def require_ids(shard: Path, footer: pq.FileMetaData, index: int, name: str, limit: int) -> None:
    """Refuse a shard unless its footer shows that the column at `index` holds only ids below the limit."""
    for found in (footer.row_group(group).column(index).statistics for group in range(footer.num_row_groups)):
        if not (found and found.has_min_max and not found.null_count and 0 <= found.min <= found.max < limit):
            raise UserError(f"{shard} is damaged: not every {name} is known to be an id from 0 to {limit - 1}.")


def check_ids(name: str, ids: pa.Array | pa.ChunkedArray, lowest: int, highest: int) -> None:
    """Raise ValueError unless all are integers within the limits."""
    if ids.type not in (pa.int32(), pa.int64()):
        raise ValueError(f"each {name} should be an int32 or an int64, and not a {ids.type}.")
    found = pc.min_max(ids).as_py()
    if ids.null_count or (len(ids) and not lowest <= found["min"] <= found["max"] <= highest):
        raise ValueError(f"not every {name} is an id from {lowest} to {highest}.")


def _printable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()  # arguments can be any bytes


def joined_texts(*parts: pa.Array | str) -> pa.Array:
    """Join the parts row by row, with room for more than 2 GiB."""
    large = ((pa.scalar(part) if isinstance(part, str) else part).cast(pa.large_string()) for part in (*parts, ""))
    return pc.binary_join_element_wise(*large)


def concatenated(arrays: Sequence[pa.Array]) -> pa.Array:
    """Put arrays of names end to end, with room for more than 2 GiB."""
    return pa.chunked_array([names.cast(pa.large_string()) for names in arrays], pa.large_string()).combine_chunks()
