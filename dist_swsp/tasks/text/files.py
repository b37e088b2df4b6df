"""Reads lines, tables and dense vectors as blocks of tokens. Each line or row of a file is one line of a block."""

import csv
import io
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dist_swsp.core.errors import UserError
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.lines import BLOCK, MAX_LINE, Numbered, Where, counting, read_lines, require_short
from dist_swsp.data.reading.location import Location
from dist_swsp.data.reading.reader import explained
from dist_swsp.tasks.text import tokens
from dist_swsp.tasks.text.tokens import Tokens

ROWS = 8192
TITLES, HEADER = 10, 100_000  # a header is among so many first lines, and has at most so many characters


class Block(NamedTuple):
    tokens: Tokens
    where: Where
    texts: pa.Array | None = None  # as they were written


class TextFile:
    """Iterating gives Blocks."""

    def __init__(self, path: Location, wanted: Columns, partition: dict[str, str] | None = None) -> None:
        self.path, self.wanted, self.settings, self.partition = path, wanted, wanted.settings, partition or {}
        self.titles: list[str] | None = None  # after iterating: the header's title for each role, if it has one
        self.width: int | None = None  # after iterating: of its vectors, if it has any
        self.companions = [self._labels_file()] if path.path.suffix == ".npy" and len(self.wanted.names) > 1 else []

    def __iter__(self) -> Iterator[Block]:
        with explained(self.path, self.settings.encoding):
            yield from {".parquet": self._parquet, ".npy": self._array}.get(self.path.path.suffix.lower(), self._text)()

    def _text(self) -> Iterator[Block]:
        with self.path.text(self.settings.encoding) as file:
            lines = [file.readline(HEADER) for _ in range(TITLES)]
        name, first = self.path.path.name.lower(), next(filter(str.strip, lines), "")
        if len(self.wanted.names) > 1:  # one title could be a word of prose
            for number, line in enumerate(lines):
                if self._is_header(line) and self.settings.label_prefix not in "".join(lines[:number]):
                    return self._table(line, number)
        labels = [word for word in first.split() if self.settings.label_prefix in word]
        is_csv = ".csv" in name and (not labels or self._delimiter(first) in "".join(labels))  # or fastText's, misnamed
        if self.settings.columns or is_csv or (".tsv" in name and self._is_header(first)):
            return self._table(first, 0)
        return self._lines()

    def _delimiter(self, line: str) -> str:
        return self.settings.delimiter or max("\t,;|", key=line.count)

    def _is_header(self, line: str) -> bool:
        return bool(self.wanted.titled(line.split(self._delimiter(line))))

    def _lines(self) -> Iterator[Block]:
        for lines, where in read_lines(self.path, self.settings.encoding):
            yield Block(tokens.of_lines(lines, self.settings, where), where, lines)

    def _table(self, first: str, skip: int) -> Iterator[Block]:
        delimiter, quoted = self._delimiter(first), self.settings.quoted
        rows = self._rows(delimiter, delimiter != "\t" or first.startswith('"') if quoted is None else quoted, skip)
        if not (top := next(rows, None)):
            return
        cells, named = [cell.strip() for cell in top[1]], self.settings.header
        if named is None:
            named = bool(self.wanted.titled(cells)) or str in map(type, self.settings.columns or [])
        columns = self.wanted.find(self.path, cells, list(range(len(cells))), named)
        if named:  # files that were joined repeat the header
            self.titles = [cells[column] for column in columns]
            rows = ((number, [""] * len(row) if row == top[1] else row) for number, row in rows)
        else:
            rows = chain([top], rows)
        while some := list(islice(rows, ROWS)):
            where = Numbered(str(self.path), "line", [number for number, _ in some])
            yield self._block([pa.array([row[column] for _, row in some]) for column in columns], where)

    def _rows(self, delimiter: str, quoted: bool, skip: int) -> Iterator[tuple[int, list[str]]]:
        """With the line that each starts on. Being strict stops a stray quote from swallowing later rows."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        lines = chain.from_iterable(
            pc.binary_join_element_wise(some, "", "\n").to_pylist()
            for some, _ in read_lines(self.path, self.settings.encoding)
        )
        quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        reader = csv.reader(islice(lines, skip, None), delimiter=delimiter, quoting=quoting, strict=True)
        number, width = skip + 1, 0
        advice = f"If quotes {'are only text' if quoted else 'enclose cells'}, set data.quoted={not quoted}."
        try:
            for row in reader:
                if any(map(str.strip, row)):
                    if len(row) != (width := width or len(row)):
                        raise csv.Error(f"expected {width} columns separated by {delimiter!r}, but found {len(row)}")
                    yield number, row
                elif width:
                    yield number, [""] * width
                number = skip + reader.line_num + 1
        except csv.Error as error:
            raise UserError(f"{self.path}, line {number}: {error}. {advice}") from None

    def _parquet(self) -> Iterator[Block]:
        with self.path.open() as source, pq.ParquetFile(source) as file:
            stored = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]  # pandas'
            names = stored + [name for name in self.partition if name not in stored]
            columns = [names[i] for i in self.wanted.find(self.path, names, list(range(len(names))), named=True)]
            self.titles, done = columns, 0
            for batch in file.iter_batches(ROWS, columns=[column for column in columns if column in stored]):
                cells = [batch[c] if c in stored else pa.repeat(self.partition[c], len(batch)) for c in columns]
                yield self._block(cells, counting(self.path, "row", done))
                done += len(batch)

    def _array(self) -> Iterator[Block]:
        rows = _load(self.path)
        if rows.ndim < 2 or rows.dtype.kind not in "biuf":
            raise UserError(f"{self.path} should hold a row of numbers for each example.")
        columns = [self._labels(companion, len(rows)) for companion in self.companions]
        step = max(BLOCK // 4 // max(rows[:1].size, 1), 1)
        for start in range(0, len(rows), step):
            some = np.asarray(rows[start : start + step])
            cells = [
                some.reshape(len(some), -1),
                *(labels[start : start + step].combine_chunks() for labels in columns),
            ]
            yield self._block(cells, counting(self.path, "row", start))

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
            labels = pa.chunked_array([some for some, _ in read_lines(path, self.settings.encoding)], pa.string())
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
    """Never a table, whatever its name and its first line."""

    def __iter__(self) -> Iterator[Block]:
        return self._lines()


def _load(path: Location) -> np.ndarray:
    try:
        return np.load(io.BytesIO(path.open().read())) if path.scheme else np.load(str(path.path), mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise UserError(f"{path} is not a plain .npy array: {error}") from None
