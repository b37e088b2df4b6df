"""Reads and writes StarSpace's two model files: a Parquet file in place of its binary one, and its `.tsv`."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from torch import Tensor

from dist_swsp.core.errors import UserError
from dist_swsp.core.scoring import Lists
from dist_swsp.core.storage import new_file, parse_versioned
from dist_swsp.data.dataset import concatenated, joined_texts
from dist_swsp.data.reading.lines import read_lines
from dist_swsp.data.reading.location import Location
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.parallel.group import Group
from dist_swsp.ranking.ranker import Ranker
from dist_swsp.ranking.scorer import TorchScorer
from dist_swsp.serving.export import joined_numbers
from dist_swsp.starspace.flags import DEFAULTS, STORED, Flags, settings_for
from dist_swsp.tasks.text.model import TextModel
from dist_swsp.tasks.text.tokens import LABEL, NGRAM, WORD
from dist_swsp.tasks.text.vocabulary import Vocabulary

FORMAT = 1
ORIGINAL = b"STARSPACE-"  # begins the original's binary models
KEY = b"dist-swsp"
TEXT = ".tsv", ".vec"  # the endings of models in text
NUMBERS = 2**20  # written as text at a time


@dataclass(frozen=True)
class TorchTextModel(TextModel):
    """A text model in torch, whose vectors can be trained, loaded and saved."""

    scorer: TorchScorer

    @classmethod
    def of(cls, spaces: SwitchSpaces, vocabulary: Vocabulary) -> Self:
        """Join a torch model to its vocabulary."""
        return cls(TorchScorer(spaces), spaces.settings, vocabulary)

    @property
    def spaces(self) -> SwitchSpaces:
        """The torch model."""
        return self.scorer.model

    def ranker(self, queries: Lists, candidates: int | Lists) -> Ranker:
        """Return a ranker that scores the queries against the candidates."""
        return self.scorer.ranker(queries, np.zeros(len(queries), np.int64), candidates)


@dataclass(frozen=True)
class Stored:
    """Holds the content of a model file: its flags, its names and their vectors."""

    flags: Flags  # those that it fixes
    names: list[pa.Array]  # of the labels, the words and the n-grams
    tables: np.ndarray  # [1 or 2, features, dim]: the targets' first, and the queries' last

    @classmethod
    def of(cls, model: TorchTextModel, flags: Flags) -> Self:
        """Collect the trained names and vectors of a model."""
        tables = _tables(model).cpu().numpy()[:, model.vocabulary.known()]
        return cls({name: flags[name] for name in STORED}, model.vocabulary.names, tables)

    def open(self, flags: Flags) -> TorchTextModel:
        """Build a model with these vectors, which can answer queries."""
        settings, group = settings_for(flags), Group()
        vocabulary = Vocabulary(self.names, settings.data)
        features = vocabulary.size * (2 - settings.model.shared_tables)
        model = TorchTextModel.of(SwitchSpaces(settings.model, features, 1, group, settings.seed), vocabulary)
        model.spaces.allocate()
        self.fill(model)
        return model

    def fill(self, model: TorchTextModel) -> None:
        """Copy the vectors into a model whose names of each kind begin with the stored ones."""
        pieces = np.split(self.tables, np.cumsum(list(map(len, self.names)))[:-1], axis=1)
        for first, rows in zip(model.vocabulary.first, pieces, strict=True):
            _tables(model)[:, first : first + rows.shape[1]] = torch.from_numpy(rows)

    def save(self, path: Path) -> None:
        """Write the model and the `.tsv` beside it. Each file is replaced atomically."""
        if not np.isfinite(self.tables).all():
            raise UserError(f"The model holds a NaN or an infinity, so {path} is not written. Try a lower -lr.")
        kinds = np.arange(len(self.names)).repeat(list(map(len, self.names)))
        vectors = [pa.FixedSizeListArray.from_arrays(table.ravel(), table.shape[1]) for table in self.tables]
        about = {KEY: json.dumps({"format": FORMAT, "flags": self.flags})}
        names = ["kind", "name", "vector", "query_vector"][: 2 + len(vectors)]
        table = pa.table([kinds, concatenated(self.names), *vectors], names, metadata=about)
        with new_file(path) as whole, new_file(Path(f"{path}.tsv")) as text:
            pq.write_table(table, whole, use_dictionary=False, compression="none", write_page_checksum=True)
            self._write_tsv(text)

    def _write_tsv(self, path: Path) -> None:
        labels, words = np.split(self.tables[-1], np.cumsum(list(map(len, self.names))))[:2]
        tokens = self.names[WORD], joined_texts(self.flags["label"], self.names[LABEL])
        step = max(NUMBERS // words.shape[1], 1)
        with path.open("w", encoding="utf-8", newline="") as file:
            for names, rows in zip(tokens, (words, labels), strict=True):
                for start in range(0, len(rows), step):
                    numbers = joined_numbers(rows[start : start + step], "\t")
                    lines = joined_texts(names[start : start + step], "\t", numbers)
                    file.write("\n".join(lines.to_pylist()) + "\n")


def load(path: Path, given: Flags) -> Stored:
    """Read a model from our Parquet file or from a `.tsv`. The `given` flags say how a `.tsv` marks its labels."""
    with path.open("rb") as file:
        start = file.read(len(ORIGINAL))
    if start == ORIGINAL:
        raise UserError(f"{path} is a binary model of the original StarSpace. Use the {path}.tsv beside it.")
    if not start.startswith(b"PAR1\x15"):  # `train -model x.tsv` writes Parquet there too
        (location := Location.parse(path)).require_readable()
        if location.ending in TEXT:
            return _read_tsv(path, DEFAULTS | given)
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as stored:
            about = parse_versioned((stored.schema_arrow.metadata or {}).get(KEY, b""), FORMAT, path)
            table = stored.read()
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is damaged, or is no model. The name of one in text ends in .tsv. ({error})") from None
    names = [concatenated(table["name"].filter(pc.equal(table["kind"], kind)).chunks) for kind in (LABEL, WORD, NGRAM)]
    tables = np.stack([pc.list_flatten(column).to_numpy() for column in table.columns[2:]])
    return Stored(about["flags"], names, tables.reshape(len(tables), len(table), -1))


def _read_tsv(path: Path, flags: Flags) -> Stored:
    """Read a model in text form.

    The original program may write an empty token, or one token both with and without a carriage return. Empty and
    repeated tokens are skipped, and so is the count line with which word2vec and fastText begin.
    """
    blocks, vectors, width = [], [], 0
    for lines, where in read_lines(Location.parse(path)):
        filled = np.flatnonzero(pc.not_equal(lines := pc.ascii_rtrim_whitespace(lines), ""))
        if not width and _starts_with_count(lines.take(filled[:2]).to_pylist()):
            filled = filled[1:]
        if not len(filled):
            continue
        cells = pc.split_pattern(pc.replace_substring(lines.take(filled), " ", "\t"), "\t")
        sizes = pc.list_value_length(cells).to_numpy() - 1
        width = width or max(sizes[0], 1)
        for odd in np.flatnonzero(sizes != width)[:1]:
            raise UserError(f"{where(filled[odd])}: expected a token and {width} numbers, but found {sizes[odd]}.")
        try:
            vectors.append(pc.list_slice(cells, 1).flatten().cast(pa.float32()).to_numpy().reshape(-1, width))
        except pa.ArrowInvalid as error:
            raise UserError(f"{path} cannot be read: {error}") from None
        blocks.append(pc.ascii_trim_whitespace(pc.list_element(cells, 0)))
    if not blocks:
        raise UserError(f"{path} is empty.")
    written = concatenated(blocks)
    tokens = written.filter(pc.not_equal(written, "")).unique()
    rows = pc.index_in(tokens, written)
    labelled = pc.and_(pc.starts_with(tokens, flags["label"]), flags["fileFormat"] != "labelDoc")
    names = [pc.utf8_slice_codeunits(tokens.filter(labelled), len(flags["label"])), tokens.filter(pc.invert(labelled))]
    order = pa.concat_arrays([rows.filter(labelled), rows.filter(pc.invert(labelled))]).to_numpy()
    return Stored({"dim": int(width)}, [*names, tokens[:0]], np.concatenate(vectors)[None, order])


def _starts_with_count(lines: list[str]) -> bool:
    """Tell whether the first of two lines gives a number of tokens, and the length of the second line's vector."""
    counts = len(lines) == 2 and re.fullmatch(r"\d+[ \t](\d+)", lines[0])
    return bool(counts and int(counts[1]) == len(re.findall(r"[ \t]", lines[1])))


def _tables(model: TorchTextModel) -> Tensor:
    """Return a view of the model's vectors, shaped as `Stored.tables`."""
    return model.spaces.stacks[0].entities.arrays["vector"][:-1].unflatten(0, (-1, model.vocabulary.size))
