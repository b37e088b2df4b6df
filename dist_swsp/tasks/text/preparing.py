"""Turns texts into a prepared dataset. Tokens wait on disk while DuckDB counts them, and it shuffles the examples."""

import hashlib
import pickle
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection

from dist_swsp.config.recipes import Values
from dist_swsp.config.settings import DataSettings, Settings
from dist_swsp.core.errors import UserError
from dist_swsp.data.database import count
from dist_swsp.data.dataset import SPLITS, one_array
from dist_swsp.data.preparation import ROW_GROUP, Preparation, joined_splits, write_shards
from dist_swsp.data.reading.summary import describe
from dist_swsp.data.records import count_by_split, count_leaks
from dist_swsp.tasks.text.dataset import LINES, WINDOWS, TextDataset
from dist_swsp.tasks.text.examples import SCHEMA, Examples
from dist_swsp.tasks.text.files import Block, LineFile, TextFile
from dist_swsp.tasks.text.mistakes import Mistakes
from dist_swsp.tasks.text.skipping import Skipped
from dist_swsp.tasks.text.tokens import LABEL, MIXER, NGRAM, WORD
from dist_swsp.tasks.text.vocabulary import KINDS, Vocabulary

FEATURES = 2**18  # in a row group, on average, if lines are long
NAMES = """
SELECT name, sum(train)::BIGINT AS count, sum(train + held)::BIGINT AS total FROM counts WHERE kind = $kind
GROUP BY name HAVING count >= $least OR ($unseen AND count = 0 AND total >= $least) ORDER BY count DESC, name
"""
SHUFFLED = f"""
SELECT {", ".join(f'"{name}"' for name in SCHEMA.names)} FROM examples WHERE split = $split AND "window" = $window
ORDER BY md5_number_lower(concat_ws(' ', $seed, number)), number
"""

Sources = Mapping[str, Sequence[TextFile]]
Waiting = list[tuple[int, Path]]  # the split of each block, and its file


def prepare(job: Preparation, fixed: Vocabulary | None = None, labels: bool = False) -> Values:
    """Write the texts as a dataset, and return the facts about it.

    Words and labels that a `fixed` vocabulary lacks are left out. With `labels`, the vocabulary has the labels even
    if the pairing has no use for them.
    """
    db, settings, added, doubt = job.db, job.settings, cast(TextDataset | None, job.added), ""
    mistakes, labels = Mistakes(settings.data), labels or settings.data.pairs_bags
    with tempfile.TemporaryDirectory(dir=job.folder) as aside:
        waiting, lines = _set_aside(job.sources, added, Path(aside), settings.data, labels, mistakes)
        share = _share(lines["digest"].to_numpy(), settings) if job.splitting else 0
        db.from_arrow(lines).distinct().select("*, 1 AS split").create("present")
        pq.write_table(db.sql("SELECT digest, likeness FROM present ORDER BY ALL").to_arrow_table(), job.folder / LINES)
        kept = np.zeros(0, np.int64)
        if job.splitting and job.earlier:
            condition, doubt = job.earlier.compare(db)
            kept = db.sql(f"SELECT digest FROM present WHERE {condition} ORDER BY digest").fetchnumpy()["digest"]
        blocks = partial(_blocks, waiting, share, settings.seed, kept)
        counted = _count(db, blocks(), settings.data, job.splitting, fixed)
        names = [one_array(table["name"]) for table in counted]
        trained = {
            kind: len(table) if fixed else int(np.count_nonzero(table["count"]))
            for kind, table in zip(KINDS, counted, strict=True)
        }
        vocabulary = Vocabulary(names, settings.data, None, np.concatenate([table["count"] for table in counted]))
        skipped = mistakes.sentences() + _encode(db, blocks(), vocabulary, trained)
    if not (sizes := count_by_split(db, "examples"))["train"]:
        reasons = "".join(f" {reason}." for reason in skipped)
        advice = " Only the initial model's tokens count." if fixed else _advice(settings.data)
        raise UserError(f"{job.sources['train'][0].path} has no examples.{reasons}{advice}")
    mean_features = count(db, "SELECT ceil(avg(len(features)))::INT FROM examples WHERE split = 0")
    return {
        **{kind: len(some) for kind, some in zip(KINDS, names, strict=True)},
        **{"splits": sizes, "in_train": trained, "skipped": skipped, "doubt": doubt, "mean_features": mean_features},
        **count_leaks(db, "examples", "digest", "unseen"),
        "understood": describe(job.sources),
        "width": _width(job.sources, added),
        "fingerprint": _write(job, counted, mean_features),
    }


