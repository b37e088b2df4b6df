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
from dist_swsp.data.reading.lines import BLOCK, Where, counting, read_lines, require_short
from dist_swsp.data.reading.location import Location, explained
from dist_swsp.data.reading.reader import TableFile
from dist_swsp.tasks.text import tokens
from dist_swsp.tasks.text.tokens import Tokens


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
        self.companions = [self._labels_file()] if path.path.suffix == ".npy" and len(wanted.names) > 1 else []

    def __iter__(self) -> Iterator[Block]:
        with explained(self.path, self.settings.encoding):
            if self.path.path.suffix.lower() == ".npy":
                yield from self._array()
            elif table := open_table(self.path, self.wanted, open_texts):
                positions = self.choose(table)
                for rows in table.read(positions):
                    yield self._block([rows.columns[place] for place in positions], rows.where)
            else:
                yield from self._lines()

    def _lines(self) -> Iterator[Block]:
        for lines, where in read_lines(self.path, self.settings.encoding):
            yield Block(tokens.of_lines(lines, self.settings, where), where, lines)

    def _array(self) -> Iterator[Block]:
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
