"""Reads lines, tables and dense vectors as blocks of tokens. Each line or row of a file is one line of a block."""

import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.delimited import open_texts
from dist_swsp.data.reading.formats import open_table
from dist_swsp.data.reading.labels import join_one_hot
from dist_swsp.data.reading.lines import BLOCK, Where, counting, read_lines, require_short
from dist_swsp.data.reading.location import Location, explained
from dist_swsp.data.reading.reader import TableFile
from dist_swsp.data.reading.table import Table
from dist_swsp.tasks.text import tokens
from dist_swsp.tasks.text.tokens import LABEL, Tokens

# Texts of one new word each are refused from so many rows on. Fewer will do if the word has a digit, as ids do.
SINGLE_WORDS = {r"^[!-~]*\d[!-~]*$": 5, r"^[!-~]+$": 50}


class Block(NamedTuple):
    """Holds the tokens of some lines or rows of a file."""

    tokens: Tokens
    where: Where
    texts: pa.Array | None = None  # as they were written


class TextFile(TableFile):
    """Yields the blocks of tokens of a table, a NumPy array or a file of lines."""

    def __init__(self, path: Location, wanted: Columns) -> None:
        super().__init__(path, wanted)
        self.width: int | None = None  # after iterating: of its vectors, if it has any
        self.companions = [self._labels_file()] if path.path.suffix.lower() == ".npy" and len(wanted.names) > 1 else []

    def __iter__(self) -> Iterator[Block]:
        with explained(self.path, self.settings.encoding):
            if self.path.ending == ".npy":
                yield from self._array()
            elif table := open_table(self.path, self.wanted, open_texts):
                yield from self._rows(join_one_hot(table, self.wanted))
            else:
                yield from self._lines()

    def _rows(self, table: Table) -> Iterator[Block]:
        positions = self.choose(table)
        is_guessed = self.wanted.training and not (self.settings.columns or table.layout)
        for number, rows in enumerate(table.read(positions)):
            block = self._block([rows.columns[place] for place in positions], rows.where)
            if number == 0 and is_guessed and block.texts is not None:
                self._require_prose(table, block.texts)
            yield self._with_example(block)

    def _lines(self) -> Iterator[Block]:
        for lines, where in read_lines(self.path, self.settings.encoding):
            yield self._with_example(Block(tokens.of_lines(lines, self.settings, where), where, lines))

    def _require_prose(self, table: Table, texts: pa.Array) -> None:
        """Refuse a column of texts in which nearly every cell is one word that no other has."""
        for pattern, fewest in SINGLE_WORDS.items():
            words = len(texts.filter(pc.match_substring_regex(texts, pattern)).unique())
            if words >= max(fewest, 0.9 * len(texts)):
                text, *second = (place + 1 for place in self.places.values())
                spare = [n for n in range(1, len(table.first_row) + 1) if n not in (text, *second)]
                right, as_is = (",".join(map(str, [number, *second])) for number in (max(spare or [text]), text))
                other = f"Say which column has the texts, as in data.columns=[{right}]. " * bool(spare)
                raise UserError(
                    f"{self.path}: nearly every text in {table.name_of(text - 1)} is one new word, as ids are. "
                    f"{other}If these are the texts, set data.columns=[{as_is}]."
                )

    def _with_example(self, block: Block) -> Block:
        """Keep the first text that has tokens, and its labels, as the example for the summary."""
        found = block.tokens
        if not self.example and block.texts is not None and len(found.line):
            line = int(found.line.min())
            names = found.index[found.line == line]
            labels = found.names.take(names[found.kinds[names] == LABEL]).to_pylist()
            words = block.texts[line].as_py().split()
            self.example = {"text": " ".join(word for word in words if not word.startswith(self.settings.label_prefix))}
            self.example |= {"labels" if labels[1:] else "label": ", ".join(labels)} if labels else {}
        return block

    def _array(self) -> Iterator[Block]:
        if self.path.compression:
            raise UserError(f"{self.path} is a compressed array, which cannot be read in place. Decompress it first.")
        rows = _load(self.path)
        if rows.ndim < 2 or rows.dtype.kind not in "biuf":
            raise UserError(f"{self.path} should hold a row of numbers for each example.")
        columns = [self._labels(companion, len(rows)) for companion in self.companions]
        step = max(BLOCK // 4 // max(rows[:1].size, 1), 1)
        for start in range(0, len(rows), step):
            vectors = np.asarray(rows[start : start + step])
            labels = [column[start : start + step].combine_chunks() for column in columns]
            yield self._block([vectors.reshape(len(vectors), -1), *labels], counting(self.path, "row", start))

    def _labels_file(self) -> Location:
        names = [f"{self.path.path.stem}.labels.{ending}" for ending in ("npy", "txt")]
        found = [path for name in names if (path := self.path.beside(name)).is_file()]
        if len(found) != 1:
            raise UserError(f"{self.path} needs the labels of its rows beside it, in either {' or '.join(names)}.")
        return found[0]

    def _labels(self, path: Location, rows: int) -> pa.ChunkedArray:
        if path.path.suffix == ".npy":
            labels = pa.table({"label": _load(path).ravel()})["label"]
        else:
            labels = pa.chunked_array([lines for lines, _ in read_lines(path, self.settings.encoding)], pa.string())
        if len(labels) != rows:
            raise UserError(f"{path} has {len(labels):,} labels, but {self.path} has {rows:,} rows.")
        return labels

    def _block(self, cells: list[pa.Array | np.ndarray], where: Where) -> Block:
        found = self._input(cells[0], where)
        for other in cells[1:]:
            documents = self.settings.documents
            found += self._document(other, 1, where) if documents else tokens.of_labels(other, self.settings, where)
        return Block(found, where, None if self.width else pc.cast(cells[0], pa.string()).fill_null(""))

    def _input(self, cells: pa.Array | np.ndarray, where: Where) -> Tokens:
        if not isinstance(cells, np.ndarray):
            if not pa.types.is_nested(cells.type):
                return self._document(cells, 0, where)
            sizes = pc.list_value_length(cells).fill_null(0)
            if not (pa.types.is_floating(kind := cells.type.value_type) or pa.types.is_integer(kind)):
                raise UserError(f"{self.path}: the text column holds lists of {kind}, not text or lists of numbers.")
            if (odd := pc.index(pc.not_equal(sizes, width := self.width or sizes[0].as_py()), True).as_py()) >= 0:
                raise UserError(f"{where(odd)}: {sizes[odd]} numbers, where the first row has {width}.")
            cells = cells.flatten().cast(pa.float64(), safe=False).to_numpy(False).reshape(len(sizes), width)
        self.width = cells.shape[1]
        return tokens.of_vectors(cells, where)

    def _document(self, cells: pa.Array, bag: int, where: Where) -> Tokens:
        return tokens.of_texts(require_short(cells.cast(pa.string()), where), bag, self.settings, where)


class LineFile(TextFile):
    """Reads a file as plain lines, whatever its name and its first line."""

    def __iter__(self) -> Iterator[Block]:
        return self._lines()


def _load(path: Location) -> np.ndarray:
    try:
        return np.load(io.BytesIO(path.open().read())) if path.scheme else np.load(str(path.path), mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise UserError(f"{path} is not a plain .npy array: {error}") from None