def _set_aside(
    sources: Sources, added: TextDataset | None, scratch: Path, settings: DataSettings, labels: bool, mistakes: Mistakes
) -> tuple[Waiting, pa.Table]:
    """Write the tokens to scratch files. Return those files, and a table of each line's digest and likeness."""
    waiting: Waiting = []
    digests, likenesses, of_input = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)], settings.pairing == "input"

    def put(split: int, block: Block, known_as: np.ndarray) -> None:
        digests.append(known_as)
        likenesses.append(block.tokens.likenesses(of_input))
        waiting.append((split, scratch / f"{len(waiting)}.block"))
        waiting[-1][1].write_bytes(pickle.dumps((block, known_as)))

    for split, files in sources.items():
        for file in files:
            for number, block in enumerate(file):
                if not isinstance(file, LineFile):  # `swsp starspace` takes lines just as StarSpace does
                    mistakes.search(block, starts_file=number == 0)
                tokens = block.tokens if labels else block.tokens.without(LABEL)
                tokens = tokens.without(NGRAM) if settings.pairing == "words" else tokens
                put(SPLITS.index(split), Block(tokens, block.where), tokens.digests(of_input))
    for stored in _stored_lines(added, np.concatenate(digests)) if added else ():
        put(*stored)
    return waiting, pa.table({"digest": np.concatenate(digests), "likeness": np.concatenate(likenesses)})


def _stored_lines(earlier: TextDataset, replaced: np.ndarray) -> Iterator[tuple[int, Block, np.ndarray]]:
    """Turn an earlier dataset's lines into tokens again, but for those with a digest that the new data has too."""
    vocabulary = Vocabulary.of(earlier)
    where = partial("{}, stored line {}".format, earlier.path)
    for split, number in joined_splits(earlier).items():
        for table in chain.from_iterable(
            pq.ParquetFile(shard).iter_batches(ROW_GROUP) for shard in earlier.line_shards([split])
        ):
            lines = Examples.of(pa.table(table).filter(~np.isin(table["digest"], replaced)))
            yield number, Block(vocabulary.tokens_of(lines, lines.bags >= 0), where), lines.digest


def _drawn_splits(digests: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Draw each line's split from its digest, so that equal lines go together and stay there when the data grows."""
    mixed = (digests.view(np.uint64) ^ np.uint64(seed)) * MIXER
    draws = (mixed ^ mixed >> np.uint64(29)) * MIXER / 2.0**64
    return 1 * (draws < share) + 2 * (1 - draws < share)


def _share(digests: np.ndarray, settings: Settings) -> float:
    """Return the share of lines for each held-out split, or 0 if that would hold out half of the lines."""
    digests = digests[digests != 0]
    share = min(settings.data.holdout, settings.data.holdout_limit / max(len(digests), 1))
    return share * (2 * np.count_nonzero(_drawn_splits(digests, share, settings.seed)) < len(digests))


def _blocks(
    waiting: Waiting, share: float, seed: int, kept: np.ndarray
) -> Iterator[tuple[Block, np.ndarray, np.ndarray]]:
    """Yield each block with its lines' digests and splits. Lines with a digest in the sorted `kept` stay in train."""
    for split, path in waiting:
        block, digests = pickle.loads(path.read_bytes())
        free = kept.searchsorted(digests) == kept.searchsorted(digests, side="right")
        yield block, digests, split + free * _drawn_splits(digests, share, seed)


def _count(
    db: DuckDBPyConnection,
    blocks: Iterator[tuple[Block, np.ndarray, np.ndarray]],
    settings: DataSettings,
    refits: bool,
    fixed: Vocabulary | None,
) -> list[pa.Table]:
    """Count the names of each kind, in train and in all. Those that train lacks serve a refit, or the evidence."""
    db.execute("CREATE TABLE counts (name TEXT, kind TINYINT, train BIGINT, held BIGINT)")
    for (tokens, *_), _, splits in blocks:
        held = splits[tokens.line] > 0
        counts = (np.bincount(tokens.index[chosen], minlength=len(tokens.names)) for chosen in (~held, held))
        db.from_arrow(pa.table([tokens.names, tokens.kinds, *counts], list("abcd"))).insert_into("counts")
    found = []
    for kind in LABEL, WORD, NGRAM:
        least = 1 if fixed and kind != NGRAM else settings.min_label_count if kind == LABEL else settings.min_count
        unseen = refits or kind == LABEL or (kind == WORD and settings.pairing != "words")
        table = db.sql(NAMES, params={"kind": kind, "least": least, "unseen": unseen}).to_arrow_table()
        if fixed:
            given = pa.table({"name": fixed.names[kind], "place": np.arange(len(fixed.names[kind]))})
            table = table.set_column(0, "name", table["name"].cast(given["name"].type))
            table = given.join(table, "name", join_type="full outer" if kind == NGRAM else "left outer")
            table = table.sort_by([("place", "ascending"), ("name", "ascending")])  # new n-grams come last
            table = pa.table({name: table[name].fill_null(0) for name in ("count", "total")} | {"name": table["name"]})
        found.append(table)
    return found


def _encode(
    db: DuckDBPyConnection,
    blocks: Iterator[tuple[Block, np.ndarray, np.ndarray]],
    vocabulary: Vocabulary,
    trained: dict[str, int],
) -> list[str]:
    """Fill the table `examples`, and return a sentence for each reason why lines were left out."""
    settings, skipped, done = vocabulary.settings, Skipped(), 0
    labels = range(trained["labels"], vocabulary.first[WORD])
    extra = [("unseen", pa.bool_()), ("split", pa.int64()), ("number", pa.int64())]
    db.from_arrow(pa.schema([*SCHEMA, *extra]).empty_table()).create("examples")
    for block, digests, splits in blocks:
        lines = replace(vocabulary.encode(block.tokens), digest=digests)
        usable = skipped.sift(block, lines, settings, splits > 0)
        whole = [] if settings.pairing == "words" else [(lines, splits, usable)]
        for examples, split, chosen in chain(whole, _windows(lines, splits, vocabulary)):
            numbers = done + chosen.cumsum()
            table = examples.table()
            for (name, _), values in zip(
                extra, [examples.count(examples.among(labels)) > 0, split, numbers], strict=True
            ):
                table = table.append_column(name, pa.array(values))
            db.from_arrow(table.filter(chosen)).insert_into("examples")
            done += int(chosen.sum())
    return skipped.sentences()


def _windows(
    lines: Examples, splits: np.ndarray, vocabulary: Vocabulary
) -> Iterator[tuple[Examples, np.ndarray, np.ndarray]]:
    """Yield windows of words, their splits and which to keep. Beside another pairing, only train has windows."""
    settings, only = vocabulary.settings, vocabulary.settings.pairing == "words"
    if only or settings.word_weight:
        plain, step = lines.keep(lines.among(range(*vocabulary.first[WORD:]))), FEATURES // settings.window + 1
        for start in range(0, len(plain.line), step):
            centres = np.arange(start, min(start + step, len(plain.line)))
            windows, split = (
                plain.windows(centres, settings.window, settings.word_weight or 1),
                splits[plain.line[centres]],
            )
            yield windows, split, (windows.count() > 1) & ((split == 0) | only)


def _write(job: Preparation, counted: list[pa.Table], mean_features: int) -> str:
    """Write the vocabularies and the shuffled shards, and return a hash of their content."""
    db, folder = job.db, job.folder
    digest, rows = hashlib.sha256(), min(max(FEATURES // mean_features, 16), ROW_GROUP)

    def hashed(blocks: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
        for block in blocks:
            for values in vars(Examples.of(pa.table(block))).values():
                digest.update(np.ascontiguousarray(values).data)
            yield block

    for kind, table in zip(KINDS, counted, strict=True):
        pq.write_table(
            table.add_column(0, "id", pa.array(np.arange(len(table), dtype=np.int32))), folder / f"{kind}.parquet"
        )
        digest.update("\0".join([kind, *table["name"].to_pylist()]).encode())
    for number, split in enumerate(SPLITS):
        digest.update(split.encode())
        for window, prefix in enumerate(["part", WINDOWS]):
            parameters = {"split": number, "window": bool(window), "seed": job.settings.seed}
            write_shards(folder / split, hashed(db.sql(SHUFFLED, params=parameters).to_arrow_reader(rows)), prefix)
    return digest.hexdigest()


def _width(sources: Sources, added: TextDataset | None) -> int | None:
    """Return the length of the files' vectors, or None if they hold text. Refuse files that differ in this."""
    widths: dict[int | None, object] = {added.facts.width: added.path} if added else {}
    widths |= {file.width: file.path for files in sources.values() for file in files}
    if len(widths) > 1:
        found = (f"{path} has {f'{width} numbers a row' if width else 'text'}" for width, path in widths.items())
        raise UserError(f"The files differ: {', and '.join(found)}.")
    return next(iter(widths))


def _advice(settings: DataSettings) -> str:
    """Say what a file needs to give examples, if the settings ask for words and labels."""
    if settings.pairing != "input" or settings.documents:
        return ""
    return (
        f" A line needs words and a label such as {settings.label_prefix}sport, and a table needs a header that names "
        "its text and label columns, or data.columns. For plain text, use --config starspace/words."
    )
